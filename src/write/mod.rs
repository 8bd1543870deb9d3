//! Writing: [`file::File`], its pipeline and its commits.

pub(crate) mod catalog;
pub(crate) mod commit;
pub(crate) mod file;
pub(crate) mod pipeline;
pub(crate) mod roundings;
