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

// Both commands start from a listing of the file, which its format makes. `info` reports on the listing, with
// `space`, `statistics` and `table`. `verify` hands out the listed chunks, `checking` is one rank's part, and
// `expectation` says what a sound chunk is like.
mod checking;
mod expectation;
mod info;
mod space;
mod statistics;
mod table;
mod verify;

use std::path::Path;

pub use self::info::{Info, info, info_with_chunks};
pub use self::verify::{Verification, verify};
use gpuwrite_core::codec::start_threads;
use gpuwrite_core::error::Result;
use gpuwrite_core::format::open_despite_damage;
use gpuwrite_core::format::reading::Source;
use gpuwrite_core::format::reading::listing::{Listing, Purpose};

/// Opens and lists the file at `path`, on this rank alone.
fn list(path: &Path, purpose: Purpose) -> Result<(Box<dyn Source>, Listing)> {
    let source = open_despite_damage(path)?;
    let threads = start_threads(std::thread::available_parallelism().map_or(1, usize::from))?;
    let listing = source.list(purpose, &threads)?;
    Ok((source, listing))
}
