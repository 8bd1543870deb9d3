//! MPI as a [`Group`].

use std::mem::ManuallyDrop;
use std::path::Path;

use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator, CommunicatorCollectives, Destination, Root, Source};
use mpi::{Count, Threading, ffi};

use super::mpi_file::MpiFile;
use super::{CollectiveFile, Group};
use crate::error::{Error, ErrorKind, Result};

/// MPI counts in 32 bits, so longer messages go in parts.
const MAX_MESSAGE: usize = 1 << 30;

/// Where launchers say how many processes they started, the most specific first.
const LAUNCHER_SIZES: [&str; 5] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The ranks of an MPI communicator.
///
/// gpuwrite calls MPI only from the thread that calls gpuwrite, so `MPI_THREAD_FUNNELED` is
/// enough. It works on a duplicate of the communicator, and never finalises MPI.
pub struct Mpi {
    communicator: ManuallyDrop<SimpleCommunicator>,
    rank: usize,
    size: usize,
}

// SAFETY: a communicator is a handle that any thread may hold, and `check_thread` comes before
// every use, so it is only used where MPI's thread level allows.
unsafe impl Send for Mpi {}

/// Whether this thread may call MPI now.
pub(super) fn check_thread() -> Result<()> {
    if !mpi::environment::is_initialized() || mpi::environment::is_finalized() {
        return Err(Error::new(
            ErrorKind::Communication,
            "MPI is not running: use gpuwrite between MPI_Init and MPI_Finalize",
        ));
    }
    let mut is_main = 0;
    // SAFETY: MPI is running, any thread may ask this, and the pointer is to a live integer.
    unsafe { ffi::MPI_Is_thread_main(&mut is_main) };
    if is_main == 0 && mpi::environment::threading_support() < Threading::Serialized {
        return Err(Error::new(
            ErrorKind::Communication,
            "at this MPI thread level, only the thread that started MPI may call gpuwrite",
        ));
    }
    Ok(())
}

impl Mpi {
    /// Collective. Fails if the processes were started by the launcher of another MPI, which makes
    /// each of them believe that it is alone.
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        check_thread()?;
        refuse_foreign_launcher()?;
        Ok(Self {
            rank: communicator.rank() as usize,
            size: communicator.size() as usize,
            communicator: ManuallyDrop::new(communicator.duplicate()),
        })
    }

    fn communicator(&self) -> Result<&SimpleCommunicator> {
        check_thread().map(|()| &*self.communicator)
    }
}

/// An empty slice may have address 1, which Open MPI takes for `MPI_IN_PLACE`.
pub(super) fn with_an_address(bytes: &[u8]) -> &[u8] {
    static SOMEWHERE: [u8; 1] = [0];
    if bytes.is_empty() { &SOMEWHERE[..0] } else { bytes }
}

fn refuse_foreign_launcher() -> Result<()> {
    let launched =
        LAUNCHER_SIZES.iter().find_map(|name| Some((name, std::env::var(name).ok()?.parse::<u32>().ok()?)));
    match launched {
        Some((name, count)) if count > 1 && SimpleCommunicator::world().size() == 1 => Err(Error::new(
            ErrorKind::Communication,
            format!(
                "the launcher started {count} processes ({name}), but MPI sees only one. Start them with the \
                 mpirun of the MPI that gpuwrite was built with, or give srun its --mpi option"
            ),
        )),
        _ => Ok(()),
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if check_thread().is_ok() {
            // SAFETY: this is the last use of the communicator.
            unsafe { ManuallyDrop::drop(&mut self.communicator) };
        }
    }
}

impl Group for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let communicator = self.communicator()?;
        let root = communicator.process_at_rank(0);
        // What could overflow the gather's 32-bit offsets is sent by itself.
        let is_short = |length: usize| length <= MAX_MESSAGE / self.size;
        let (short, long) = if is_short(mine.len()) { (mine, &[][..]) } else { (&[][..], mine) };
        let short = with_an_address(short);
        if self.rank != 0 {
            root.gather_into(&mine.len());
            root.gather_varcount_into(short);
            long.chunks(MAX_MESSAGE).for_each(|part| root.send(part));
            return Ok(Vec::new());
        }

        let mut lengths = vec![0usize; self.size];
        root.gather_into_root(&mine.len(), &mut lengths[..]);
        let counts: Vec<Count> = lengths.iter().map(|&n| if is_short(n) { n as Count } else { 0 }).collect();
        let starts: Vec<Count> =
            counts.iter().scan(0, |sum, n| Some(std::mem::replace(sum, *sum + n))).collect();
        let mut joined = vec![0u8; counts.iter().sum::<Count>().max(1) as usize];
        root.gather_varcount_into_root(
            short,
            &mut PartitionMut::new(&mut joined[..], &counts[..], &starts[..]),
        );

        let message = |(rank, &length): (usize, &usize)| match rank {
            0 => mine.to_vec(),
            _ if is_short(length) => joined[starts[rank] as usize..][..length].to_vec(),
            _ => receive(communicator, rank, length),
        };
        Ok(lengths.iter().enumerate().map(message).collect())
    }

    fn broadcast(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let root = self.communicator()?.process_at_rank(0);
        let mut length = bytes.len();
        root.broadcast_into(&mut length);
        bytes.resize(length, 0);
        bytes.chunks_mut(MAX_MESSAGE).for_each(|part| root.broadcast_into(part));
        Ok(bytes)
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        let mut through = 0u64;
        self.communicator()?.scan_into(&mine, &mut through, SystemOperation::sum());
        Ok(through - mine)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let communicator = self.communicator()?;
        let sending: Vec<usize> = outgoing.iter().map(Vec::len).collect();
        let mut receiving = vec![0usize; self.size];
        communicator.all_to_all_into(&sending[..], &mut receiving[..]);
        Ok(mpi::request::scope(|scope| {
            let mut sends = Vec::new();
            for (rank, bytes) in outgoing.iter().enumerate() {
                let peer = communicator.process_at_rank(rank as i32);
                sends.extend(bytes.chunks(MAX_MESSAGE).map(|part| peer.immediate_send(scope, part)));
            }
            let incoming = receiving
                .iter()
                .enumerate()
                .map(|(rank, &length)| receive(communicator, rank, length))
                .collect();
            sends.into_iter().for_each(|send| send.wait_without_status());
            incoming
        }))
    }

    fn open_collective(&self, path: &Path) -> Result<Box<dyn CollectiveFile>> {
        Ok(Box::new(MpiFile::open(self.communicator()?.as_raw(), path)?))
    }
}

fn receive(communicator: &SimpleCommunicator, rank: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    for part in bytes.chunks_mut(MAX_MESSAGE) {
        communicator.process_at_rank(rank as i32).receive_into(part);
    }
    bytes
}
