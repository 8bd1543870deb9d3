//! HDF5's types, and values of them.

use std::ffi::{CStr, c_uint, c_void};

use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::{self, H5T_class_t, H5T_order_t};

use super::object::{Hdf5Result, Object, ask, h5};
use crate::codec::decode::resize;
use crate::dtype::{Class, DType};
use crate::format::hdf5::objects::datatype;
use crate::format::reading::ElementType;

/// The way in which values of a stored HDF5 type are read as a [`DType`].
pub(super) struct Numbers {
    pub dtype: DType,
    /// The type to ask HDF5 for.
    pub in_memory: Object,
    /// Whether `in_memory` is the stored type, so that the stored bytes can be taken as they are.
    pub is_plain: bool,
    /// The size of the numbers in `in_memory` whose bytes must be reversed, or 0, as in
    /// [`FilterPipeline`](crate::codec::decode::FilterPipeline).
    pub swap: usize,
}

impl Numbers {
    /// Returns the little-endian bytes of `count` numbers. `read` must have HDF5 put the numbers in a
    /// buffer.
    pub fn read(
        &self,
        count: u64,
        read: impl FnOnce(hid_t, *mut c_void) -> Hdf5Result<()>,
    ) -> Hdf5Result<Vec<u8>> {
        let mut bytes = Vec::new();
        resize(&mut bytes, count.saturating_mul(self.dtype.size() as u64))?;
        if count > 0 {
            read(self.in_memory.0, bytes.as_mut_ptr().cast())?;
        }
        if self.swap > 0 {
            bytes.chunks_exact_mut(self.swap).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }
}

impl Object {
    pub(super) fn class(&self) -> H5T_class_t {
        ask!(h5t::H5Tget_class(self.0))
    }

    pub(super) fn size(&self) -> usize {
        ask!(h5t::H5Tget_size(self.0))
    }

    fn base(&self) -> Hdf5Result<Self> {
        h5!(h5t::H5Tget_super(self.0)).map(Self)
    }

    pub(super) fn copy_of(datatype: hid_t) -> Hdf5Result<Self> {
        h5!(h5t::H5Tcopy(datatype)).map(Self)
    }

    fn fields(&self) -> Hdf5Result<Vec<Self>> {
        let count = h5!(h5t::H5Tget_nmembers(self.0))? as c_uint;
        (0..count).map(|index| h5!(h5t::H5Tget_member_type(self.0, index)).map(Self)).collect()
    }

    /// Returns the names of the members of this compound or enumeration, if it has exactly two.
    fn pair_of_names(&self) -> Option<[String; 2]> {
        let name = |index| {
            let name = ask!(h5t::H5Tget_member_name(self.0, index));
            // SAFETY: HDF5 gives a C string, or null.
            let text =
                (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned());
            ask!(H5free_memory(name.cast()));
            text
        };
        (h5!(h5t::H5Tget_nmembers(self.0)) == Ok(2)).then(|| Some([name(0)?, name(1)?])).flatten()
    }

    /// Returns the names of this compound's members, if they are the parts of a complex number.
    fn complex_parts(&self) -> Hdf5Result<Option<[String; 2]>> {
        let is_pair = matches!(&self.fields()?[..], [re, im]
            if [re.class(), im.class()] == [H5T_class_t::H5T_FLOAT; 2] && re.size() == im.size());
        Ok(self.pair_of_names().filter(|names| {
            let [re, im] = names.each_ref().map(|name| name.to_lowercase());
            is_pair && matches!((&re[..], &im[..]), ("r", "i") | ("re", "im") | ("real", "imag"))
        }))
    }

    /// Returns whether this type is h5py's boolean.
    pub(super) fn is_bool(&self) -> bool {
        self.class() == H5T_class_t::H5T_ENUM
            && self.size() == 1
            && self.pair_of_names().is_some_and(|names| names == ["FALSE", "TRUE"])
    }

    pub(super) fn points_to_heap(&self) -> Hdf5Result<bool> {
        match self.class() {
            H5T_class_t::H5T_VLEN | H5T_class_t::H5T_REFERENCE => Ok(true),
            H5T_class_t::H5T_STRING => Ok(h5!(h5t::H5Tis_variable_str(self.0))? > 0),
            H5T_class_t::H5T_ARRAY => self.base()?.points_to_heap(),
            H5T_class_t::H5T_COMPOUND => {
                self.fields()?.iter().try_fold(false, |any, field| Ok(any || field.points_to_heap()?))
            }
            _ => Ok(false),
        }
    }

