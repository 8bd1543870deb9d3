//! The processes that write a file together: an MPI communicator, or a single process.

#[cfg(feature = "mpi")]
mod mpi;
#[cfg(feature = "mpi")]
mod mpi_file;
mod node;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

#[cfg(feature = "mpi")]
pub use self::mpi::Mpi;
pub(crate) use self::node::{Node, host_id};
use crate::error::{Error, ErrorKind, Result};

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

    /// Opens a file for collective writes, which only MPI offers.
    #[doc(hidden)]
    fn open_collective(&self, _path: &Path) -> Result<Box<dyn CollectiveFile>> {
        Err(Error::invalid("io = \"mpi-io\" needs MPI; use \"pwrite\""))
    }
}

/// A communicator. The library calls it by this name, because in HDF5 and Zarr a group is something else.
pub(crate) type Communicator<'c> = dyn Group + 'c;

/// A file that all ranks write at once. Both methods are collective.
pub trait CollectiveFile: Send {
    /// Writes this rank's bytes at `address`. There may be none, and there must be under 2 GiB.
    fn write_at(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Closes the file.
    fn close(self: Box<Self>) -> Result<()>;
}

/// The communicator of this process alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct SingleProcess;

impl Group for SingleProcess {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![mine.to_vec()])
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn prefix_sum(&self, _mine: u64) -> Result<u64> {
        Ok(0)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(outgoing)
    }
}

pub(crate) fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(Error::internal)
}

pub(crate) fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(Error::internal)
}

/// Typed collectives. Each takes this rank's *result*, and if any rank has failed, all ranks return the same
/// error. So a rank that fails goes on to the next collective instead of returning early, and no other rank
/// is left waiting. `doing` names the operation, to catch ranks that make different calls.
impl Communicator<'_> {
    /// Gathers every rank's value, lets rank 0 work out an answer, and gives that to all ranks, like an
    /// all-reduce.
    pub(crate) fn reduce_on_root<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &self,
        doing: &str,
        mine: Result<T>,
        on_root: impl FnOnce(Vec<T>) -> Result<U>,
    ) -> Result<U> {
        let messages = self.gather(&to_bytes(&(doing, mine.as_ref().err(), mine.as_ref().ok()))?)?;
        let answer = match self.rank() {
            0 => to_bytes(&unpack(doing, &messages).and_then(|values| {
                let is_its_own = |error: &Error| self.size() > 1 && error.kind() == ErrorKind::Io;
                on_root(values).map_err(|error| if is_its_own(&error) { error.on_rank(0) } else { error })
            }))?,
            _ => Vec::new(),
        };
        from_bytes(&self.broadcast(answer)?)?
    }

    /// Returns this rank's own value, if all ranks succeeded.
    pub(crate) fn all_succeed<T>(&self, doing: &str, mine: Result<T>) -> Result<T> {
        self.reduce_on_root(doing, mine.as_ref().map(|_| ()).map_err(Error::clone), |_| Ok(()))?;
        mine
    }

    /// Gives every rank all ranks' values.
    pub(crate) fn share<T: Serialize + DeserializeOwned>(
        &self,
        doing: &str,
        mine: Result<T>,
    ) -> Result<Vec<T>> {
        self.reduce_on_root(doing, mine, Ok)
    }

    /// Runs `on_root` on rank 0, if all ranks passed the same `arguments`, and gives its result to all ranks.
    pub(crate) fn if_same<U: Serialize + DeserializeOwned>(
        &self,
        doing: &str,
        arguments: Result<impl Serialize>,
        on_root: impl FnOnce() -> Result<U>,
    ) -> Result<U> {
        self.reduce_on_root(doing, digest(arguments), |digests| {
            check_same(doing, &digests).and_then(|()| on_root())
        })
    }
}

/// Returns a hash that stands for `arguments` when the ranks compare their arguments.
pub(crate) fn digest(arguments: Result<impl Serialize>) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    to_bytes(&arguments?)?.hash(&mut hasher);
    Ok(hasher.finish())
}

pub(crate) fn check_same(doing: &str, digests: &[u64]) -> Result<()> {
    match digests.iter().position(|digest| *digest != digests[0]) {
        Some(rank) => Err(Error::disagreement(format!(
            "ranks 0 and {rank} passed different arguments when {doing}; all must pass the same"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn different_calls(of_rank_0: &str, rank: usize, theirs: &str) -> Error {
    Error::disagreement(format!(
        "rank 0 is {of_rank_0} while rank {rank} is {theirs}; all must make the same calls in the same order"
    ))
}

/// Returns the error of the lowest rank that failed. The error names that rank, unless all ranks failed
/// alike.
pub(crate) fn first_error(ranks: Vec<Option<Error>>) -> Option<Error> {
    let alike = ranks.iter().all(|failure| *failure == ranks[0]);
    let (rank, error) = ranks.into_iter().enumerate().find_map(|(rank, failure)| Some((rank, failure?)))?;
    Some(if alike { error } else { error.on_rank(rank) })
}

fn unpack<T: DeserializeOwned>(doing: &str, messages: &[Vec<u8>]) -> Result<Vec<T>> {
    let (mut failures, mut values) = (Vec::new(), Vec::new());
    for message in messages {
        let ((theirs, failure), value) =
            postcard::take_from_bytes::<(&str, Option<Error>)>(message).map_err(Error::internal)?;
        failures.push(failure);
        values.push((theirs, value));
    }
    first_error(failures).map_or(Ok(()), Err)?;
    if let Some((rank, (theirs, _))) = values.iter().enumerate().find(|(_, value)| value.0 != doing) {
        return Err(different_calls(doing, rank, theirs));
    }
    let value = |bytes| from_bytes::<Option<T>>(bytes)?.ok_or_else(|| Error::internal("a rank sent nothing"));
    values.into_iter().map(|(_, bytes)| value(bytes)).collect()
}
