//! Compress MPI-distributed arrays on the GPU into one ordinary HDF5 file or Zarr store, and [read] them back.
//!
//! Each rank compresses its own part of an array on its own GPU, and writes its own bytes. The file
//! uses HDF5's shuffle and deflate filters, so h5py, h5dump and netCDF read it with no plugin.
//!
//! ```
//! use gpuwrite::{Block, Context, ContextOptions, DType, DatasetSpec, File, FileOptions, SingleProcess};
//!
//! # fn main() -> gpuwrite::Result<()> {
//! # let directory = tempfile::tempdir().unwrap();
//! # let path = directory.path().join("out.h5");
//! // Under MPI, pass `gpuwrite::Mpi::new(&world)?` instead, and each rank's own offset and shape.
//! let context = Context::new(SingleProcess, &ContextOptions::default())?;
//! let mut file = File::create(&context, path, &FileOptions::default())?;
//!
//! let temperature = file.create_dataset(&DatasetSpec::new("fields/T", &[200, 300], DType::Float32))?;
//! file.set_attribute("fields/T", "units", "K")?;
//! let values = vec![273.15f32; 200 * 300];
//! file.write(temperature, &[Block::new(&values, &[0, 0], &[200, 300])])?;
//!
//! let report = file.close()?;
//! assert!(report.bytes_out < report.bytes_in);
//! # Ok(())
//! # }
//! ```
//!
//! [`Block::from_pointer`] takes an array that is on the GPU already. [`read`] brings arrays back, and
//! [`job`] runs a config file, as the `gpuwrite` command does. The library prints nothing; it reports
//! through the `log` crate.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("gpuwrite needs 64-bit little-endian Linux");

mod buffer;
mod codec;
mod comm;
mod context;
mod conventions;
mod cuda;
mod dtype;
mod environment;
mod error;
mod format;
mod layout;
mod model;
mod open;
pub mod read;
mod report;
mod storage;
mod system;
mod tools;
mod write;

pub use buffer::Block;
pub use codec::{Codec, Effort, Rounding};
#[cfg(feature = "mpi")]
pub use comm::Mpi;
pub use comm::{Group, SingleProcess, check_launcher};
pub use context::{Context, ContextOptions, Device};
pub use dtype::{DType, Element, Number};
pub use environment::environment;
pub use error::{Error, ErrorKind, Result};
pub use format::writing::{FileOptions, Io, Mode, Recovery};
pub use h5::ForkDelay;
pub use layout::MAX_DIMS;
pub use model::attribute::Attribute;
pub use model::contents::{Contents, DatasetEntry};
pub use model::definition::{DatasetSpec, Kind};
pub use model::rounding::{SPARED_VALUE_ATTRIBUTES, names_in, resolve_name};
/// The MPI bindings that [`Mpi`] is built on.
#[cfg(feature = "mpi")]
pub use mpi;
pub use open::recover;
pub use read::{Destination, Reader};
pub use report::{DatasetReport, Report, Seconds};
pub use system::signals::ignore_signal;
pub use tools::{inspect, job};
pub use write::file::*;
