//! A CUDA context, with our kernels loaded into it.

use std::ffi::CString;

use cudarc::driver::{result, sys};
use gpuwrite_kernels::FATBIN;

use crate::error::{Error, Result};

pub(crate) struct Context {
    raw: sys::CUcontext,
    device: sys::CUdevice,
    module: sys::CUmodule,
    /// Whether we hold the device's primary context, rather than use one of the caller's making.
    retained: bool,
}

// SAFETY: the driver's handles may be used from any thread, and it does its own locking.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// Takes the thread's current context, or else the primary context of GPU `ordinal`.
    pub(super) fn open(ordinal: usize) -> Result<Self> {
        let current = result::ctx::get_current()?;
        let mut device = result::device::get(ordinal as i32)?;
        // SAFETY: `cuCtxGetDevice` is called with a current context, and the device is the driver's.
        let raw = unsafe {
            match current {
                Some(current) => sys::cuCtxGetDevice(&mut device).result().map(|()| current)?,
                None => result::primary_ctx::retain(device)?,
            }
        };
        let mut context = Self { raw, device, module: std::ptr::null_mut(), retained: current.is_none() };
        // SAFETY: the image is a whole fatbin, as nvcc made it.
        context.module = context.run(|| Ok(unsafe { result::module::load_data(FATBIN.as_ptr().cast()) }?))?;
        Ok(context)
    }

    /// Runs `work` with this context current, and then puts the thread's own back.
    pub(super) fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context lives as long as `self`.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.result()?;
        let outcome = work();
        let mut popped = std::ptr::null_mut();
        // SAFETY: this undoes the push above.
        let restored = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) }.result();
        outcome.and_then(|value| restored.map(|()| value).map_err(Error::from))
    }

    /// An entry point of `kernels/kernels.cu`.
    pub(super) fn kernel(&self, name: &str) -> Result<sys::CUfunction> {
        let name = CString::new(name).map_err(Error::internal)?;
        // SAFETY: the module stays loaded until `drop`.
        self.run(|| Ok(unsafe { result::module::get_function(self.module, name) }?))
    }

    pub fn ordinal(&self) -> i32 {
        self.device
    }

    pub fn name(&self) -> Result<String> {
        Ok(result::device::get_name(self.device)?)
    }

    /// The same for all processes on one GPU, whatever each calls it.
    pub fn uuid(&self) -> Result<[u8; 16]> {
        Ok(bytemuck::cast(result::device::get_uuid(self.device)?.bytes))
    }

    pub fn free_bytes(&self) -> Result<u64> {
        self.run(|| Ok(result::mem_get_info()?.0 as u64))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.module.is_null() {
            // SAFETY: every stream holds the context, so none is left to run a kernel.
            let _ = self.run(|| Ok(unsafe { result::module::unload(self.module) }?));
        }
        if self.retained {
            // SAFETY: this matches the retain in `open`.
            let _ = unsafe { result::primary_ctx::release(self.device) };
        }
    }
}
