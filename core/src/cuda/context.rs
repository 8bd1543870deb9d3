//! A CUDA context, with our kernels loaded into it.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Mutex;

use cudarc::driver::sys::{self, CUevent_flags, CUresult};
use gpuwrite_kernels::FATBIN;

use super::device::CudaDevice;
use super::driver;
use crate::error::{Error, Result};
use crate::system::lock;

pub struct Context {
    raw: sys::CUcontext,
    device: CudaDevice,
    module: sys::CUmodule,
    /// The kernels that have been launched, by name.
    kernels: Mutex<BTreeMap<String, sys::CUfunction>>,
    /// The events that are free for reuse: those without a time, and those with one.
    spare_events: Mutex<[Vec<sys::CUevent>; 2]>,
    /// Our hold on the device's primary context, unless we use the caller's context.
    _primary: Option<Primary>,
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

/// Returns the calling thread's current context and its device, if the thread has one.
pub(super) fn current_with_device() -> Result<Option<(sys::CUcontext, CudaDevice)>> {
    let Some(context) = current()? else { return Ok(None) };
    let mut device = 0;
    // SAFETY: there is a current context, and the call writes its device.
    unsafe { driver::cuCtxGetDevice(&mut device) }.check()?;
    Ok(Some((context, CudaDevice(device))))
}

/// Runs `work` with `context` current, and then restores the thread's own context.
///
/// # Safety
/// The context must be live.
pub(super) unsafe fn run_in<T>(context: sys::CUcontext, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if current()? == Some(context) {
        return work();
    }
    // SAFETY: passed on from the caller.
    unsafe { driver::cuCtxPushCurrent_v2(context) }.check()?;
    let outcome = work();
    let mut popped = std::ptr::null_mut();
    // SAFETY: this undoes the push above.
    let restored = unsafe { driver::cuCtxPopCurrent_v2(&mut popped) }.check();
    outcome.and_then(|value| restored.map(|()| value))
}

/// A hold on a device's primary context, which is the one that CUDA's runtime API uses.
pub(super) struct Primary {
    pub raw: sys::CUcontext,
    device: CudaDevice,
}

impl Primary {
    pub fn retain(device: CudaDevice) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        // SAFETY: the call writes one handle.
        unsafe { driver::cuDevicePrimaryCtxRetain(&mut raw, device.0) }.check()?;
        Ok(Self { raw, device })
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: this matches the retain.
        let _ = unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device.0) };
    }
}

impl Context {
    /// Takes the thread's current context if that is on `device`, and otherwise the device's primary context.
    pub(super) fn open(device: CudaDevice) -> Result<Self> {
        let (raw, primary) = match current_with_device()? {
            Some((current, its_device)) if its_device.0 == device.0 => (current, None),
            _ => Primary::retain(device).map(|primary| (primary.raw, Some(primary)))?,
        };
        let mut context = Self {
            raw,
            device,
            module: std::ptr::null_mut(),
            kernels: Mutex::default(),
            spare_events: Mutex::default(),
            _primary: primary,
        };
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
        unsafe { run_in(self.raw, work) }
    }

    /// Returns the entry point of `kernels/kernels.cu` that has this name.
    pub(super) fn kernel(&self, name: &str) -> Result<sys::CUfunction> {
        if let Some(&kernel) = lock(&self.kernels).get(name) {
            return Ok(kernel);
        }
        let symbol = CString::new(name).map_err(Error::internal)?;
        let mut kernel = std::ptr::null_mut();
        self.run(|| {
            // SAFETY: the module stays loaded until `drop`, and the name ends in NUL.
            unsafe { driver::cuModuleGetFunction(&mut kernel, self.module, symbol.as_ptr()) }.check()
        })?;
        lock(&self.kernels).insert(name.to_owned(), kernel);
        Ok(kernel)
    }

    /// Returns an event that nothing else uses, which must be [given back](Self::give_back_event).
    pub(super) fn take_event(&self, has_time: bool) -> Result<sys::CUevent> {
        if let Some(event) = lock(&self.spare_events)[usize::from(has_time)].pop() {
            return Ok(event);
        }
        let flags =
            if has_time { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_DISABLE_TIMING };
        let mut event = std::ptr::null_mut();
        // SAFETY: the call writes one handle.
        self.run(|| unsafe { driver::cuEventCreate(&mut event, flags as u32) }.check())?;
        Ok(event)
    }

    /// Keeps an event for reuse. A stream that waits for the event is not affected when it is recorded again.
    pub(super) fn give_back_event(&self, event: sys::CUevent, has_time: bool) {
        lock(&self.spare_events)[usize::from(has_time)].push(event);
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
        for &event in lock(&self.spare_events).iter().flatten() {
            // SAFETY: this is the event's last use; the driver keeps it for streams that wait on it.
            let _ = self.run(|| unsafe { driver::cuEventDestroy_v2(event) }.check());
        }
        if !self.module.is_null() {
            // SAFETY: every stream holds the context, so none is left to run a kernel.
            let _ = self.run(|| unsafe { driver::cuModuleUnload(self.module) }.check());
        }
    }
}
