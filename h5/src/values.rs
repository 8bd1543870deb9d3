//! Elements of any datatype in memory. Every read and write goes through [`Values`], which keeps the buffer,
//! its type and its length together.

use std::ffi::c_void;

use crate::call::{Error, Result, c_string, run, until_nul};
use crate::dataspace::Dataspace;
use crate::datatype::{Class, Datatype, Number, OBJECT_REFERENCE, Padding, REGION_REFERENCE};
use crate::ffi::{self, DEFAULT, herr_t, hid_t, hvl_t};

/// A list of elements of one type. It owns the strings and sequences that its elements point to.
pub struct Values {
    datatype: Datatype,
    element_size: usize,
    /// Whether the elements hold pointers. Each is then null, or from HDF5's allocator.
    has_pointers: bool,
    bytes: Vec<u8>,
}

/// A place in an element that holds references.
#[derive(Clone)]
enum Slot {
    /// One reference, of this size.
    Reference(usize),
    /// A sequence, with the size of its elements and the offsets of their slots.
    Sequence(usize, Vec<(usize, Slot)>),
}

impl Values {
    fn empty(datatype: &Datatype) -> Result<Self> {
        let element_size = Some(datatype.size()).filter(|&size| size > 0).ok_or("its type has no size")?;
        let has_pointers = datatype.contains(|part| part.is_variable() || part.is_new_reference())?;
        Ok(Self { datatype: Datatype(datatype.0.share()?), element_size, has_pointers, bytes: Vec::new() })
    }

    /// Copies whole elements of a type that has no part of variable length.
    pub fn from_bytes(datatype: &Datatype, bytes: &[u8]) -> Result<Self> {
        let mut values = Self::empty(datatype)?;
        if values.has_pointers || !bytes.len().is_multiple_of(values.element_size) {
            return Err(format!("{} bytes are not whole elements of a fixed size", bytes.len()).into());
        }
        values.bytes = bytes.to_vec();
        Ok(values)
    }

    /// Copies `texts` as elements of [`Datatype::string`].
    pub fn from_strings(texts: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut values = Self::empty(&Datatype::string()?)?;
        for text in texts {
            let copy = allocate(c_string(text)?.as_bytes_with_nul())?;
            values.bytes.extend(copy.expose_provenance().to_ne_bytes());
        }
        Ok(values)
    }

    /// Copies `sequences`, each of which has the bytes of whole elements of `base`.
    pub fn from_sequences(base: &Datatype, sequences: &[impl AsRef<[u8]>]) -> Result<Self> {
        let mut values = Self::empty(&Datatype::sequence(base)?)?;
        for sequence in sequences {
            let elements = Self::from_bytes(base, sequence.as_ref())?;
            let copy = allocate(&elements.bytes)?;
            // These are the two fields of an `hvl_t`.
            values.bytes.extend(elements.len().to_ne_bytes());
            values.bytes.extend(copy.expose_provenance().to_ne_bytes());
        }
        Ok(values)
    }

    /// Reads `count` elements by a raw `call`, which is given their type and a zeroed buffer for them.
    ///
    /// # Safety
    /// `call` must have HDF5 write at most `count` elements of that type to the buffer, and nothing else.
    pub(crate) unsafe fn read(
        datatype: &Datatype,
        count: u64,
        call: impl FnOnce(hid_t, *mut c_void) -> herr_t,
    ) -> Result<Self> {
        let mut values = Self::empty(datatype)?;
        let size = (count as usize).saturating_mul(values.element_size);
        let mut bytes = Vec::<u8>::new();
        let refused = |_| format!("there is no memory for its {}", bytesize::ByteSize(size as u64));
        bytes.try_reserve_exact(size).map_err(refused)?;
        bytes.resize(size, 0);
        if count > 0 {
            // A failure may leave anything in the buffer, so `values` takes the buffer only afterwards.
            run(|| call(datatype.id(), bytes.as_mut_ptr().cast()))?;
        }
        values.bytes = bytes;
        Ok(values)
    }

