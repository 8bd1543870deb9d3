! Part of gpuwrite.f90: setting and getting attributes.

integer function set_text(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name, value

    status = c_set_text(file%handle, to_c(object), to_c(name), to_c(value))
end function

integer function set_numbers(file, object, name, dtype, values) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    integer, intent(in) :: dtype
    type(*), intent(in), target :: values(..)
    integer(c_int64_t) :: count

    count = SCALAR
    if (rank(values) > 0) count = size(values, kind=c_int64_t)
    status = c_set_attribute(file%handle, to_c(object), to_c(name), int(dtype, c_int), count, &
                             start_of(values))
end function

integer function set_int8(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    integer(c_int8_t), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_INT8, value)
end function

integer function set_int16(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    integer(c_int16_t), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_INT16, value)
end function

integer function set_int32(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    integer(c_int32_t), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_INT32, value)
end function

integer function set_int64(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    integer(c_int64_t), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_INT64, value)
end function

integer function set_float32(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    real(c_float), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_FLOAT32, value)
end function

integer function set_float64(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    real(c_double), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_FLOAT64, value)
end function

integer function set_complex64(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    complex(c_float_complex), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_COMPLEX64, value)
end function

integer function set_complex128(file, object, name, value) result(status)
    type(gpuwrite_file), intent(in) :: file
    character(*), intent(in) :: object, name
    complex(c_double_complex), intent(in), contiguous :: value(..)

    status = set_numbers(file, object, name, GPUWRITE_COMPLEX128, value)
end function

! `texts` is empty for numbers.
integer function gpuwrite_describe_attribute(reader, object, name, count, dtype, texts) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer(c_int64_t), intent(out), optional :: count
    integer, intent(out), optional :: dtype
    type(gpuwrite_string), allocatable, intent(out), optional :: texts(:)
    type(c_attribute) :: found

    found%size = c_sizeof(found)
    status = c_describe_attribute(reader%handle, to_c(object), to_c(name), found)
    if (present(count)) count = found%count
    if (present(dtype)) dtype = int(found%dtype)
    if (present(texts)) call from_c_list(pointers_at(found%texts, found%count), texts)
end function

integer function get_text(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    character(:), allocatable, intent(out) :: value
    type(c_ptr) :: text

    text = c_null_ptr
    status = c_get_text(reader%handle, to_c(object), to_c(name), text)
    value = from_c(text)
end function

integer function get_numbers(reader, object, name, dtype, values) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer, intent(in) :: dtype
    type(*), intent(inout), target :: values(..)

    status = c_get_attribute(reader%handle, to_c(object), to_c(name), int(dtype, c_int), &
                             size(values, kind=c_int64_t), start_of(values))
end function

integer function get_int8(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer(c_int8_t), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_INT8, value)
end function

integer function get_int16(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer(c_int16_t), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_INT16, value)
end function

integer function get_int32(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer(c_int32_t), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_INT32, value)
end function

integer function get_int64(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    integer(c_int64_t), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_INT64, value)
end function

integer function get_float32(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    real(c_float), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_FLOAT32, value)
end function

integer function get_float64(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    real(c_double), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_FLOAT64, value)
end function

integer function get_complex64(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    complex(c_float_complex), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_COMPLEX64, value)
end function

integer function get_complex128(reader, object, name, value) result(status)
    type(gpuwrite_reader), intent(in) :: reader
    character(*), intent(in) :: object, name
    complex(c_double_complex), intent(inout), contiguous :: value(..)

    status = get_numbers(reader, object, name, GPUWRITE_COMPLEX128, value)
end function
