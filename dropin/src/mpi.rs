//! The program's own MPI, whether it has Open MPI's binary interface or MPICH's. Handles are integers in one and
//! pointers in the other, and either fits a register.
//!
//! gpuwrite uses the communicator with which HDF5 has opened the file, and only for collectives, so its messages
//! cannot meet any others.

use std::ffi::{CStr, c_int, c_void};

use gpuwrite_core::{Error, ErrorKind, Group, Result};

use crate::symbols::{Symbols, functions};

type Handle = isize;
/// Space for the `MPI_Status` of any MPI.
type Status = [u64; 8];
type WriteAt = unsafe extern "C" fn(*const c_void, i64, *const u8, c_int, Handle, *mut Status) -> c_int;

functions!(Functions {
    PMPI_Allreduce(*const i64, *mut i64, c_int, Handle, Handle, Handle) -> c_int;
    PMPI_Alltoall(*const c_int, c_int, Handle, *mut c_int, c_int, Handle, Handle) -> c_int;
    PMPI_Alltoallv(*const u8, *const c_int, *const c_int, Handle, *mut u8, *const c_int, *const c_int, Handle, Handle) -> c_int;
    PMPI_Bcast(*mut u8, c_int, Handle, c_int, Handle) -> c_int;
    PMPI_Comm_rank(Handle, *mut c_int) -> c_int;
    PMPI_Comm_size(Handle, *mut c_int) -> c_int;
    PMPI_Gather(*const c_int, c_int, Handle, *mut c_int, c_int, Handle, c_int, Handle) -> c_int;
    PMPI_Gatherv(*const u8, c_int, Handle, *mut u8, *const c_int, *const c_int, Handle, c_int, Handle) -> c_int;
    PMPI_Get_count(*const Status, Handle, *mut c_int) -> c_int;
    PMPI_Error_string(c_int, *mut u8, *mut c_int) -> c_int;
});

const INT_BYTES: c_int = size_of::<c_int>() as c_int;

pub struct Mpi {
    functions: Functions,
    /// The write that HDF5 itself would call, so that a profiler sees it.
    write_at: WriteAt,
    byte: Handle,
    int64: Handle,
    least: Handle,
}

impl Mpi {
    /// Returns the MPI that a parallel HDF5 needs, if its interface is a known one.
    pub fn of(symbols: Symbols) -> Option<Self> {
        // SAFETY: the functions have these types, and only the addresses of the variables are used.
        unsafe {
            let in_open_mpi =
                |name: &CStr| symbols.bound::<*const c_void>(name).map(|address| address as Handle);
            let (mut major, mut minor) = (-1, -1);
            if let Some(get) =
                symbols.own::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>(c"PMPI_Abi_get_version")
            {
                get(&mut major, &mut minor);
            }
            let [byte, int64, least] =
                match [c"ompi_mpi_byte", c"ompi_mpi_int64_t", c"ompi_mpi_op_min"].map(in_open_mpi) {
                    [Some(byte), Some(int64), Some(least)] => [byte, int64, least],
                    // The standard interface of MPI 5 has other constants than MPICH's.
                    _ if major > 0 && symbols.own::<*const c_void>(c"MPI_F_STATUS_IGNORE").is_none() => {
                        return None;
                    }
                    _ => [0x4c00_010d, 0x4c00_083a, 0x5800_0002],
                };
            let write_at = symbols.bound(c"MPI_File_write_at")?;
            Some(Self { functions: Functions::find(symbols)?, write_at, byte, int64, least })
        }
    }

    fn check(&self, kind: ErrorKind, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0u8; 1024], 0);
        // SAFETY: the buffer is longer than any MPI's longest text.
        unsafe { (self.functions.PMPI_Error_string)(code, text.as_mut_ptr(), &mut length) };
        Err(Error::new(
            kind,
            format!("MPI has failed: {}", String::from_utf8_lossy(&text[..length as usize])),
        ))
    }
}

/// The ranks that have a file open.
#[derive(Clone, Copy)]
pub struct Ranks {
    mpi: &'static Mpi,
    comm: Handle,
    /// The address of the `MPI_File`.
    file: usize,
    rank: usize,
    size: usize,
}

fn count(bytes: usize) -> Result<c_int> {
    c_int::try_from(bytes).map_err(|_| Error::internal("a message has over 2 GiB"))
}

/// Returns where each of some parts starts if they are joined, and a buffer for them all. The buffer is never
/// empty, since Open MPI takes the address of an empty vector for `MPI_IN_PLACE`.
fn joined(counts: &[c_int]) -> Result<(Vec<c_int>, Vec<u8>)> {
    let total = count(counts.iter().map(|&count| count as usize).sum())?;
    let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
    Ok((starts, vec![0; total.max(1) as usize]))
}

fn parted(bytes: &[u8], starts: &[c_int], counts: &[c_int]) -> Vec<Vec<u8>> {
    starts
        .iter()
        .zip(counts)
        .map(|(&start, &count)| bytes[start as usize..][..count as usize].to_vec())
        .collect()
}

