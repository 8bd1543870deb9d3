//! Collective MPI-IO, which rsmpi does not wrap.

use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mpi::ffi;

use super::{check_thread, failure, with_an_address};
use crate::comm::CollectiveFile;
use crate::error::{Error, Result};

/// A file that is open for MPI-IO. Closing is collective, so dropping an `MpiFile` leaves the file to
/// `MPI_Finalize`.
pub(super) struct MpiFile(ffi::MPI_File);

// SAFETY: as for `Mpi`: `check_thread` comes before every use of the handle.
unsafe impl Send for MpiFile {}

fn check(action: &str, code: c_int) -> Result<()> {
    failure(code).map_or(Ok(()), |cause| Err(Error::io(action, cause)))
}

impl MpiFile {
    pub fn open(communicator: ffi::MPI_Comm, path: &Path) -> Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes()).map_err(Error::internal)?;
        let mut file = MaybeUninit::uninit();
        // Collective buffering may do a read-modify-write across the gaps between ranks, so it needs to read
        // too.
        let mode = ffi::MPI_MODE_RDWR as c_int;
        // SAFETY: the communicator is live, the name ends in NUL, and success sets `file`.
        unsafe {
            let code = ffi::MPI_File_open(
                communicator,
                name.as_ptr(),
                mode,
                ffi::RSMPI_INFO_NULL,
                file.as_mut_ptr(),
            );
            check("open the file with MPI-IO", code)?;
            Ok(Self(file.assume_init()))
        }
    }
}

impl CollectiveFile for MpiFile {
    fn write_at(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        check_thread()?;
        let count = c_int::try_from(bytes.len()).map_err(Error::internal)?;
        let mut status = MaybeUninit::zeroed();
        let mut written = 0;
        // SAFETY: the file is open, `bytes` holds `count` bytes, and a successful write sets `status`.
        unsafe {
            let (data, byte) = (with_an_address(bytes).as_ptr().cast(), ffi::RSMPI_UINT8_T);
            let code = ffi::MPI_File_write_at_all(
                self.0,
                address as ffi::MPI_Offset,
                data,
                count,
                byte,
                status.as_mut_ptr(),
            );
            check("write with MPI-IO", code)?;
            check("write with MPI-IO", ffi::MPI_Get_count(status.as_ptr(), byte, &mut written))?;
        }
        if written < count {
            return Err(Error::io(
                "write with MPI-IO",
                format!("only {written} of {count} bytes were written"),
            ));
        }
        Ok(())
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        check_thread()?;
        // SAFETY: the file is open, and this consumes its only handle.
        check("close the file with MPI-IO", unsafe { ffi::MPI_File_close(&mut self.0) })
    }
}
