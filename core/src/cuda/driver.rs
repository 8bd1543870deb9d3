//! The CUDA driver's library, which is loaded at run time.
//!
//! cudarc gives the types. Its own loader is not used, because it takes the first `libcuda.so` that it finds,
//! which may be the toolkit's stub, and panics where a driver lacks a function.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUmodule,
    CUpointer_attribute, CUresult, CUstream, CUuuid,
};
use libloading::Library;
use libloading::os::unix;

use super::device_error;
use crate::error::{Error, Result};
use crate::system::calls::libraries_ever_loaded;

/// The result of a function of the driver. A newer driver may return a number that `CUresult` lacks.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(c_uint);

impl Status {
    pub fn is(self, code: CUresult) -> bool {
        self.0 == code as c_uint
    }

    pub fn check(self) -> Result<()> {
        if self.is(CUresult::CUDA_SUCCESS) { Ok(()) } else { Err(self.error()) }
    }

    fn error(self) -> Error {
        use CUresult::*;
        let advice = if self.is(CUDA_ERROR_OUT_OF_MEMORY) {
            "; lower `memory`, or put fewer ranks on each GPU"
        } else if self.is(CUDA_ERROR_NOT_FOUND) {
            "; the NVIDIA driver may be too old"
        } else {
            ""
        };
        let mut text = std::ptr::null();
        let mut name = std::ptr::null();
        // SAFETY: these calls write one pointer each, which stays null or points to static text that ends in
        // NUL.
        let [text, name] = unsafe {
            let _ = cuGetErrorString(self.0, &mut text);
            let _ = cuGetErrorName(self.0, &mut name);
            [text, name].map(|found| (!found.is_null()).then(|| CStr::from_ptr(found).to_string_lossy()))
        };
        let text = text.unwrap_or("unknown error".into());
        let name = name.unwrap_or_else(|| format!("error {}", self.0).into());
        device_error(format!("CUDA: {text} ({name}){advice}"))
    }
}

/// Returns the driver's library, or why there is none.
pub(super) fn library() -> Result<&'static Library> {
    static LOADED: OnceLock<Result<Library>> = OnceLock::new();
    LOADED.get_or_init(load).as_ref().map_err(Error::clone)
}

const NAMES: [&str; 2] = ["libcuda.so", "libcuda.so.1"];

/// Returns whether this process has loaded the CUDA driver. It never loads or starts the driver, and costs
/// next to nothing unless some library has been loaded since the last call.
pub fn is_loaded() -> bool {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    static LOADS_WITHOUT_DRIVER: AtomicU64 = AtomicU64::new(0);
    if IS_LOADED.load(Ordering::Relaxed) {
        return true;
    }
    let loads = libraries_ever_loaded();
    if loads == LOADS_WITHOUT_DRIVER.load(Ordering::Relaxed) {
        return false;
    }
    let is_found = already_loaded().is_some_and(|_held| library().is_ok());
    if is_found {
        IS_LOADED.store(true, Ordering::Relaxed);
    } else {
        LOADS_WITHOUT_DRIVER.store(loads, Ordering::Relaxed);
    }
    is_found
}

/// Returns the driver that the program has loaded, which need not be the first on the search path.
fn already_loaded() -> Option<Library> {
    // SAFETY: with this flag, nothing is loaded and no initialiser runs.
    let find = |name| unsafe { unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    NAMES.into_iter().filter_map(find).map(Library::from).find(|library| !is_stub(library))
}

fn load() -> Result<Library> {
    if let Some(library) = already_loaded() {
        return Ok(library);
    }
    let mut fault = "the NVIDIA driver (libcuda.so) is not installed here";
    for name in NAMES {
        // SAFETY: the driver's initialisers do nothing until `cuInit`.
        let Ok(library) = (unsafe { Library::new(name) }) else { continue };
        // A stub is unloaded at the end of this iteration. Its soname is the driver's, so the next name would
        // otherwise resolve to the stub too.
        if !is_stub(&library) {
            return Ok(library);
        }
        fault = "the NVIDIA driver is not installed here: libcuda.so is only the CUDA toolkit's stub";
    }
    Err(device_error(fault))
}

/// Returns whether `library` is the `libcuda.so` that the toolkit has in `lib64/stubs` for programs to link
/// against. All functions of that stub fail.
fn is_stub(library: &Library) -> bool {
    const BEFORE_CUDA_11_1: Status = Status(c_uint::MAX);
    let mut version = 0;
    // SAFETY: this is the function's signature, and it writes one integer.
    let status = unsafe {
        let found = library.get::<unsafe extern "C" fn(*mut c_int) -> Status>("cuDriverGetVersion");
        found.map(|get_version| get_version(&mut version))
    };
    !status.is_ok_and(|status| !status.is(CUresult::CUDA_ERROR_STUB_LIBRARY) && status != BEFORE_CUDA_11_1)
}

/// Declares functions of the driver. Each is looked up at its first call, and fails if it is missing.
macro_rules! declare {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        /// # Safety
        /// The caller must meet the conditions that CUDA's driver API gives for this function.
        #[allow(non_snake_case, clippy::too_many_arguments, reason = "it is CUDA's")]
        pub(super) unsafe fn $name($($argument: $kind),*) -> Status {
            type Function = unsafe extern "C" fn($($kind),*) -> Status;
            static FOUND: OnceLock<Option<Function>> = OnceLock::new();
            // SAFETY: this is the function's signature, and the library is never unloaded.
            let find = || Some(*unsafe { library().ok()?.get(stringify!($name)) }.ok()?);
            match FOUND.get_or_init(find) {
                // SAFETY: the caller vouches for the arguments.
                Some(function) => unsafe { function($($argument),*) },
                None => Status(CUresult::CUDA_ERROR_NOT_FOUND as c_uint),
            }
        }
    )*};
}

/// Does what `declare` does, and has the compiler compare each signature with cudarc's, which comes from
/// `cuda.h`.
macro_rules! declare_checked {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        declare! { $($name($($argument: $kind),*);)* }
        $(const _: unsafe fn($($kind),*) -> CUresult = sys::$name;)*
    };
}

declare! {
    cuGetErrorName(status: c_uint, name: *mut *const c_char);
    cuGetErrorString(status: c_uint, text: *mut *const c_char);
}

declare_checked! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);
    cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(to: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuPointerGetAttribute(value: *mut c_void, attribute: CUpointer_attribute, address: CUdeviceptr);
    cuPointerGetAttributes(
        count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr
    );
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}
