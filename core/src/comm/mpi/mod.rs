//! MPI as a [`Group`].
//!
//! This module calls MPI's C interface, because rsmpi's wrappers drop the return codes.

mod file;

use std::cell::OnceCell;
use std::ffi::c_int;
use std::path::Path;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use mpi::{Threading, ffi};

use self::file::MpiFile;
use super::launcher::{check_launcher, is_alone_in_job_step};
use super::{CollectiveFile, Group};
use crate::error::{Error, ErrorKind, Result};

/// The most bytes in one MPI message. MPI counts in 32 bits, so longer messages go in parts.
const MAX_MESSAGE: usize = 1 << 30;

/// The bytes of a broadcast, or of a scatter's part, that travel together with its length. Most answers are no
/// longer than this.
const BROADCAST_HEAD: usize = 120;

const ROOT: c_int = 0;
const TAG: c_int = 0;

/// The ranks of an MPI communicator.
///
/// gpuwrite calls MPI only from the thread that calls gpuwrite, so `MPI_THREAD_FUNNELED` is enough. gpuwrite
/// works on a duplicate of the communicator, and never finalises MPI.
///
/// The duplicate keeps the communicator's error handler, so by default a failed MPI call ends the job. Under
/// `MPI_ERRORS_RETURN`, the failed call and every later one give an error of the kind
/// [`ErrorKind::Communication`].
pub struct Mpi {
    communicator: ffi::MPI_Comm,
    /// The error of the first call that failed. After a failure the ranks may be out of step, and take each
    /// other's later messages.
    failure: OnceCell<Error>,
    rank: usize,
    size: usize,
}

// SAFETY: a communicator is a handle that any thread may hold, and `check_thread` comes before
// every use, so it is only used where MPI's thread level allows.
unsafe impl Send for Mpi {}

/// Fails unless this thread may call MPI now.
fn check_thread() -> Result<()> {
    if !mpi::environment::is_initialized() || mpi::environment::is_finalized() {
        return Err(Error::new(
            ErrorKind::Communication,
            "MPI is not running: use gpuwrite between MPI_Init and MPI_Finalize",
        ));
    }
    let mut is_main = 0;
    // SAFETY: MPI is running, any thread may ask this, and the pointer is to a live integer.
    check("MPI_Is_thread_main", unsafe { ffi::MPI_Is_thread_main(&mut is_main) })?;
    if is_main == 0 && mpi::environment::threading_support() < Threading::Serialized {
        return Err(Error::new(
            ErrorKind::Communication,
            "at this MPI thread level, only the thread that started MPI may call gpuwrite",
        ));
    }
    Ok(())
}

/// Returns MPI's description of a return code, unless the code means success.
fn failure(code: c_int) -> Option<String> {
    if code == ffi::MPI_SUCCESS as c_int {
        return None;
    }
    let mut text = [0u8; ffi::MPI_MAX_ERROR_STRING as usize];
    let mut length = 0;
    // SAFETY: the buffer has the length that MPI asks for.
    let described = unsafe { ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut length) };
    if described != ffi::MPI_SUCCESS as c_int {
        return Some(format!("MPI's error {code}"));
    }
    Some(String::from_utf8_lossy(&text[..length as usize]).into_owned())
}

fn check(function: &str, code: c_int) -> Result<()> {
    match failure(code) {
        Some(cause) => Err(Error::new(ErrorKind::Communication, format!("{function} failed: {cause}"))),
        None => Ok(()),
    }
}