    /// Makes a raw `call` with the type and the address of the elements, if there are exactly `count`.
    pub(crate) fn write(&self, count: u64, call: impl FnOnce(hid_t, *const c_void) -> herr_t) -> Result<()> {
        match self.len() as u64 {
            length if length != count => Err(format!("{length} values do not fill {count} elements").into()),
            0 => Ok(()),
            _ => run(|| call(self.datatype.id(), self.bytes.as_ptr().cast())),
        }
    }

    /// Returns the elements' type.
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element_size
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Returns the bytes of the elements. A part of variable length is only an address there, and is freed.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if self.has_pointers { self.bytes.clone() } else { std::mem::take(&mut self.bytes) }
    }

    /// Has `read` fetch values as the type that it is given, and returns them as Rust's numbers.
    pub fn read_numbers<T: Number>(read: impl FnOnce(&Datatype) -> Result<Self>) -> Result<Vec<T>> {
        let values = read(&T::datatype()?)?;
        Ok(values.bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// Has `read` fetch strings that are stored as the type `stored`, and returns them without any padding.
    pub fn read_strings(
        stored: &Datatype,
        read: impl FnOnce(&Datatype) -> Result<Self>,
    ) -> Result<Vec<Vec<u8>>> {
        if !stored.is_variable() {
            let values = read(&stored.copy()?)?;
            let padding = stored.padding();
            let is_text = |&byte: &u8| byte != 0 && !(padding == Padding::Spaces && byte == b' ');
            let texts = values.bytes.chunks(values.element_size).map(|element| {
                let text = &element[..element.iter().rposition(is_text).map_or(0, |last| last + 1)];
                if padding == Padding::Terminator { until_nul(text) } else { text }.to_vec()
            });
            return Ok(texts.collect());
        }
        // As C strings, the texts would end unnoticed at any zeros that have overwritten them.
        let values = read(&Datatype::sequence(&u8::datatype()?)?)?;
        let texts = values.sequences()?.into_iter().map(|text| {
            // Some writers store the terminator.
            match text.strip_suffix(&[0]).unwrap_or(text) {
                text if text.contains(&0) => {
                    Err("a string in the global heap is damaged: it has zeros in it".into())
                }
                text => Ok(text.to_vec()),
            }
        });
        texts.collect()
    }

    /// Returns the bytes of each element of a sequence type.
    pub fn sequences(&self) -> Result<Vec<&[u8]>> {
        if self.datatype.class() != Class::Vlen || self.element_size != size_of::<hvl_t>() {
            return Err("its values are not sequences".into());
        }
        let size = self.datatype.base()?.size();
        // SAFETY: each element is a sequence of that base type, and `self` owns what the element points to.
        let sequence = |element| unsafe { &*sequence_in(element, size) };
        Ok(self.bytes.chunks_exact(self.element_size).map(sequence).collect())
    }

    /// Keeps only the elements whose entries in `is_kept` are true.
    pub fn retain(&mut self, is_kept: &[bool]) -> Result<()> {
        let mut dropped = Self::empty(&self.datatype)?;
        for (index, element) in std::mem::take(&mut self.bytes).chunks(self.element_size).enumerate() {
            let owner = if is_kept.get(index) == Some(&true) { &mut *self } else { &mut dropped };
            owner.bytes.extend_from_slice(element);
        }
        Ok(())
    }

    /// Lets `visit` change the bytes of each reference that is not null, at any depth. Returns for each
    /// element whether `visit` has returned true for all its references, or an empty list if the type has no
    /// references. References in the form of HDF5 1.12 are not visited.
    pub fn visit_references<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(&mut [u8]) -> Result<bool, E>,
    ) -> Result<Vec<bool>, E> {
        let slots = slots_of(&self.datatype)?;
        if slots.is_empty() {
            return Ok(Vec::new());
        }
        // SAFETY: the elements are of the type that the slots describe, and `self` owns what they point to.
        let visit_element = |element| unsafe { visit_slots(element, &slots, &mut visit) };
        self.bytes.chunks_exact_mut(self.element_size).map(visit_element).collect()
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        if self.has_pointers
            && !self.is_empty()
            && let Ok(space) = Dataspace::new(&[self.len() as u64])
        {
            let buffer = self.bytes.as_mut_ptr().cast();
            // SAFETY: the buffer has that many elements of this type, and owns what they point to.
            let _ = run(|| unsafe { ffi::H5Treclaim(self.datatype.id(), space.0.id(), DEFAULT, buffer) });
        }
    }
}

