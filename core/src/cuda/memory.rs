//! Device memory and pinned host memory.

use std::sync::Arc;

use super::{Context, driver};
use crate::error::{Error, Result};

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

/// Pinned memory for large amounts. The driver blocks every thread's CUDA calls while it pins memory, so the
/// pages are mapped and touched before the driver gets them.
pub(crate) struct PinnedPages {
    context: Arc<Context>,
    start: *mut u8,
    bytes: usize,
}

// SAFETY: the value owns its memory, and only gives out its address.
unsafe impl Send for PinnedPages {}
// SAFETY: as above.
unsafe impl Sync for PinnedPages {}

impl PinnedPages {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the mapping is new, and all calls stay within it.
        unsafe {
            let start = libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(Error::io("take host memory", std::io::Error::last_os_error()));
            }
            libc::madvise(start, bytes, libc::MADV_HUGEPAGE);
            // A fork would copy all pinned pages at once.
            libc::madvise(start, bytes, libc::MADV_DONTFORK);
            (0..bytes)
                .step_by(rustix::param::page_size())
                .for_each(|at| start.cast::<u8>().add(at).write_volatile(0));
            let pinned = context.run(|| driver::cuMemHostRegister_v2(start, bytes, 0).check());
            pinned.inspect_err(|_| _ = libc::munmap(start, bytes))?;
            Ok(Self { context: context.clone(), start: start.cast(), bytes })
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever starts a copy into it waits for the copy. In a forked process,
        // which does not have the mapping, the driver's call fails.
        unsafe {
            if self.context.run(|| driver::cuMemHostUnregister(self.start.cast()).check()).is_ok() {
                libc::munmap(self.start.cast(), self.bytes);
            }
        }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for copies that still use it.
        let _ = self.context.run(|| unsafe { driver::cuMemFreeHost(self.start.cast()) }.check());
    }
}
