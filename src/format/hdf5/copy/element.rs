//! Describes any HDF5 type: builds a twin of it that the output can hold, and finds the references in its
//! elements.

use std::ffi::{CStr, CString};

use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5t::{
    H5T_class_t, H5Tarray_create2, H5Tcopy, H5Tcreate, H5Tenum_create, H5Tenum_insert, H5Tequal,
    H5Tget_array_dims2, H5Tget_class, H5Tget_member_name, H5Tget_member_offset, H5Tget_member_type,
    H5Tget_member_value, H5Tget_nmembers, H5Tget_size, H5Tget_super, H5Tinsert, H5Tis_variable_str,
    H5Tvlen_create, hvl_t,
};

use crate::dtype::{Class, DType};
use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, datatype, h5, stored_type};

pub(super) struct Element {
    /// The twin type. It is built from its parts, since a copy would keep an encoding that HDF5 1.10 may not
    /// read.
    pub datatype: Handle,
    pub size: usize,
    /// Whether the type has strings or sequences of variable length.
    pub is_variable: bool,
    /// The references in one element, each with its offset in bytes.
    references: Vec<(usize, Reference)>,
}

#[derive(Clone)]
enum Reference {
    Object,
    Region,
    /// A sequence of variable length: the size of its elements, and the references in each.
    Within(usize, Vec<(usize, Reference)>),
}

/// The size of a reference to an object, in bytes. A reference to a region is larger.
pub(super) const OBJECT_REFERENCE: usize = 8;
const REGION_REFERENCE: usize = 12;

fn class(datatype: hid_t) -> H5T_class_t {
    // SAFETY: the call takes no pointers, and the lock makes this the only thread in HDF5.
    hdf5::sync::sync(|| unsafe { H5Tget_class(datatype) })
}

fn size_of_type(datatype: hid_t) -> Result<usize> {
    // SAFETY: as in `class`.
    let size = hdf5::sync::sync(|| unsafe { H5Tget_size(datatype) });
    if size > 0 { Ok(size) } else { Err(Error::input("its type has no size")) }
}

fn equal(a: hid_t, b: hid_t) -> bool {
    h5!(H5Tequal(a, b)).is_ok_and(|answer| answer > 0)
}

fn member_name(datatype: hid_t, member: u32) -> Result<CString> {
    // SAFETY: HDF5 gives a string from its own allocator, or null.
    hdf5::sync::sync(|| unsafe {
        let name = std::ptr::NonNull::new(H5Tget_member_name(datatype, member))?;
        let copy = CStr::from_ptr(name.as_ptr()).to_owned();
        H5free_memory(name.as_ptr().cast());
        Some(copy)
    })
    .ok_or_else(|| Error::input("a member of its type has no name"))
}

impl Element {
    /// Describes the type `source`. An error of kind `Invalid` says why the output cannot hold that type.
    pub fn of(source: hid_t) -> Result<Self> {
        let (size, mut references) = (size_of_type(source)?, Vec::new());
        let base = || Self::of(*Handle::new(h5!(H5Tget_super(source))?));
        let mut is_variable = class(source) == H5T_class_t::H5T_VLEN
            || class(source) == H5T_class_t::H5T_STRING && h5!(H5Tis_variable_str(source))? > 0;
        let mut take = |inner: &Self, at: usize| {
            is_variable |= inner.is_variable;
            references.extend(inner.references.iter().map(|(offset, kind)| (at + offset, kind.clone())));
        };
        let datatype = match class(source) {
            H5T_class_t::H5T_COMPOUND => {
                let twin = Handle::new(h5!(H5Tcreate(H5T_class_t::H5T_COMPOUND, size))?);
                for member in 0..h5!(H5Tget_nmembers(source))? as u32 {
                    let inner = Self::of(*Handle::new(h5!(H5Tget_member_type(source, member))?))?;
                    // SAFETY: as in `class`.
                    let offset = hdf5::sync::sync(|| unsafe { H5Tget_member_offset(source, member) });
                    let name = member_name(source, member)?;
                    h5!(H5Tinsert(*twin, name.as_ptr(), offset, *inner.datatype))?;
                    take(&inner, offset);
                }
                twin
            }
            H5T_class_t::H5T_ENUM => {
                let (base, mut value) = (base()?, vec![0u8; size]);
                let twin = Handle::new(h5!(H5Tenum_create(*base.datatype))?);
                for member in 0..h5!(H5Tget_nmembers(source))? as u32 {
                    let name = member_name(source, member)?;
                    h5!(H5Tget_member_value(source, member, value.as_mut_ptr().cast()))?;
                    h5!(H5Tenum_insert(*twin, name.as_ptr(), value.as_ptr().cast()))?;
                }
                twin
            }
            H5T_class_t::H5T_ARRAY => {
                let (base, mut shape) = (base()?, [0; super::MOST_AXES]);
                let ndim = h5!(H5Tget_array_dims2(source, shape.as_mut_ptr()))?;
                (0..size).step_by(base.size).for_each(|at| take(&base, at));
                Handle::new(h5!(H5Tarray_create2(*base.datatype, ndim as u32, shape.as_ptr()))?)
            }
            H5T_class_t::H5T_VLEN => {
                let base = base()?;
                if base.has_references() {
                    references.push((0, Reference::Within(base.size, base.references.clone())));
                }
                Handle::new(h5!(H5Tvlen_create(*base.datatype))?)
            }
            H5T_class_t::H5T_REFERENCE => {
                references.push(match size {
                    OBJECT_REFERENCE => (0, Reference::Object),
                    REGION_REFERENCE => (0, Reference::Region),
                    _ => return Err(Error::invalid("references of HDF5 1.12, which 1.10 cannot read")),
                });
                Handle::new(h5!(H5Tcopy(source))?)
            }
            H5T_class_t::H5T_COMPLEX => {
                return Err(Error::invalid("complex numbers of HDF5 2, which 1.10 cannot read"));
            }
            _ => Handle::new(h5!(H5Tcopy(source))?),
        };
        Ok(Self { datatype, size, is_variable, references })
    }