impl Mpi {
    /// Duplicates `communicator`, which is collective. Fails if the processes were started by the launcher of
    /// another MPI, which makes each of them believe that it is alone.
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        check_thread()?;
        check_launcher(SimpleCommunicator::world().size() as usize)?;
        let mut duplicate = communicator.as_raw();
        // SAFETY: the communicator is live, and the call writes one handle.
        check("MPI_Comm_dup", unsafe { ffi::MPI_Comm_dup(communicator.as_raw(), &mut duplicate) })?;
        Self::owning(duplicate)
    }

    /// Takes over a communicator that MPI has just made.
    fn owning(communicator: ffi::MPI_Comm) -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the communicator is live, and each call writes one integer.
        unsafe {
            check("MPI_Comm_rank", ffi::MPI_Comm_rank(communicator, &mut rank))?;
            check("MPI_Comm_size", ffi::MPI_Comm_size(communicator, &mut size))?;
        }
        Ok(Self { communicator, failure: OnceCell::new(), rank: rank as usize, size: size as usize })
    }

    /// Returns whether a program that can also work as one process should start MPI. The program should not
    /// if it is a command of an interactive shell or a task farm under Slurm, where `MPI_Init` would abort or
    /// hang.
    pub fn should_start() -> bool {
        !is_alone_in_job_step()
    }

    /// Fails unless the communicator may be used now.
    fn check_usable(&self) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        check_thread()
    }

    fn check(&self, function: &str, code: c_int) -> Result<()> {
        check(function, code).map_err(|error| self.failure.get_or_init(|| error).clone())
    }

    /// Gives rank 0 every rank's `length`. The others get an empty list.
    fn gather_lengths(&self, length: u64) -> Result<Vec<u64>> {
        let mut lengths = vec![0u64; if self.rank == 0 { self.size } else { 0 }];
        // SAFETY: each rank sends one number, and rank 0 has space for all.
        let code = unsafe {
            let number = ffi::RSMPI_UINT64_T;
            let mine = (&raw const length).cast();
            ffi::MPI_Gather(mine, 1, number, lengths.as_mut_ptr().cast(), 1, number, ROOT, self.communicator)
        };
        self.check("MPI_Gather", code).map(|()| lengths)
    }

    fn broadcast_into(&self, bytes: &mut [u8]) -> Result<()> {
        for part in bytes.chunks_mut(MAX_MESSAGE) {
            // SAFETY: the part has this many bytes.
            let code = unsafe {
                ffi::MPI_Bcast(
                    part.as_mut_ptr().cast(),
                    part.len() as c_int,
                    ffi::RSMPI_UINT8_T,
                    ROOT,
                    self.communicator,
                )
            };
            self.check("MPI_Bcast", code)?;
        }
        Ok(())
    }

    fn send_to_root(&self, bytes: &[u8]) -> Result<()> {
        for part in bytes.chunks(MAX_MESSAGE) {
            // SAFETY: the part has this many bytes.
            let code = unsafe {
                ffi::MPI_Send(
                    part.as_ptr().cast(),
                    part.len() as c_int,
                    ffi::RSMPI_UINT8_T,
                    ROOT,
                    TAG,
                    self.communicator,
                )
            };
            self.check("MPI_Send", code)?;
        }
        Ok(())
    }

    fn receive(&self, rank: usize, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; length as usize];
        for part in bytes.chunks_mut(MAX_MESSAGE) {
            let count = part.len() as c_int;
            // SAFETY: the part has space for `count` bytes.
            let code = unsafe {
                let to = part.as_mut_ptr().cast();
                ffi::MPI_Recv(
                    to,
                    count,
                    ffi::RSMPI_UINT8_T,
                    rank as c_int,
                    TAG,
                    self.communicator,
                    ffi::RSMPI_STATUS_IGNORE,
                )
            };
            self.check("MPI_Recv", code)?;
        }
        Ok(bytes)
    }

    /// Sends each of the `outgoing` messages to its rank, and receives messages of the given lengths from the
    /// `incoming` ranks.
    ///
    /// # Safety
    /// If this fails, sends may still be under way, so `outgoing` must never be freed.
    unsafe fn send_and_receive(
        &self,
        outgoing: &[(usize, Vec<u8>)],
        incoming: &[(usize, usize)],
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut sends = Vec::new();
        for &(rank, ref bytes) in outgoing {
            for part in bytes.chunks(MAX_MESSAGE) {
                let count = part.len() as c_int;
                // SAFETY: the part has `count` bytes, and lasts until the wait below or else for ever.
                unsafe {
                    let mut send = ffi::RSMPI_REQUEST_NULL;
                    let from = part.as_ptr().cast();
                    let code = ffi::MPI_Isend(
                        from,
                        count,
                        ffi::RSMPI_UINT8_T,
                        rank as c_int,
                        TAG,
                        self.communicator,
                        &mut send,
                    );
                    self.check("MPI_Isend", code)?;
                    sends.push(send);
                }
            }
        }
        let receive = |&(rank, length): &(usize, usize)| Ok((rank, self.receive(rank, length as u64)?));
        let incoming = incoming.iter().map(receive).collect::<Result<_>>()?;
        for mut send in sends {
            // SAFETY: the request is live.
            self.check("MPI_Wait", unsafe { ffi::MPI_Wait(&mut send, ffi::RSMPI_STATUS_IGNORE) })?;
        }
        Ok(incoming)
    }
}

