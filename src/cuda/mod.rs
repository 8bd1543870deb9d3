//! The GPU: finding one, and safe owners for what the CUDA driver hands out. The driver is loaded
//! at run time, so the same binary runs where there is none.

mod context;
mod cufile;
mod memory;
mod nvcomp;
mod stream;

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};

pub(crate) use self::context::Context;
pub(crate) use self::cufile::{DirectFile, describe_cufile, do_without_cufile};
pub(crate) use self::memory::{DeviceBuffer, PinnedBuffer};
pub(crate) use self::nvcomp::{Compressor, Decompressor, Load, describe_nvcomp};
pub(crate) use self::stream::{Event, Stream, argument};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Lease, Pool};
use crate::view::Memory;

/// The structures that the kernels take.
#[allow(dead_code, non_upper_case_globals, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub(crate) mod abi {
    include!(concat!(env!("OUT_DIR"), "/kernel_abi.rs"));
}

/// The architectures that the kernels were built for. Empty in a CPU-only build.
pub(crate) const KERNELS: &str = gpuwrite_kernels::DESCRIPTION;

fn device_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Device, message)
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let advice = match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => "; lower `memory`, or put fewer ranks on each GPU",
            CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUresult::CUDA_ERROR_INVALID_IMAGE
            | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                "; rebuild with an nvcc that knows this GPU and is no newer than its driver"
            }
            _ => "",
        };
        let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
        device_error(format!("CUDA: {text} ({:?}){advice}", error.0))
    }
}

fn driver_is_installed() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: this loads NVIDIA's driver library, whose initialisers do nothing until `cuInit`.
    *INSTALLED.get_or_init(|| unsafe { sys::is_culib_present() })
}

/// The number of GPUs that this process can see, which is at least one.
pub(crate) fn device_count() -> Result<usize> {
    if !driver_is_installed() {
        return Err(device_error("the NVIDIA driver (libcuda.so) is not installed here"));
    }
    result::init()?;
    match result::device::get_count()? {
        0 => Err(device_error("no GPU is visible; check CUDA_VISIBLE_DEVICES")),
        count => Ok(count as usize),
    }
}

/// The name, memory and compute capability of a GPU.
pub(crate) fn describe(ordinal: usize) -> Result<String> {
    use result::device::{get, get_attribute, get_name, total_mem};
    use sys::CUdevice_attribute::{
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
    };
    let device = get(ordinal as i32)?;
    // SAFETY: the driver has just given out this device.
    let (bytes, major, minor) =
        unsafe { (total_mem(device)?, get_attribute(device, MAJOR)?, get_attribute(device, MINOR)?) };
    Ok(format!("{}, {}, sm_{major}{minor}", get_name(device)?, bytesize::ByteSize(bytes as u64)))
}

/// The newest CUDA version that the driver supports, as `13.0`.
pub(crate) fn driver_version() -> Option<String> {
    let mut version = 0;
    // SAFETY: the driver is installed, and writes one integer.
    let known =
        driver_is_installed() && unsafe { sys::cuDriverGetVersion(&mut version) } == CUresult::CUDA_SUCCESS;
    known.then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}

/// Where a caller's pointer points. `gpu` is the one in use, if any.
pub(crate) fn locate(address: u64, gpu: Option<&Gpu>) -> Result<Memory> {
    use sys::CUpointer_attribute::{
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL as ORDINAL, CU_POINTER_ATTRIBUTE_IS_MANAGED as MANAGED,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE as TYPE,
    };
    if !driver_is_installed() {
        return Ok(Memory::Host);
    }
    let mut questions = [TYPE, MANAGED, ORDINAL];
    let mut answers = [0u32; 3];
    let mut places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast::<c_void>());
    // SAFETY: each of these attributes is at most four bytes. Any address may be asked about. The
    // answers stay zero for one that CUDA does not know, and when CUDA was never started.
    unsafe { sys::cuPointerGetAttributes(3, questions.as_mut_ptr(), places.as_mut_ptr(), address) };
    let [kind, managed, ordinal] = answers;
    match gpu {
        Some(_) if managed != 0 => Ok(Memory::Device),
        _ if managed != 0 || kind != sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => Ok(Memory::Host),
        Some(gpu) if gpu.context.ordinal() == ordinal as i32 => Ok(Memory::Device),
        Some(gpu) => Err(Error::invalid(format!(
            "the array is on GPU {ordinal}, but gpuwrite was started on GPU {}; select the device before starting it",
            gpu.context.ordinal()
        ))),
        None => Err(Error::invalid(
            "the array is on a GPU, but gpuwrite is running on the CPU; set device = \"cuda\"",
        )),
    }
}

/// Waits for a caller's stream, if this thread uses CUDA. The CPU can read pinned and managed memory,
/// which that stream may still be writing.
///
/// # Safety
/// `stream` must be a live stream, or one of the default streams.
pub(crate) unsafe fn wait_for(stream: *mut c_void) -> Result<()> {
    if driver_is_installed() && matches!(result::ctx::get_current(), Ok(Some(_))) {
        // SAFETY: passed on from the caller.
        unsafe { result::stream::synchronize(stream.cast()) }?;
    }
    Ok(())
}

/// A rank's GPU, with our stream on it and our share of its memory.
pub(crate) struct Gpu {
    pub context: Arc<Context>,
    /// The encoder's kernels run here, so a buffer that is given back can be reused by the next at once.
    /// Other streams wait for this one before they use a buffer.
    pub stream: Stream,
    buffers: Arc<Pool<DeviceBuffer>>,
}

impl Gpu {
    /// Takes the calling thread's current context, or else the GPU whose turn `local_rank` is.
    pub fn open(local_rank: usize) -> Result<Self> {
        if KERNELS.is_empty() {
            return Err(device_error("this build is CPU-only, because nvcc was not found when it was made"));
        }
        let context = Arc::new(Context::open(local_rank % device_count()?)?);
        Ok(Self { stream: Stream::new(&context)?, context, buffers: Pool::new(0) })
    }

    pub fn set_budget(&self, bytes: u64) {
        self.buffers.set_budget(bytes);
    }

    /// The part of the budget that is in use, and not on its way to a file.
    pub fn held(&self) -> u64 {
        self.buffers.held()
    }

    /// Device memory from the budget.
    pub fn take(&self, bytes: u64) -> Result<Lease<DeviceBuffer>> {
        self.buffers.take(bytes, |bytes| DeviceBuffer::new(&self.context, bytes))
    }

    /// A copy of `values` on the device, for later work on our stream.
    pub fn upload<T: Copy>(&self, values: &[T]) -> Result<Lease<DeviceBuffer>> {
        let buffer = self.take(size_of_val(values) as u64)?;
        self.stream.upload(values, &buffer)?;
        Ok(buffer)
    }
}
