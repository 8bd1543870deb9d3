//! Device memory and pinned host memory.

use std::sync::Arc;

use super::{Context, driver};
use crate::error::Result;

pub struct DeviceBuffer {
    context: Arc<Context>,
    address: u64,
    bytes: u64,
}

impl DeviceBuffer {
    pub(super) fn new(context: &Arc<Context>, bytes: u64) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the memory is never read on the host, so it may stay uninitialised.
        context.run(|| unsafe { driver::cuMemAlloc_v2(&mut address, bytes as usize) }.check())?;
        Ok(Self { context: context.clone(), address, bytes })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Returns the buffer's address on the device, which is a multiple of 256.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Returns the address of the `bytes` bytes at `offset`. Panics unless they lie inside the buffer.
    pub fn span(&self, offset: u64, bytes: usize) -> u64 {
        assert!(offset + bytes as u64 <= self.bytes);
        self.address + offset
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for work that still uses it.
        let _ = self.context.run(|| unsafe { driver::cuMemFree_v2(self.address) }.check());
    }
}

/// Host memory that the GPU can copy to at full speed.
pub(crate) struct PinnedBuffer {
    context: Arc<Context>,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the buffer owns its memory, as a `Vec` does.
unsafe impl Send for PinnedBuffer {}

impl PinnedBuffer {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: the memory is initialised before anything can read it.
        let start = context.run(|| unsafe {
            let mut start = std::ptr::null_mut();
            driver::cuMemHostAlloc(&mut start, bytes, 0).check()?;
            let start = start.cast::<u8>();
            start.write_bytes(0, bytes);
            Ok(start)
        })?;
        Ok(Self { context: context.clone(), start, bytes })
    }

    pub fn size(&self) -> usize {
        self.bytes
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised. Whoever starts a copy into it waits for the copy first.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for copies that still use it.
        let _ = self.context.run(|| unsafe { driver::cuMemFreeHost(self.start.cast()) }.check());
    }
}
