//! What a file holds, in any format: datasets, attributes, steps and particles, and what rounding must spare.
//! This module is pure: it knows no files, ranks or GPUs.

pub(crate) mod attribute;
pub(crate) mod contents;
pub(crate) mod definition;
pub(crate) mod names;
pub(crate) mod paths;
pub(crate) mod rounding;
pub(crate) mod steps;
pub(crate) mod stored_attribute;
