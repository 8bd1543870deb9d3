//! The GPUs that this process can see, and the driver that runs them.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUresult, CUuuid};

use super::{KERNELS, device_error, driver};
use crate::error::{Error, Result};

static START_HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Starts CUDA, and returns the number of GPUs that this process can see.
pub(crate) fn device_count() -> Result<usize> {
    driver::library()?;
    // SAFETY: the flags must be 0.
    let started = unsafe { driver::cuInit(0) };
    START_HAS_FAILED.store(!started.is(CUresult::CUDA_SUCCESS), Ordering::Relaxed);
    if started.is(CUresult::CUDA_ERROR_NO_DEVICE) {
        return Ok(0);
    }
    started.check()?;
    let mut count = 0;
    // SAFETY: the call writes one integer.
    unsafe { driver::cuDeviceGetCount(&mut count) }.check()?;
    Ok(count as usize)
}

/// Returns whether CUDA is known not to work in this process, so that no memory can be on a GPU.
pub(super) fn cannot_start() -> bool {
    driver::library().is_err() || START_HAS_FAILED.load(Ordering::Relaxed)
}

/// A GPU, or a MIG slice of one. The driver checks the number in every call.
#[derive(Clone, Copy)]
pub(super) struct CudaDevice(pub CUdevice);

impl CudaDevice {
    pub fn get(ordinal: usize) -> Result<Self> {
        let mut device = 0;
        // SAFETY: the call writes one device.
        unsafe { driver::cuDeviceGet(&mut device, ordinal as c_int) }.check()?;
        Ok(Self(device))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the call writes no more than the length that it is given.
        unsafe { driver::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, self.0) }.check()?;
        let text = name.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    /// Returns the device's UUID. Each MIG slice has its own memory and its own UUID, whereas the older
    /// `cuDeviceGetUuid` gives that of the whole GPU.
    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: the call writes one UUID.
        unsafe { driver::cuDeviceGetUuid_v2(&mut uuid, self.0) }.check()?;
        Ok(bytemuck::cast(uuid.bytes))
    }

    fn attribute(self, attribute: CUdevice_attribute) -> Result<c_int> {
        let mut value = 0;
        // SAFETY: the call writes one integer.
        unsafe { driver::cuDeviceGetAttribute(&mut value, attribute, self.0) }.check()?;
        Ok(value)
    }

    /// Returns whether kernels can read any host memory through the CPU's own page tables, as on Grace
    /// Hopper. Linux's HMM does not count, since it faults each page over to the GPU.
    pub fn reads_host_memory(self) -> Result<bool> {
        use CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS as CAN_READ,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES as SHARES_PAGE_TABLES,
        };
        Ok(self.attribute(CAN_READ)? != 0 && self.attribute(SHARES_PAGE_TABLES)? != 0)
    }

    fn describe(self) -> Result<String> {
        let mut bytes = 0;
        // SAFETY: the call writes one size.
        unsafe { driver::cuDeviceTotalMem_v2(&mut bytes, self.0) }.check()?;
        let major = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(format!("{}, {}, sm_{major}{minor}", self.name()?, bytesize::ByteSize(bytes as u64)))
    }

    /// Explains why the driver has refused our kernels, with `cause`, and says what to do.
    pub fn explain_refusal(self, cause: Error) -> Error {
        let driver_major = driver_version().map(|(major, _)| major);
        let kernels_major =
            KERNELS.rsplit("CUDA ").next().and_then(|text| text.split('.').next()?.parse().ok());
        if let (Some(driver), Some(kernels)) = (driver_major, kernels_major)
            && driver < kernels
        {
            return device_error(format!(
                "the NVIDIA driver is too old for this build: it supports CUDA {driver}, and the kernels are \
                 from CUDA {kernels}. Rebuild gpuwrite with an nvcc of CUDA {driver}, or update the driver"
            ));
        }
        let gpu = self.describe().unwrap_or("unknown".into());
        device_error(format!(
            "the driver cannot load the kernels ({KERNELS}) on this GPU ({gpu}): {cause}; rebuild gpuwrite with an \
             nvcc that knows this GPU and is no newer than its driver"
        ))
    }
}

/// Returns the name, memory and compute capability of a GPU.
pub(crate) fn describe(ordinal: usize) -> Result<String> {
    CudaDevice::get(ordinal)?.describe()
}

/// Returns the major and minor number of the newest CUDA that the driver supports.
pub(crate) fn driver_version() -> Option<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the call writes one integer.
    unsafe { driver::cuDriverGetVersion(&mut version) }.check().ok()?;
    Some((version as u32 / 1000, version as u32 % 1000 / 10))
}
