//! Stages device memory through the host, for the calls that HDF5 does itself.

use std::ffi::c_void;
use std::ops::Range;

use gpuwrite_core::cuda::{DeviceMemory, MemoryKind};
use gpuwrite_core::{Error, Result};

use crate::call::{Call, Transfer};
use crate::hdf5::{ALL, BLOCK, IN_PROPERTIES};

/// A host copy of the bytes of a device buffer that a call may touch.
pub struct Staged {
    memory: DeviceMemory,
    buffer: u64,
    /// The offset in the buffer of the copy's first byte.
    start: u64,
    /// The copy, in units that keep it aligned for any element.
    units: Vec<u128>,
    length: usize,
}

impl Staged {
    /// Waits for the device, and then copies the range of `buffer` that `span` gives. Returns None if the host can
    /// use the buffer as it is. It does so too if `span` fails, since HDF5 will then refuse the call.
    ///
    /// # Safety
    /// The buffer must have that range, and outlive the result.
    pub unsafe fn new(
        call: Call,
        buffer: *const c_void,
        span: impl FnOnce() -> Result<Range<u64>>,
    ) -> Result<Option<Self>> {
        let Some(memory) = call.ready(buffer)?.filter(|memory| memory.kind() == MemoryKind::Device) else {
            return Ok(None);
        };
        let Ok(span) = span() else { return Ok(None) };
        let length = (span.end - span.start) as usize;
        let mut units = Vec::new();
        let count = length / size_of::<u128>() + 1;
        units.try_reserve_exact(count).map_err(|error| Error::io("copy device memory to the host", error))?;
        units.resize(count, 0);
        let mut staged = Self { memory, buffer: buffer as u64, start: span.start, units, length };
        // A read needs the copy too, since it may leave some of the bytes as they are.
        let bytes = &mut bytemuck::cast_slice_mut(&mut staged.units)[..length];
        // SAFETY: passed on from the caller.
        unsafe { staged.memory.download(staged.buffer + staged.start, bytes) }?;
        Ok(Some(staged))
    }

    /// Stages the buffer of a dataset's transfer.
    pub fn of_transfer(call: Call, transfer: &Transfer) -> Result<Option<Self>> {
        let hdf5 = call.hdf5;
        let span = || {
            let whole = hdf5.space_of_dataset(transfer.dataset)?;
            let file = if [ALL, IN_PROPERTIES].contains(&transfer.file) { whole.id } else { transfer.file };
            let elements = match transfer.memory {
                ALL => hdf5.span(file)?,
                BLOCK => 0..hdf5.selected_count(file)?,
                memory => hdf5.span(memory)?,
            };
            let size = hdf5.type_size(transfer.datatype)? as u64;
            Ok(elements.start * size..elements.end * size)
        };
        let is_unknown = transfer.file == IN_PROPERTIES && [ALL, BLOCK].contains(&transfer.memory);
        if is_unknown
            && DeviceMemory::at(transfer.buffer as u64)
                .is_some_and(|memory| memory.kind() == MemoryKind::Device)
        {
            return Err(Error::invalid("with H5S_PLIST, device memory needs a dataspace of its own"));
        }
        // SAFETY: the program vouches for the selected elements, which lie in one allocation.
        unsafe { Self::new(call, transfer.buffer, span) }
    }

    /// Returns the pointer to give HDF5 in the place of the buffer. Only the copied range lies behind it.
    pub fn pointer(&mut self) -> *mut c_void {
        self.units.as_mut_ptr().cast::<u8>().wrapping_sub(self.start as usize).cast()
    }

    /// Copies the range back to the device, after a read.
    pub fn copy_back(&self) -> Result<()> {
        // SAFETY: the buffer has this range, as `new` requires.
        unsafe {
            self.memory.upload(self.buffer + self.start, &bytemuck::cast_slice(&self.units)[..self.length])
        }
    }
}
