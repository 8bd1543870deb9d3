//! Conventions that other programs expect of a file.

pub(crate) mod vtkhdf;