/// Returns `bytes`, at a real address if it is empty. An empty slice may have address 1, which Open MPI takes
/// for `MPI_IN_PLACE`.
fn with_an_address(bytes: &[u8]) -> &[u8] {
    static SOMEWHERE: [u8; 1] = [0];
    if bytes.is_empty() { &SOMEWHERE[..0] } else { bytes }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // Freeing is collective, so after a failure the communicator is left to `MPI_Finalize`.
        if self.check_usable().is_ok() {
            // SAFETY: this is the last use of the communicator.
            unsafe { ffi::MPI_Comm_free(&mut self.communicator) };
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
        self.check_usable()?;
        // A message that could overflow the gather's 32-bit offsets is sent by itself.
        let is_short = |length: u64| length <= (MAX_MESSAGE / self.size) as u64;
        let (short, long) = if is_short(mine.len() as u64) { (mine, &[][..]) } else { (&[][..], mine) };
        let lengths = self.gather_lengths(mine.len() as u64)?;
        let counts: Vec<c_int> = lengths.iter().map(|&n| if is_short(n) { n as c_int } else { 0 }).collect();
        let starts: Vec<c_int> =
            counts.iter().scan(0, |sum, n| Some(std::mem::replace(sum, *sum + n))).collect();
        let mut joined = vec![0u8; counts.iter().sum::<c_int>().max(1) as usize];
        // SAFETY: on rank 0, `joined` has space for each count at its start. On other ranks, MPI ignores the
        // arguments for receiving.
        let code = unsafe {
            ffi::MPI_Gatherv(
                with_an_address(short).as_ptr().cast(),
                short.len() as c_int,
                ffi::RSMPI_UINT8_T,
                joined.as_mut_ptr().cast(),
                counts.as_ptr(),
                starts.as_ptr(),
                ffi::RSMPI_UINT8_T,
                ROOT,
                self.communicator,
            )
        };
        self.check("MPI_Gatherv", code)?;
        if self.rank != 0 {
            return self.send_to_root(long).map(|()| Vec::new());
        }
        let message = |(rank, &length): (usize, &u64)| match rank {
            0 => Ok(mine.to_vec()),
            _ if is_short(length) => Ok(joined[starts[rank] as usize..][..length as usize].to_vec()),
            _ => self.receive(rank, length),
        };
        lengths.iter().enumerate().map(message).collect()
    }

    fn broadcast(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.check_usable()?;
        let length = bytes.len();
        bytes.resize(length.max(BROADCAST_HEAD), 0);
        let mut first = [&bytes[..BROADCAST_HEAD], &length.to_le_bytes()].concat();
        self.broadcast_into(&mut first)?;
        let (head, length) = first.split_at(BROADCAST_HEAD);
        bytes[..BROADCAST_HEAD].copy_from_slice(head);
        bytes.resize(bytemuck::pod_read_unaligned(length), 0);
        self.broadcast_into(bytes.get_mut(BROADCAST_HEAD..).unwrap_or_default())?;
        Ok(bytes)
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        self.check_usable()?;
        let mut through = 0u64;
        // SAFETY: both buffers hold one number.
        let code = unsafe {
            let sum = (&raw mut through).cast();
            ffi::MPI_Scan(
                (&raw const mine).cast(),
                sum,
                1,
                ffi::RSMPI_UINT64_T,
                ffi::RSMPI_SUM,
                self.communicator,
            )
        };
        self.check("MPI_Scan", code).map(|()| through - mine)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.check_usable()?;
        if outgoing.len() != self.size {
            return Err(Error::invalid("an exchange needs one message for each rank"));
        }
        let sending: Vec<u64> = outgoing.iter().map(|bytes| bytes.len() as u64).collect();
        let mut receiving = vec![0u64; self.size];
        // SAFETY: both lists have one number for each rank.
        let code = unsafe {
            let number = ffi::RSMPI_UINT64_T;
            let to = receiving.as_mut_ptr().cast();
            ffi::MPI_Alltoall(sending.as_ptr().cast(), 1, number, to, 1, number, self.communicator)
        };
        self.check("MPI_Alltoall", code)?;
        let incoming = Vec::from_iter(receiving.into_iter().map(|length| length as usize).enumerate());
        let received =
            self.exchange_with_neighbours(outgoing.into_iter().enumerate().collect(), &incoming)?;
        Ok(received.into_iter().map(|(_, bytes)| bytes).collect())
    }

    fn scatter(&self, mut parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        const SLOT: usize = BROADCAST_HEAD + size_of::<usize>();
        self.check_usable()?;
        if parts.len() != if self.rank == 0 { self.size } else { 0 } {
            return Err(Error::invalid("a scatter needs one message for each rank, from rank 0 alone"));
        }
        let own = parts.first_mut().map(std::mem::take);
        let mut slots = vec![[0u8; SLOT]; parts.len().max(1)];
        let mut tails = Vec::new();
        for (rank, (slot, mut part)) in slots.iter_mut().zip(parts).enumerate() {
            slot[BROADCAST_HEAD..].copy_from_slice(&part.len().to_le_bytes());
            if part.len() > BROADCAST_HEAD {
                tails.push((rank, part.split_off(BROADCAST_HEAD)));
            }
            slot[..part.len()].copy_from_slice(&part);
        }
        let mut slot = [0u8; SLOT];
        // SAFETY: rank 0 has a slot for each rank, and each rank has space for one.
        let code = unsafe {
            let (from, to) = (slots.as_ptr().cast(), slot.as_mut_ptr().cast());
            let (count, byte) = (SLOT as c_int, ffi::RSMPI_UINT8_T);
            ffi::MPI_Scatter(from, count, byte, to, count, byte, ROOT, self.communicator)
        };
        self.check("MPI_Scatter", code)?;
        if let Some(own) = own {
            return self.exchange_with_neighbours(tails, &[]).map(|_| own);
        }
        let length: usize = bytemuck::pod_read_unaligned(&slot[BROADCAST_HEAD..]);
        let tail = self.receive(0, length.saturating_sub(BROADCAST_HEAD) as u64)?;
        Ok([&slot[..length.min(BROADCAST_HEAD)], &tail].concat())
    }

    fn exchange_with_neighbours(
        &self,
        outgoing: Vec<(usize, Vec<u8>)>,
        incoming: &[(usize, usize)],
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        self.check_usable()?;
        // SAFETY: `outgoing` is leaked after a failure.
        let incoming = unsafe { self.send_and_receive(&outgoing, incoming) };
        if incoming.is_err() {
            std::mem::forget(outgoing);
        }
        incoming
    }

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        self.check_usable()?;
        let count = c_int::try_from(values.len()).map_err(Error::internal)?;
        let mine = values.to_vec();
        // SAFETY: both buffers hold `count` numbers.
        let code = unsafe {
            let (from, to) = (mine.as_ptr().cast(), values.as_mut_ptr().cast());
            ffi::MPI_Allreduce(from, to, count, ffi::RSMPI_INT64_T, ffi::RSMPI_MIN, self.communicator)
        };
        self.check("MPI_Allreduce", code)
    }

    fn split(&self, color: u16) -> Result<Option<Box<dyn Group>>> {
        self.check_usable()?;
        let mut part = self.communicator;
        // SAFETY: the communicator is live, and the call writes one handle. Equal keys keep the ranks' order.
        let code = unsafe { ffi::MPI_Comm_split(self.communicator, color.into(), 0, &mut part) };
        self.check("MPI_Comm_split", code)?;
        Ok(Some(Box::new(Self::owning(part)?)))
    }

    fn open_collective(&self, path: &Path) -> Result<Box<dyn CollectiveFile>> {
        self.check_usable()?;
        Ok(Box::new(MpiFile::open(self.communicator, path)?))
    }
}
