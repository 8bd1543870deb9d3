//! HDF5's own calls, on rank 0: for all that the read and write pipelines have no words for.

mod copy;
mod dataset;
mod element;
mod elsewhere;
mod links;
mod making;
mod survey;
mod values;

pub(super) use self::links::{Links, Target};
pub(super) use self::making::{make_dataset, make_group, make_texts, set_table};

/// HDF5's limit.
const MOST_AXES: usize = 32;
