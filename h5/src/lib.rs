//! Safe calls into the HDF5 library, which is linked statically. No other crate of gpuwrite calls HDF5, and
//! this crate knows nothing of what gpuwrite keeps in a file.
//!
//! There are three layers:
//! 1. `ffi` has the raw bindings, and is the only place where a symbol of HDF5 is declared.
//! 2. `call` makes one checked call under the library's lock, and has the [`Error`] and the one handle type.
//! 3. The other modules have the safe owners of HDF5's files, objects, types and values. `walk` visits all
//!    links of a file, `driver` and `filter` let safe code extend HDF5, and `fork` keeps the lock usable in
//!    a child process.
//!
//! Names and paths are bytes, since a file need not spell them in UTF-8.

mod attribute;
mod call;
mod chunks;
mod dataset;
mod dataspace;
mod datatype;
mod driver;
mod ffi;
mod file;
mod filter;
mod fork;
mod link;
mod object;
mod properties;
mod values;
mod walk;

pub use self::attribute::Attribute;
pub use self::call::{Error, Result};
pub use self::chunks::{Chunk, ChunkIndex};
pub use self::dataset::Dataset;
pub use self::dataspace::{Dataspace, Extent, Hyperslab, UNLIMITED};
pub use self::datatype::{Class, Datatype, Member, Number, Padding};
pub use self::driver::{BlockKind, Driver};
pub use self::file::{Access, File};
pub use self::filter::{has_filter, register_filter};
pub use self::fork::ForkDelay;
pub use self::link::{Link, LinkKind, Order};
pub use self::object::{Identity, Kind, Object, ObjectInfo};
pub use self::properties::{Creating, Encoding, Filter, Layout, Properties};
pub use self::values::Values;
pub use self::walk::{Target, Visit, Walk};

/// Returns the library's major, minor and release numbers.
pub fn version() -> (u8, u8, u8) {
    hdf5::library_version()
}

/// Returns the checksum with which HDF5 ends a block of metadata.
pub fn checksum(bytes: &[u8]) -> u32 {
    // SAFETY: the function reads only `bytes`. It touches none of the library's state, so it needs no lock.
    unsafe { ffi::H5_checksum_metadata(bytes.as_ptr().cast(), bytes.len(), 0) }
}
