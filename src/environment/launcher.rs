//! The launcher check, which belongs to the communicator.

pub use crate::comm::check_launcher;
#[cfg(feature = "mpi")]
#[allow(unused_imports)]
pub(crate) use crate::comm::launcher::is_alone_in_job_step;
