//! The communicator: the processes that write a file together, and the collectives among them.
//!
//! This file has the trait that a transport implements. `mpi` implements it with MPI, and
//! `single` for one process. The library calls the typed collectives of `collectives`, which give all ranks
//! the same result or the same error. `faults` has the wording of those errors. `node` finds the ranks that
//! share a machine, and `launcher` checks that the right launcher has started them.

mod collectives;
mod faults;
mod launcher;
#[cfg(feature = "mpi")]
#[allow(unsafe_code)]
mod mpi;
mod node;
mod single;
#[cfg(test)]
mod tests;

use std::path::Path;

pub use self::collectives::from_bytes;
pub use self::collectives::to_bytes;
pub(crate) use self::collectives::{digest, hash};
pub(crate) use self::faults::{check_same, different_calls, first_error};
pub use self::launcher::check_launcher;
#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub use self::node::Node;
pub(crate) use self::node::host_id;
pub use self::single::SingleProcess;
use crate::error::{Error, Result};

/// A communicator: what gpuwrite needs of a set of processes. Implement this trait to stand in for MPI.
///
/// All methods but `rank` and `size` are collective: every rank calls them in the same order. The methods are
/// only called from within a gpuwrite call, on the thread that made that call.
pub trait Group: Send {
    /// Returns this process's number, from 0.
    fn rank(&self) -> usize;

    /// Returns the number of processes.
    fn size(&self) -> usize;

    /// Gives rank 0 every rank's bytes, in rank order. The others get an empty list.
    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Gives every rank the bytes that rank 0 passed.
    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>>;

    /// Returns the sum of what the ranks below this one passed.
    fn prefix_sum(&self, mine: u64) -> Result<u64>;

    /// Sends `outgoing[r]` to rank r, and returns what each rank sent to this one.
    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;

    /// Gives rank r the r-th of the `parts` that rank 0 passed. The others pass an empty list.
    ///
    /// The default is an [`exchange`](Self::exchange). Override it if you have a faster way.
    fn scatter(&self, mut parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        parts.resize(self.size(), Vec::new());
        Ok(self.exchange(parts)?.swap_remove(0))
    }

    /// Sends each message, which is not empty, to the rank that comes with it. Returns the messages to this
    /// rank, each with its sender. Both lists are in rising order of the ranks.
    ///
    /// The default is an [`exchange`](Self::exchange).
    fn exchange_sparse(&self, outgoing: Vec<(usize, Vec<u8>)>) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut dense = vec![Vec::new(); self.size()];
        for (rank, bytes) in outgoing {
            dense[rank] = bytes;
        }
        Ok(self.exchange(dense)?.into_iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()).collect())
    }

    /// Works like [`exchange_sparse`](Self::exchange_sparse), where each rank knows the sender and the length
    /// of every message that is `incoming`. Point-to-point messages are then enough, with no collective.
    fn exchange_with_neighbours(
        &self,
        outgoing: Vec<(usize, Vec<u8>)>,
        _incoming: &[(usize, usize)],
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        self.exchange_sparse(outgoing)
    }

    /// Replaces each of `values` by the least that any rank has in that place, as `MPI_Allreduce` does with
    /// `MPI_MIN`. All ranks pass the same number of values.
    ///
    /// Every gpuwrite call starts with this collective, so this is where a rank waits for one that is late.
    /// The default gathers the values and broadcasts the result. Override it if you have a faster way.
    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        for theirs in self.gather(bytemuck::cast_slice(values))? {
            for (least, bytes) in values.iter_mut().zip(theirs.chunks_exact(size_of::<i64>())) {
                *least = bytemuck::pod_read_unaligned::<i64>(bytes).min(*least);
            }
        }
        let least = self.broadcast(bytemuck::cast_slice(values).to_vec())?;
        for (value, bytes) in values.iter_mut().zip(least.chunks_exact(size_of::<i64>())) {
            *value = bytemuck::pod_read_unaligned(bytes);
        }
        Ok(())
    }

    /// Returns a new communicator of the ranks that pass the same `color`, in their present order, as
    /// `MPI_Comm_split` does.
    ///
    /// The default returns None, which says that this kind of communicator cannot be split. gpuwrite then
    /// does among all ranks what it would have done among a few.
    fn split(&self, _color: u16) -> Result<Option<Box<dyn Group>>> {
        Ok(None)
    }

    /// Opens a file for collective writes, which only MPI offers.
    #[doc(hidden)]
    fn open_collective(&self, _path: &Path) -> Result<Box<dyn CollectiveFile>> {
        Err(Error::invalid("io = \"mpi-io\" needs MPI; use \"pwrite\""))
    }
}

/// A communicator. The library calls it by this name, because in HDF5 and Zarr a group is something else.
pub type Communicator<'c> = dyn Group + 'c;

/// A file that all ranks write at once. Both methods are collective.
pub trait CollectiveFile: Send {
    /// Writes this rank's bytes at `address`. There may be none, and there must be under 2 GiB.
    fn write_at(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Closes the file.
    fn close(self: Box<Self>) -> Result<()>;
}
