//! Safe calls of the program's own HDF5, which may be any release from 1.10.3 on, serial or parallel.
//!
//! This file has the library and its identifiers. `errors` has the error stack, `spaces` reads selections,
//! `datasets` describes datasets and moves their chunks, and `files` tells serial files from parallel ones.
//! `creation`, `attributes` and `objects` have what a config needs beyond those.
//!
//! HDF5 checks every identifier that it is given, so a wrong one is an error and nothing worse.

mod attributes;
mod creation;
mod datasets;
mod errors;
mod files;
mod library;
mod objects;
mod spaces;

pub use self::creation::Layout;
pub use self::datasets::{Dataset, StoredFilter};
pub use self::errors::Quiet;
pub use self::files::Driver;
pub use self::library::{DEFAULT, Hid, Id, Library};
pub use self::spaces::{ALL, BLOCK, IN_PROPERTIES};