    /// Returns how this type's values are read, or None if they are not numbers that gpuwrite has a type
    /// for.
    pub(super) fn numbers(&self) -> Hdf5Result<Option<Numbers>> {
        let (mut size, mut names) = (self.size(), [String::new(), String::new()]);
        let class = match self.class() {
            H5T_class_t::H5T_INTEGER => match ask!(h5t::H5Tget_sign(self.0)) {
                h5t::H5T_sign_t::H5T_SGN_NONE => Class::Unsigned,
                _ => Class::Signed,
            },
            H5T_class_t::H5T_FLOAT => Class::Float,
            H5T_class_t::H5T_COMPOUND => {
                let Some(parts) = self.complex_parts()? else { return Ok(None) };
                (size, names) = (2 * self.fields()?[0].size(), parts);
                Class::Complex
            }
            // Enumerations and HDF5's own complex numbers are stored as their base type.
            class @ (H5T_class_t::H5T_ENUM | H5T_class_t::H5T_COMPLEX) => {
                let Some(base) = self.base()?.numbers()?.filter(|base| base.is_plain) else {
                    return Ok(None);
                };
                let class = if class == H5T_class_t::H5T_ENUM { base.dtype.class() } else { Class::Complex };
                let in_memory = Self::copy_of(self.0)?;
                return Ok(DType::of(class, size).map(|dtype| Numbers { dtype, in_memory, ..base }));
            }
            _ => return Ok(None),
        };
        let Some(dtype) = DType::of(class, size) else { return Ok(None) };
        let ours = datatype(dtype, [&names[0], &names[1]]).map_err(|error| error.to_string())?;
        // Values are read in the file's byte order, because HDF5 does not extend the sign of a narrow
        // integer when it swaps the bytes.
        let (in_memory, mut swap) = (Self::copy_of(ours.id())?, 0);
        if ask!(h5t::H5Tget_order(self.0)) == H5T_order_t::H5T_ORDER_BE {
            h5!(h5t::H5Tset_order(in_memory.0, H5T_order_t::H5T_ORDER_BE))?;
            swap = Some(dtype.part().size()).filter(|&size| size > 1).unwrap_or(0);
        }
        let is_plain = h5!(h5t::H5Tequal(self.0, in_memory.0))? > 0;
        // Converting bfloat16 to float16, say, would lose values.
        let reach = |float: &Self| {
            let mut mantissa = 0;
            ask!(h5t::H5Tget_fields(float.0, &mut 0, &mut 0, &mut 0, &mut 0, &mut mantissa));
            [ask!(h5t::H5Tget_ebias(float.0)), mantissa]
        };
        let exceeds = |theirs: &Self, ours: &Self| reach(theirs).iter().zip(reach(ours)).any(|(&a, b)| a > b);
        let is_lossy = match class {
            Class::Float => exceeds(self, &in_memory),
            Class::Complex => exceeds(&self.fields()?[0], &in_memory.fields()?[0]),
            _ => false,
        };
        Ok((!is_lossy).then_some(Numbers { dtype, in_memory, is_plain, swap }))
    }

    pub(super) fn element_type(&self, numbers: Option<&Numbers>) -> Hdf5Result<ElementType> {
        let (dtype, bytes) = (numbers.map(|numbers| numbers.dtype), self.size() as u64);
        let name = match (self.class(), dtype) {
            _ if self.is_bool() => "bool".into(),
            (H5T_class_t::H5T_ENUM, _) => "enum".into(),
            (H5T_class_t::H5T_STRING, _) if bytes == 1 => "char".into(),
            (_, Some(dtype)) => dtype.to_string(),
            (H5T_class_t::H5T_INTEGER, _) => format!("{}-bit integer", bytes.saturating_mul(8)),
            (H5T_class_t::H5T_FLOAT, _) => format!("{}-bit float", bytes.saturating_mul(8)),
            (other, _) => format!("{other:?}").trim_start_matches("H5T_").to_lowercase(),
        };
        Ok(ElementType { name, dtype, bytes: (!self.points_to_heap()?).then_some(bytes) })
    }

    /// Returns `count` strings of this type. `read` must have HDF5 put the strings in a buffer.
    pub(super) fn read_texts(
        &self,
        count: u64,
        read: impl FnOnce(hid_t, *mut c_void) -> Hdf5Result<()>,
    ) -> Hdf5Result<Vec<Vec<u8>>> {
        if self.points_to_heap()? {
            return read_variable_texts(count, read);
        }
        let in_memory = Self::copy_of(self.0)?;
        let size = self.size().max(1);
        let mut bytes = Vec::new();
        resize(&mut bytes, count.saturating_mul(size as u64))?;
        if count > 0 {
            read(in_memory.0, bytes.as_mut_ptr().cast())?;
        }
        let padding = ask!(h5t::H5Tget_strpad(self.0));
        let has_spaces = padding == h5t::H5T_str_t::H5T_STR_SPACEPAD;
        let is_ended = padding == h5t::H5T_str_t::H5T_STR_NULLTERM;
        let texts = bytes.chunks(size).map(|element| {
            let is_text = |&byte: &u8| byte != 0 && !(has_spaces && byte == b' ');
            let text = &element[..element.iter().rposition(is_text).map_or(0, |last| last + 1)];
            text.iter().copied().take_while(|&byte| byte != 0 || !is_ended).collect()
        });
        Ok(texts.collect())
    }
}

/// Reads strings of variable length as sequences of bytes. As C strings they would end, unnoticed, at
/// any zeros that have overwritten them.
fn read_variable_texts(
    count: u64,
    read: impl FnOnce(hid_t, *mut c_void) -> Hdf5Result<()>,
) -> Hdf5Result<Vec<Vec<u8>>> {
    let in_memory = Object(h5!(h5t::H5Tvlen_create(*hdf5::globals::H5T_NATIVE_UCHAR))?);
    let mut buffer = Vec::new();
    resize(&mut buffer, count.saturating_mul(size_of::<h5t::hvl_t>() as u64))?;
    if count > 0 {
        read(in_memory.0, buffer.as_mut_ptr().cast())?;
    }
    let mut texts = Vec::new();
    for element in buffer.chunks(size_of::<h5t::hvl_t>()) {
        // SAFETY: the element has the size of an `hvl_t`, for which any bytes are valid.
        let sequence = unsafe { element.as_ptr().cast::<h5t::hvl_t>().read_unaligned() };
        let mut text = Vec::new();
        if !sequence.p.is_null() {
            // SAFETY: HDF5 has allocated this many bytes for us.
            text.extend_from_slice(unsafe { std::slice::from_raw_parts(sequence.p.cast(), sequence.len) });
            ask!(H5free_memory(sequence.p));
        }
        // Some writers store the terminator.
        text.pop_if(|last| *last == 0);
        texts.push(text);
    }
    match texts.iter().any(|text| text.contains(&0)) {
        true => Err("a string in the global heap is damaged: it has zeros in it".into()),
        false => Ok(texts),
    }
}
