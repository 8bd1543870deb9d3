//! The back ends under test, and arrays in their memory.

use std::ffi::c_void;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Once};

use cudarc::driver::{result, sys};
use gpuwrite::{Codec, Context, ContextOptions, Device, Group, SingleProcess};
use gpuwrite_core::buffer::View;
use gpuwrite_core::codec::{Processor, start_threads};
use gpuwrite_core::cuda::{Gpu, Memory};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Cpu,
    /// The CPU, in a test that may be using a real GPU too.
    CpuBesideGpu,
    Emulated,
    Gpu,
}

/// Loads the emulator and the stand-in for nvCOMP. They have the names of the real libraries, so loading
/// those names later finds them.
pub fn load_emulator() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        let mut make = Command::new("make");
        make.args(["--silent", "emulator"]).arg(format!("TARGET={}", target.display()));
        assert!(make.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
        for name in ["emulator/libcuda.so", "emulator/libnvcomp.so.6"] {
            // SAFETY: the initialisers of these libraries only set up their own tables.
            std::mem::forget(unsafe { libloading::Library::new(target.join(name)) }.unwrap());
        }
    });
}

impl Backend {
    fn is_cpu(self) -> bool {
        matches!(self, Self::Cpu | Self::CpuBesideGpu)
    }

    pub fn context(self, group: impl Group + 'static, memory: u64) -> Context {
        if matches!(self, Self::Cpu | Self::Emulated) {
            load_emulator();
        }
        let mut options = ContextOptions::default();
        options.memory = memory;
        options.device = if self.is_cpu() { Device::Cpu } else { Device::Cuda };
        let context = Context::new(group, &options).unwrap();
        assert_eq!(
            context.device().contains("emulator"),
            self == Self::Emulated,
            "run gpu:: tests by themselves"
        );
        context
    }

    /// Returns a processor without a context around it, for tests of the codecs.
    pub fn processor(self) -> Processor {
        drop(self.context(SingleProcess, 1 << 20));
        match self.is_cpu() {
            true => Processor::Cpu(start_threads(2).unwrap()),
            false => Processor::Gpu(Arc::new(Gpu::open_on(0).unwrap())),
        }
    }

    /// Returns `memory`, or more if the codec needs it. nvCOMP's zstd takes over 1 GiB on a large GPU.
    pub fn memory_for(self, codec: Codec, memory: u64) -> u64 {
        match codec {
            Codec::Zstd if self == Self::Gpu => memory.max(3 << 30),
            Codec::Zstd | Codec::Lz4 => 3 * memory,
            _ => memory,
        }
    }

    /// Returns a copy of `bytes` in the memory where this back end's users keep arrays. A context must exist.
    pub fn array(self, bytes: &[u8]) -> Array {
        if self.is_cpu() {
            return Array::Host(bytes.to_vec());
        }
        // SAFETY: the driver has been started, and the copy fits the allocation.
        unsafe {
            result::ctx::set_current(result::primary_ctx::retain(0).unwrap()).unwrap();
            let address = result::malloc_sync(bytes.len().max(1)).unwrap();
            result::memcpy_htod_async(address, bytes, std::ptr::null_mut()).unwrap();
            Array::Device(address)
        }
    }
}

pub enum Array {
    Host(Vec<u8>),
    Device(sys::CUdeviceptr),
}

impl Array {
    pub fn at(&self, offset: usize) -> *const c_void {
        match self {
            Self::Host(bytes) => bytes.as_ptr().wrapping_add(offset).cast(),
            Self::Device(address) => (*address as usize + offset) as *const c_void,
        }
    }

    pub fn at_mut(&mut self, offset: usize) -> *mut c_void {
        match self {
            Self::Host(bytes) => bytes.as_mut_ptr().wrapping_add(offset).cast(),
            Self::Device(_) => self.at(offset).cast_mut(),
        }
    }

    /// Returns a view whose first element is at `offset`. The offset and the strides are in bytes.
    ///
    /// # Safety
    /// The array must hold every element.
    pub unsafe fn view(
        &self,
        offset: usize,
        shape: &[u64],
        strides: &[i64],
        element_bytes: usize,
    ) -> View<'_> {
        let memory = if matches!(self, Self::Host(_)) { Memory::Host } else { Memory::Device };
        if memory == Memory::Device {
            // A view names no stream, so nothing else makes its readers wait for the array's upload.
            // SAFETY: the default stream is always live.
            unsafe { result::stream::synchronize(std::ptr::null_mut()) }.unwrap();
        }
        let shape = shape.iter().copied().collect();
        let strides = strides.iter().copied().collect();
        // SAFETY: passed on from the caller.
        unsafe { View::new(self.at(offset) as u64, shape, strides, element_bytes, memory) }
    }

    /// Returns a copy of the array's first `count` bytes.
    pub fn bytes(&self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        match self {
            Self::Host(all) => bytes.copy_from_slice(&all[..count]),
            // SAFETY: the allocation has that many bytes, and its context is current.
            Self::Device(address) => unsafe { result::memcpy_dtoh_sync(&mut bytes, *address) }.unwrap(),
        }
        bytes
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        if let Self::Device(address) = *self {
            // SAFETY: the allocation is ours, and its context is still current.
            let _ = unsafe { result::free_sync(address) };
        }
    }
}
