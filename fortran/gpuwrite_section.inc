! Part of gpuwrite.f90: the body of gpuwrite_write for an array `data` of type DTYPE. Fortran tells
! no strides, so they are found from the addresses of neighbouring elements. No element is read.

type(gpuwrite_dataset), intent(in) :: dataset
type(gpuwrite_block), intent(in) :: block
type(c_ptr), intent(in), optional :: stream
type(c_ptr) :: addresses(0:GPUWRITE_MAX_DIMS)
integer :: i(0:GPUWRITE_MAX_DIMS), axis

addresses = c_null_ptr
do axis = 0, min(rank(data), GPUWRITE_MAX_DIMS)
    if (size(data, kind=c_int64_t) <= 0) exit
    i = 1
    if (axis > 0) i(axis) = int(min(2_c_int64_t, size(data, axis, c_int64_t)))
    select rank (data)
    rank (0)
        addresses(axis) = c_loc(data)
    rank (1)
        addresses(axis) = c_loc(data(i(1)))
    rank (2)
        addresses(axis) = c_loc(data(i(1), i(2)))
    rank (3)
        addresses(axis) = c_loc(data(i(1), i(2), i(3)))
    rank (4)
        addresses(axis) = c_loc(data(i(1), i(2), i(3), i(4)))
    rank (5)
        addresses(axis) = c_loc(data(i(1), i(2), i(3), i(4), i(5)))
    rank (6)
        addresses(axis) = c_loc(data(i(1), i(2), i(3), i(4), i(5), i(6)))
    rank (7)
        addresses(axis) = c_loc(data(i(1), i(2), i(3), i(4), i(5), i(6), i(7)))
    rank (8)
        addresses(axis) = c_loc(data(i(1), i(2), i(3), i(4), i(5), i(6), i(7), i(8)))
    end select
end do
status = write_strided(dataset, addresses, storage_size(data)/8, &
                       fitted(block, DTYPE, shape(data, c_int64_t)), stream)
