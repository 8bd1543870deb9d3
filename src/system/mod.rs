//! What gpuwrite needs of the operating system: threads, signals and `fork`.

pub(crate) mod fork;
pub(crate) mod pool;
pub(crate) mod profile;
pub(crate) mod signals;
pub(crate) mod worker;