/// Copies `bytes` to memory that HDF5 can free. Returns null if there are no bytes.
fn allocate(bytes: &[u8]) -> Result<*mut c_void> {
    let mut copy = std::ptr::null_mut();
    if !bytes.is_empty() {
        // SAFETY: the new memory is as long as what is copied to it.
        run(|| unsafe {
            copy = ffi::H5allocate_memory(bytes.len(), false);
            if copy.is_null() {
                return -1;
            }
            copy.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len());
            0
        })?;
    }
    Ok(copy)
}

/// Returns the bytes of a sequence's elements, each of which has `size` bytes.
///
/// # Safety
/// `bytes` must start with an `hvl_t`, whose pointer is null or leads to its elements.
unsafe fn sequence_in(bytes: &[u8], size: usize) -> *mut [u8] {
    // SAFETY: the slice has the size of an `hvl_t`, for which any bytes are valid.
    let hvl_t { len, p } = unsafe { bytes[..size_of::<hvl_t>()].as_ptr().cast::<hvl_t>().read_unaligned() };
    match p.is_null() {
        true => std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0),
        false => std::ptr::slice_from_raw_parts_mut(p.cast(), len * size),
    }
}

/// Returns the slots in one element of `datatype`, each with its offset.
fn slots_of(datatype: &Datatype) -> Result<Vec<(usize, Slot)>> {
    let mut slots = Vec::new();
    match (datatype.class(), datatype.size()) {
        (Class::Reference, size @ (OBJECT_REFERENCE | REGION_REFERENCE)) => {
            slots.push((0, Slot::Reference(size)));
        }
        (Class::Compound, _) => {
            for member in datatype.members()? {
                let inner = slots_of(&member.datatype)?;
                slots.extend(inner.into_iter().map(|(offset, slot)| (member.offset + offset, slot)));
            }
        }
        (class @ (Class::Array | Class::Vlen), size) => {
            let base = datatype.base()?;
            let inner = slots_of(&base)?;
            if inner.is_empty() {
                return Ok(slots);
            }
            if class == Class::Vlen {
                return Ok(vec![(0, Slot::Sequence(base.size(), inner))]);
            }
            for start in (0..size).step_by(base.size()) {
                slots.extend(inner.iter().map(|(offset, slot)| (start + offset, slot.clone())));
            }
        }
        _ => {}
    }
    Ok(slots)
}

/// Visits the references in one element. Returns whether `visit` has returned true for all of them.
///
/// # Safety
/// `element` must be of the type that `slots` describe, and nothing else may use what it points to.
unsafe fn visit_slots<E>(
    element: &mut [u8],
    slots: &[(usize, Slot)],
    visit: &mut impl FnMut(&mut [u8]) -> Result<bool, E>,
) -> Result<bool, E> {
    let mut all = true;
    for (offset, slot) in slots {
        let bytes = &mut element[*offset..];
        match slot {
            Slot::Reference(size) => {
                all &= bytes[..*size].iter().all(|&byte| byte == 0) || visit(&mut bytes[..*size])?;
            }
            // SAFETY: the slot holds a sequence, whose elements are of the type that `inner` describes.
            Slot::Sequence(size, inner) => unsafe {
                for element in (*sequence_in(bytes, *size)).chunks_exact_mut(*size) {
                    all &= visit_slots(element, inner, visit)?;
                }
            },
        }
    }
    Ok(all)
}