    pub fn has_references(&self) -> bool {
        !self.references.is_empty()
    }

    /// Calls `visit` with the bytes of each reference in `elements`.
    ///
    /// # Safety
    /// The elements must be of this type, as HDF5 has read them into memory.
    pub unsafe fn visit_references(
        &self,
        elements: &mut [u8],
        visit: &mut dyn FnMut(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller promises that the elements are of this type.
        unsafe { visit_all(elements, self.size, &self.references, visit) }
    }
}

/// # Safety
/// `elements` must be as HDF5 has read them into memory, and of the type that `size` and `references`
/// describe.
unsafe fn visit_all(
    elements: &mut [u8],
    size: usize,
    references: &[(usize, Reference)],
    visit: &mut dyn FnMut(&mut [u8]) -> Result<()>,
) -> Result<()> {
    for element in elements.chunks_exact_mut(size).take_while(|_| !references.is_empty()) {
        for (offset, kind) in references {
            let bytes = &mut element[*offset..];
            match kind {
                Reference::Object => visit(&mut bytes[..OBJECT_REFERENCE])?,
                Reference::Region => visit(&mut bytes[..REGION_REFERENCE])?,
                // SAFETY: HDF5 has put a sequence here, and allocated its elements.
                Reference::Within(size, references) => unsafe {
                    let hvl_t { len, p } = bytes.as_ptr().cast::<hvl_t>().read_unaligned();
                    if len > 0 {
                        let inner = std::slice::from_raw_parts_mut(p.cast(), len * size);
                        visit_all(inner, *size, references, visit)?;
                    }
                },
            }
        }
    }
    Ok(())
}

/// Returns whether elements of `source` are, byte for byte, what reading them as `dtype` gives.
pub(super) fn is_stored_as(source: hid_t, dtype: DType) -> Result<bool> {
    Ok(match class(source) {
        H5T_class_t::H5T_ENUM => is_stored_as(*Handle::new(h5!(H5Tget_super(source))?), dtype)?,
        H5T_class_t::H5T_COMPOUND if dtype.class() == Class::Complex => {
            let [re, im] = [member_name(source, 0)?, member_name(source, 1)?];
            equal(source, datatype(dtype, [&re.to_string_lossy(), &im.to_string_lossy()])?.id())
        }
        _ => equal(source, stored_type(dtype)?.id()),
    })
}

/// Returns whether `source` is an enumeration other than h5py's boolean.
pub(super) fn has_labels(source: hid_t) -> Result<bool> {
    if class(source) != H5T_class_t::H5T_ENUM {
        return Ok(false);
    }
    let names = (0..h5!(H5Tget_nmembers(source))? as u32).map(|member| member_name(source, member));
    Ok(names.collect::<Result<Vec<_>>>()? != [c"FALSE".to_owned(), c"TRUE".to_owned()])
}

/// Returns whether the type `source` says no more than what kind of number its elements are.
pub(super) fn is_plain_number(source: hid_t) -> bool {
    matches!(class(source), H5T_class_t::H5T_INTEGER | H5T_class_t::H5T_FLOAT | H5T_class_t::H5T_COMPLEX)
}