impl Ranks {
    /// # Safety
    /// `file` must have been opened on `comm` with this MPI, and both must outlive the result and its copies.
    pub unsafe fn new(mpi: &'static Mpi, file: *const c_void, comm: Handle) -> Result<Self> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the communicator is live, and each call writes one integer.
        unsafe {
            mpi.check(ErrorKind::Communication, (mpi.functions.PMPI_Comm_rank)(comm, &mut rank))?;
            mpi.check(ErrorKind::Communication, (mpi.functions.PMPI_Comm_size)(comm, &mut size))?;
        }
        Ok(Self { mpi, comm, file: file as usize, rank: rank as usize, size: size as usize })
    }

    fn check(&self, code: c_int) -> Result<()> {
        self.mpi.check(ErrorKind::Communication, code)
    }

    /// Writes to the file through HDF5's own handle, so with the program's hints and HDF5's consistency.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (mpi, wanted) = (self.mpi, count(bytes.len())?);
        let (mut status, mut written) = (Status::default(), 0);
        // SAFETY: the file is open, the buffer has that many bytes, and the status is large enough.
        unsafe {
            let code = (mpi.write_at)(
                self.file as *const c_void,
                offset as i64,
                bytes.as_ptr(),
                wanted,
                mpi.byte,
                &mut status,
            );
            mpi.check(ErrorKind::Io, code)?;
            mpi.check(ErrorKind::Io, (mpi.functions.PMPI_Get_count)(&status, mpi.byte, &mut written))?;
        }
        match written == wanted {
            true => Ok(()),
            false => Err(Error::io(
                "write the file",
                format!("MPI has written {written} of {wanted} bytes; the disk may be full"),
            )),
        }
    }

    fn broadcast_into(&self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the buffer has that many bytes.
        self.check(unsafe {
            (self.mpi.functions.PMPI_Bcast)(
                bytes.as_mut_ptr(),
                count(bytes.len())?,
                self.mpi.byte,
                0,
                self.comm,
            )
        })
    }
}

impl Group for Ranks {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (Mpi { functions, byte, .. }, own) = (self.mpi, count(mine.len())?);
        let mut counts = vec![0; if self.rank == 0 { self.size } else { 0 }];
        let from = if mine.is_empty() { &[0] } else { mine };
        // SAFETY: rank 0 has space for a count from each rank, and then for that many bytes. On the other ranks MPI
        // ignores the arguments for receiving.
        unsafe {
            self.check((functions.PMPI_Gather)(
                &own,
                INT_BYTES,
                *byte,
                counts.as_mut_ptr(),
                INT_BYTES,
                *byte,
                0,
                self.comm,
            ))?;
            let (starts, mut all) = joined(&counts)?;
            let (to, counts_at, starts_at) = (all.as_mut_ptr(), counts.as_ptr(), starts.as_ptr());
            self.check((functions.PMPI_Gatherv)(
                from.as_ptr(),
                own,
                *byte,
                to,
                counts_at,
                starts_at,
                *byte,
                0,
                self.comm,
            ))?;
            Ok(parted(&all, &starts, &counts))
        }
    }

    fn broadcast(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let mut length = bytes.len().to_ne_bytes();
        self.broadcast_into(&mut length)?;
        bytes.resize(usize::from_ne_bytes(length), 0);
        bytes.chunks_mut(1 << 30).try_for_each(|part| self.broadcast_into(part))?;
        Ok(bytes)
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        let all = self.broadcast(self.gather(&mine.to_ne_bytes())?.concat())?;
        Ok(all.as_chunks().0[..self.rank].iter().copied().map(u64::from_ne_bytes).sum())
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let Mpi { functions, byte, .. } = self.mpi;
        assert_eq!(outgoing.len(), self.size);
        let sent: Vec<c_int> = outgoing.iter().map(|bytes| count(bytes.len())).collect::<Result<_>>()?;
        let (sent_starts, mut from) = joined(&sent)?;
        for (bytes, &start) in outgoing.into_iter().zip(&sent_starts) {
            from[start as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        let mut counts = vec![0; self.size];
        // SAFETY: each list has an entry for every rank, and each buffer has space for its counts at their starts.
        unsafe {
            self.check((functions.PMPI_Alltoall)(
                sent.as_ptr(),
                INT_BYTES,
                *byte,
                counts.as_mut_ptr(),
                INT_BYTES,
                *byte,
                self.comm,
            ))?;
            let (starts, mut to) = joined(&counts)?;
            self.check((functions.PMPI_Alltoallv)(
                from.as_ptr(),
                sent.as_ptr(),
                sent_starts.as_ptr(),
                *byte,
                to.as_mut_ptr(),
                counts.as_ptr(),
                starts.as_ptr(),
                *byte,
                self.comm,
            ))?;
            Ok(parted(&to, &starts, &counts))
        }
    }

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        let (Mpi { functions, int64, least, .. }, mine) = (self.mpi, values.to_vec());
        // SAFETY: both buffers have that many numbers.
        self.check(unsafe {
            (functions.PMPI_Allreduce)(
                mine.as_ptr(),
                values.as_mut_ptr(),
                count(mine.len())?,
                *int64,
                *least,
                self.comm,
            )
        })
    }
}
