//! Describes and checks a file, as `gpuwrite info` and `gpuwrite verify` do.
//!
//! Both commands take any HDF5 file or Zarr store, change nothing, and take no lock, so a job may append
//! meanwhile. Rank 0 alone reads the metadata, so that all ranks see the file as it was at one moment.
//!
//! ```no_run
//! # fn main() -> gpuwrite::Result<()> {
//! let verification = gpuwrite::inspect::verify(&gpuwrite::SingleProcess, "out.h5")?;
//! if verification.is_damaged() {
//!     eprintln!("{verification}");
//! }
//! # Ok(())
//! # }
//! ```

// `contents` lists a file, through `hdf5` or `zarr`. `info` reports on that list, with `space`, `statistics`
// and `table`. `verify` hands out the chunks, `checking` is one rank's part, and `pipeline` has the
// verdicts.
mod checking;
mod info;
mod pipeline;
mod space;
mod statistics;
mod table;
mod verify;

pub use self::info::{Info, info, info_with_chunks};
pub use self::verify::{Verification, verify};
use crate::report::count;
