//! The tools above the library: configs and their jobs, `convert`, `info`, `verify` and `tune`.

pub(crate) mod config;
pub(crate) mod convert;
pub mod inspect;
pub mod job;
