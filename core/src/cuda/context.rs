//! A CUDA context, with our kernels loaded into it.

use std::ffi::CString;

use cudarc::driver::sys::{self, CUresult};
use gpuwrite_kernels::FATBIN;

use super::device::CudaDevice;
use super::driver;
use crate::error::{Error, Result};

pub struct Context {
    raw: sys::CUcontext,
    device: CudaDevice,
    module: sys::CUmodule,
    /// Whether we hold the device's primary context, rather than use one of the caller's making.
    retained: bool,
}

// SAFETY: the driver's handles may be used from any thread, and it does its own locking.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Returns the calling thread's current context, if it has one.
pub(super) fn current() -> Result<Option<sys::CUcontext>> {
    let mut context = std::ptr::null_mut();
    // SAFETY: the call writes one handle.
    unsafe { driver::cuCtxGetCurrent(&mut context) }.check()?;
    Ok((!context.is_null()).then_some(context))
}

impl Context {
    /// Takes the thread's current context, or else the primary context of GPU `ordinal`.
    pub(super) fn open(ordinal: usize) -> Result<Self> {
        let current = current()?;
        let mut device = CudaDevice::get(ordinal)?;
        let mut raw = current.unwrap_or(std::ptr::null_mut());
        let status = match current {
            // SAFETY: there is a current context, and the call writes its device.
            Some(_) => unsafe { driver::cuCtxGetDevice(&mut device.0) },
            // SAFETY: the call writes one handle.
            None => unsafe { driver::cuDevicePrimaryCtxRetain(&mut raw, device.0) },
        };
        status.check()?;
        let mut context = Self { raw, device, module: std::ptr::null_mut(), retained: current.is_none() };
        context.module = context.run(|| {
            let mut module = std::ptr::null_mut();
            // SAFETY: the image is a whole fatbin, as nvcc made it.
            let status = unsafe { driver::cuModuleLoadData(&mut module, FATBIN.as_ptr().cast()) };
            match status.check() {
                Ok(()) => Ok(module),
                Err(error) if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => Err(error),
                Err(error) => Err(device.explain_refusal(error)),
            }
        })?;
        Ok(context)
    }

    /// Runs `work` with this context current, and then restores the thread's own context.
    pub(super) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        unsafe { driver::cuCtxPushCurrent_v2(self.raw) }.check()?;
        let outcome = work();
        let mut popped = std::ptr::null_mut();
        // SAFETY: this undoes the push above.
        let restored = unsafe { driver::cuCtxPopCurrent_v2(&mut popped) }.check();
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// Returns the entry point of `kernels/kernels.cu` that has this name.
    pub(super) fn kernel(&self, name: &str) -> Result<sys::CUfunction> {
        let name = CString::new(name).map_err(Error::internal)?;
        let mut kernel = std::ptr::null_mut();
        // SAFETY: the module stays loaded until `drop`, and the name ends in NUL.
        self.run(|| unsafe { driver::cuModuleGetFunction(&mut kernel, self.module, name.as_ptr()) }.check())?;
        Ok(kernel)
    }

    pub fn ordinal(&self) -> i32 {
        self.device.0
    }

    pub fn name(&self) -> Result<String> {
        self.device.name()
    }

    /// Returns the GPU's UUID. It is the same for all processes on one GPU or MIG slice, whatever ordinal
    /// each has for the device.
    pub fn uuid(&self) -> Result<[u8; 16]> {
        self.device.uuid()
    }

    pub(super) fn reads_host_memory(&self) -> Result<bool> {
        self.device.reads_host_memory()
    }

    pub fn free_bytes(&self) -> Result<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the call writes two sizes.
        self.run(|| unsafe { driver::cuMemGetInfo_v2(&mut free, &mut total) }.check())?;
        Ok(free as u64)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.module.is_null() {
            // SAFETY: every stream holds the context, so none is left to run a kernel.
            let _ = self.run(|| unsafe { driver::cuModuleUnload(self.module) }.check());
        }
        if self.retained {
            // SAFETY: this matches the retain in `open`.
            let _ = unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device.0) };
        }
    }
}
