//! A program's own CUDA memory. It is reached through the program's contexts, and needs none of our kernels.

use std::ffi::c_void;

use cudarc::driver::sys::{CUcontext, CUmemorytype, CUpointer_attribute, CUresult, CUstream};

use super::context::{Primary, current_with_device, run_in};
use super::device::CudaDevice;
use super::driver;
use crate::error::Result;

/// The calling thread's own default stream, which does not wait for the streams that a program creates.
const PER_THREAD_STREAM: CUstream = std::ptr::without_provenance_mut(2);

/// The kinds of memory that CUDA knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Memory that only a GPU can reach.
    Device,
    /// Memory that migrates between the host and the GPUs.
    Managed,
    /// Host memory that a GPU may be reading or writing.
    Pinned,
}

/// An allocation that CUDA knows. The methods work whichever context is current, and leave it current.
#[derive(Clone, Copy, Debug)]
pub struct DeviceMemory {
    kind: MemoryKind,
    ordinal: usize,
    /// The context that made the allocation. It is null for memory from a stream-ordered pool.
    context: CUcontext,
}

// SAFETY: the driver's handles may be used from any thread, and it does its own locking.
unsafe impl Send for DeviceMemory {}
// SAFETY: as above.
unsafe impl Sync for DeviceMemory {}

impl DeviceMemory {
    /// Returns the allocation that holds `address`, or `None` for ordinary host memory. It never loads or
    /// starts CUDA.
    pub fn at(address: u64) -> Option<Self> {
        use CUpointer_attribute::{
            CU_POINTER_ATTRIBUTE_CONTEXT as CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as ORDINAL,
            CU_POINTER_ATTRIBUTE_IS_MANAGED as MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE as TYPE,
        };
        if !driver::is_loaded() {
            return None;
        }
        let mut questions = [TYPE, MANAGED, ORDINAL, CONTEXT];
        let mut answers = [0u64; 4];
        let mut places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast::<c_void>());
        // SAFETY: each of these attributes is at most eight bytes, and any address may be asked about.
        let status = unsafe {
            driver::cuPointerGetAttributes(4, questions.as_mut_ptr(), places.as_mut_ptr(), address)
        };
        // The call fails if CUDA has not been started, and in a forked child of a process that had started it.
        if !status.is(CUresult::CUDA_SUCCESS) {
            return None;
        }
        let [memory_type, managed, ordinal, context] = answers;
        let kind = match memory_type {
            _ if managed != 0 => MemoryKind::Managed,
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_DEVICE as u64 => MemoryKind::Device,
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u64 => MemoryKind::Pinned,
            _ => return None,
        };
        // Memory that belongs to no one device has a negative ordinal.
        let ordinal = usize::try_from(ordinal as i32).unwrap_or(0);
        Some(Self { kind, ordinal, context: context as CUcontext })
    }

    pub fn kind(&self) -> MemoryKind {
        self.kind
    }

    /// Returns the number of the GPU on which, or for which, the memory was allocated.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Waits for the work on `stream`. Without a stream, it waits for all work on the memory's device.
    ///
    /// # Safety
    /// The memory must still be allocated, and `stream` must be a live stream or one of the default streams.
    pub unsafe fn wait(&self, stream: Option<*mut c_void>) -> Result<()> {
        // SAFETY: the caller vouches for the stream.
        let wait = || unsafe {
            stream
                .map_or_else(|| driver::cuCtxSynchronize(), |raw| driver::cuStreamSynchronize(raw.cast()))
                .check()
        };
        // Any device may be working on managed or pinned memory, and the thread's own is the likeliest.
        let current = current_with_device()?
            .filter(|(_, device)| self.kind != MemoryKind::Device || device.0 as usize == self.ordinal);
        if let Some((context, _)) = current {
            wait()?;
            if stream.is_some() || context == self.context {
                return Ok(());
            }
        }
        // SAFETY: the caller vouches for the memory.
        unsafe { self.in_own_context(wait) }
    }

    /// Copies the bytes at `address` to the host, and waits for the copy but not for the program's streams.
    ///
    /// # Safety
    /// The bytes must lie in this allocation, and nothing may write them meanwhile.
    pub unsafe fn download(&self, address: u64, to: &mut [u8]) -> Result<()> {
        let (start, bytes) = (to.as_mut_ptr(), to.len());
        // SAFETY: the caller vouches for the source, and `to` is borrowed until the copy has ended.
        unsafe {
            self.copy(
                bytes,
                || start.copy_from(address as *const u8, bytes),
                || driver::cuMemcpyDtoHAsync_v2(start.cast(), address, bytes, PER_THREAD_STREAM),
            )
        }
    }

    /// Copies `from` to `address`, and waits for the copy but not for the program's streams.
    ///
    /// # Safety
    /// The bytes at `address` must lie in this allocation, and nothing may use them meanwhile.
    pub unsafe fn upload(&self, address: u64, from: &[u8]) -> Result<()> {
        let (start, bytes) = (from.as_ptr(), from.len());
        // SAFETY: the caller vouches for the destination, and `from` is borrowed until the copy has ended.
        unsafe {
            self.copy(
                bytes,
                || start.copy_to(address as *mut u8, bytes),
                || driver::cuMemcpyHtoDAsync_v2(address, start.cast(), bytes, PER_THREAD_STREAM),
            )
        }
    }

    /// Makes a copy with `on_host` if the memory is pinned. Otherwise it calls `queue`, and waits.
    ///
    /// # Safety
    /// The memory must still be allocated.
    unsafe fn copy(
        &self,
        bytes: usize,
        on_host: impl FnOnce(),
        queue: impl FnOnce() -> driver::Status,
    ) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        if self.kind == MemoryKind::Pinned {
            on_host();
            return Ok(());
        }
        // SAFETY: the caller vouches for the memory, and every context has the default streams.
        unsafe {
            self.in_own_context(|| {
                queue().check()?;
                driver::cuStreamSynchronize(PER_THREAD_STREAM).check()
            })
        }
    }

    /// Runs `work` in the context that made the allocation, or else in its device's primary context.
    ///
    /// # Safety
    /// The memory must still be allocated.
    unsafe fn in_own_context(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.context.is_null() {
            // SAFETY: a context outlives its allocations.
            return unsafe { run_in(self.context, work) };
        }
        let primary = Primary::retain(CudaDevice::get(self.ordinal)?)?;
        // SAFETY: the context is held until the end of this function.
        unsafe { run_in(primary.raw, work) }
    }
}
