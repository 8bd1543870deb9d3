//! The program's libraries, as one call finds them, and the arguments of a transfer.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Mutex;

use gpuwrite_core::Result;
use gpuwrite_core::cuda::DeviceMemory;
use gpuwrite_core::system::lock;

use crate::hdf5::{Hid, Library};
use crate::mpi::Mpi;
use crate::shim::Site;
use crate::symbols::Symbols;

/// An HDF5 library, with its MPI if it is parallel.
pub struct Libraries {
    pub hdf5: Library,
    pub mpi: Option<Mpi>,
}

/// One of the program's calls of HDF5.
#[derive(Clone, Copy)]
pub struct Call {
    pub site: &'static Site,
    pub hdf5: &'static Library,
    pub mpi: Option<&'static Mpi>,
}

impl Call {
    /// Returns None if the caller's HDF5 is too old.
    pub fn at(site: &'static Site) -> Option<Self> {
        type Known = (Symbols, Option<&'static Libraries>);
        static ALL: Mutex<Vec<Known>> = Mutex::new(Vec::new());
        thread_local!(static LAST: Cell<Option<Known>> = const { Cell::new(None) });

        // SAFETY: the shim has opened the library, and never closes it.
        let symbols = unsafe { Symbols::new(site.library) };
        let (_, libraries) = LAST.get().filter(|last| last.0 == symbols).unwrap_or_else(|| {
            let mut all = lock(&ALL);
            let known = all.iter().copied().find(|known| known.0 == symbols).unwrap_or_else(|| {
                let libraries = Library::new(symbols).map(|hdf5| Libraries { hdf5, mpi: Mpi::of(symbols) });
                all.push((symbols, libraries.map(|libraries| &*Box::leak(Box::new(libraries)))));
                all[all.len() - 1]
            });
            LAST.set(Some(known));
            known
        });
        libraries.map(|Libraries { hdf5, mpi }| Self { site, hdf5, mpi: mpi.as_ref() })
    }

    /// Returns what CUDA knows of a buffer, once the work that the call must follow has ended.
    pub fn ready(&self, buffer: *const c_void) -> Result<Option<DeviceMemory>> {
        let Some(memory) = DeviceMemory::at(buffer as u64) else { return Ok(None) };
        // SAFETY: gpuwrite_hdf5.h has the program keep its stream alive.
        unsafe { memory.wait(self.site.stream()) }?;
        Ok(Some(memory))
    }
}

/// One dataset's arguments in `H5Dwrite` or `H5Dread`. The program vouches that `buffer` holds the memory's
/// selection during the call, and that nothing else uses it.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub dataset: Hid,
    pub datatype: Hid,
    pub memory: Hid,
    pub file: Hid,
    pub buffer: *mut c_void,
}
