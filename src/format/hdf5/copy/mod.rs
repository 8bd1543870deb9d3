//! Calls HDF5 directly, on rank 0, for everything that the read and write pipelines cannot express.
//!
//! `links` walks the input, `survey` finds what cannot be carried over, and `elsewhere` finds the other files
//! that the input uses. `copy` fills an HDF5 output from HDF5, and `making` fills one from Zarr. `dataset`,
//! `element` and `values` handle datasets, types and values of any kind.

mod dataset;
mod element;
mod elsewhere;
mod links;
mod making;
mod objects;
mod survey;
mod values;

pub(crate) use self::links::{Links, Target};
pub(crate) use self::making::{make_dataset, make_group, make_texts, set_table};

/// The most axes that HDF5 allows.
const MOST_AXES: usize = 32;
