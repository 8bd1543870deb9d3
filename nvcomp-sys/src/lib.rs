//! Finds NVIDIA's nvCOMP at run time, and binds its batched zstd and LZ4 codecs.
//!
//! nvCOMP is proprietary. This crate holds none of it, and builds without it.

mod search;

use std::error::Error;
use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub use self::api::*;
pub use self::search::find;

/// The environment variable that names the library, or its folder. If it is set, no other place is tried.
pub const VARIABLE: &str = "GPUWRITE_NVCOMP";

#[allow(missing_docs, reason = "generated from api.h, which has the comments")]
mod api {
    include!(concat!(env!("OUT_DIR"), "/api.rs"));
}

/// Names the function in the `Option` that bindgen makes of a C function type.
pub trait Nullable {
    /// The function pointer, which is never null.
    type Function;
}

impl<F> Nullable for Option<F> {
    type Function = F;
}

/// The functions that compress with one algorithm.
pub struct Compressor {
    /// Gives the size of the device memory that a call works in, which depends on the current GPU.
    pub scratch_bytes: <NvcScratchBytes as Nullable>::Function,
    /// Gives the most bytes that an input is compressed to.
    pub output_bound: <NvcOutputBound as Nullable>::Function,
    /// Queues the compression of many inputs, each by itself.
    pub compress: <NvcCompress as Nullable>::Function,
}

/// The functions that decompress one algorithm's output.
pub struct Decompressor {
    /// Gives the size of the device memory that a call works in.
    pub scratch_bytes: <NvcScratchBytes as Nullable>::Function,
    /// Gives the alignments that the addresses in a call must have.
    pub alignments: <NvcGetAlignments as Nullable>::Function,
    /// Queues the decompression of many inputs. A damaged input causes undefined behaviour.
    pub decompress: <NvcDecompress as Nullable>::Function,
}

/// The loaded library. It is never unloaded.
pub struct Nvcomp {
    /// The compressor that makes a zstd frame of each input.
    pub zstd: Compressor,
    /// The compressor that makes an LZ4 block of each input.
    pub lz4: Compressor,
    /// The decompressor for zstd frames.
    pub zstd_decompressor: Decompressor,
    /// The decompressor for LZ4 blocks.
    pub lz4_decompressor: Decompressor,
    /// The library's version, such as `6.0.0`.
    pub version: String,
    /// The name or path by which the library was loaded.
    pub path: PathBuf,
    status_text: <NvcStatusText as Nullable>::Function,
}

impl Nvcomp {
    /// Loads the library on the first call. The error says what kept each candidate from loading.
    pub fn get() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Nvcomp, String>> = OnceLock::new();
        let load =
            || find(&format!("libnvcomp.so.{NVC_MAJOR}"), VARIABLE, &["nvidia/libnvcomp/lib64"], Self::load);
        LOADED.get_or_init(load).as_ref().map_err(String::as_str)
    }

    fn load(path: &Path) -> Result<Self, Box<dyn Error>> {
        // SAFETY: nvCOMP's initialisers only register its kernels. The library is never unloaded, so its
        // functions stay valid. `api.h` gives their types, and the two that are used before the version is
        // checked are alike in all versions.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path)?));
            let mut properties = NvcProperties::default();
            let get_properties: <NvcGetProperties as Nullable>::Function =
                *library.get("nvcompGetProperties")?;
            let (status, number) = (get_properties(&mut properties), properties.version);
            let version = format!("{}.{}.{}", number / 1000, number % 1000 / 100, number % 100);
            if status != NVC_SUCCESS || number / 1000 != NVC_MAJOR {
                return Err(format!("{} is version {version}, not {NVC_MAJOR}", path.display()).into());
            }
            let compressor = |algorithm: &str| {
                let name = |function: &str| format!("nvcompBatched{algorithm}Compress{function}");
                Ok::<_, libloading::Error>(Compressor {
                    scratch_bytes: *library.get(name("GetTempSize").as_str())?,
                    output_bound: *library.get(name("GetMaxOutputChunkSize").as_str())?,
                    compress: *library.get(name("Async").as_str())?,
                })
            };
            let decompressor = |algorithm: &str| {
                let name = |function: &str| format!("nvcompBatched{algorithm}Decompress{function}");
                Ok::<_, libloading::Error>(Decompressor {
                    scratch_bytes: *library.get(name("GetTempSize").as_str())?,
                    alignments: *library.get(name("GetRequiredAlignments").as_str())?,
                    decompress: *library.get(name("Async").as_str())?,
                })
            };
            let (zstd_decompressor, lz4_decompressor) = (decompressor("Zstd")?, decompressor("LZ4")?);
            let (zstd, lz4) = (compressor("Zstd")?, compressor("LZ4")?);
            let status_text = *library.get("nvcompGetStatusString")?;
            Ok(Self {
                zstd,
                lz4,
                zstd_decompressor,
                lz4_decompressor,
                version,
                path: path.to_owned(),
                status_text,
            })
        }
    }

    /// Fails with nvCOMP's description of `status`, unless the status is success.
    pub fn check(&self, status: NvcStatus) -> Result<(), String> {
        if status == NVC_SUCCESS {
            return Ok(());
        }
        // SAFETY: the function returns a constant C string for any status.
        let text = unsafe { CStr::from_ptr((self.status_text)(status)) };
        Err(format!("{} ({status})", text.to_string_lossy()))
    }
}
