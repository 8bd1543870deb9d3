//! Tells how a dataset's file is reached, and how a transfer asks to be made.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use gpuwrite_core::{Error, Result};

use super::library::{DEFAULT, Hid, Library};
use crate::shim::Site;

#[derive(Clone, Copy)]
pub enum Driver {
    /// Any driver that serves one process.
    Serial,
    /// MPI-IO, with HDF5's own `MPI_File` and the `MPI_Comm` that it was opened on.
    MpiIo { file: *const c_void, comm: isize },
}

impl Library {
    /// Fails unless HDF5 itself keeps `object`, and no other VOL connector.
    pub fn check_native(&self, object: Hid) -> Result<()> {
        type GetName = unsafe extern "C" fn(Hid, *mut c_char, usize) -> isize;
        let mut name = [0u8; 8];
        // SAFETY: the function has this type, and writes no more than the size given.
        let length = unsafe {
            let Some(get) = self.symbols.own::<GetName>(c"H5VLget_connector_name") else { return Ok(()) };
            self.checked(get(object, name.as_mut_ptr().cast(), name.len()))?
        };
        match length == 6 && name.starts_with(b"native") {
            true => Ok(()),
            false => Err(Error::invalid("its file is kept by a VOL connector")),
        }
    }

    /// Returns the driver of an object's file, and whether the file may be written. This does not communicate.
    pub fn driver_of(&self, site: &Site, object: Hid) -> Result<(Driver, bool)> {
        const READ_WRITE: u32 = 1;
        const HAS_MPI: u64 = 0x100;
        let functions = &self.functions;
        // SAFETY: each pointer is to a live variable. A driver's handle points into the driver's own struct, at a
        // descriptor or a pointer, and the word that is read there is only compared.
        unsafe {
            let file = self.owned((functions.H5Iget_file_id)(object))?;
            let mut intent = 0;
            self.checked((functions.H5Fget_intent)(file.id, &mut intent))?;
            let is_writable = intent & READ_WRITE != 0;
            if self.symbols.own::<*const c_void>(c"H5Pset_fapl_mpio").is_none() {
                return Ok((Driver::Serial, is_writable));
            }
            let mut handle = null();
            if (functions.H5Fget_vfd_handle)(file.id, DEFAULT, &mut handle) >= 0
                && !handle.is_null()
                && let Some(comm) = site.communicator_of(handle.read_unaligned())
            {
                return Ok((Driver::MpiIo { file: handle.read_unaligned(), comm }, is_writable));
            }
            // The list of a parallel file would copy its communicator, so this comes last.
            let access = self.owned((functions.H5Fget_access_plist)(file.id))?;
            let mut features = 0;
            self.checked((functions.H5FDdriver_query)((functions.H5Pget_driver)(access.id), &mut features))?;
            match features & HAS_MPI {
                0 => Ok((Driver::Serial, is_writable)),
                _ => Err(Error::invalid(
                    "its file has another parallel driver than MPI-IO, or libgpuwrite_hdf5.so is linked after MPI",
                )),
            }
        }
    }

    /// Returns whether transfer properties ask for collective I/O.
    pub fn is_collective(&self, transfer: Hid) -> bool {
        const COLLECTIVE: c_int = 1;
        let mut mode = 0;
        // SAFETY: the function has this type, and writes one integer.
        unsafe {
            let get = self.symbols.own::<unsafe extern "C" fn(Hid, *mut c_int) -> c_int>(c"H5Pget_dxpl_mpio");
            transfer != DEFAULT && get.is_some_and(|get| get(transfer, &mut mode) >= 0) && mode == COLLECTIVE
        }
    }

    /// Fails if transfer properties are not valid, or have the values changed on their way.
    pub fn check_unchanging(&self, transfer: Hid, converts: bool) -> Result<()> {
        let (mut callback, mut state) = (null(), null());
        let class = self.predefined(c"H5P_CLS_DATASET_XFER_ID_g");
        // SAFETY: the first two calls write nothing, and the third writes two pointers.
        unsafe {
            if transfer != DEFAULT && (self.functions.H5Pisa_class)(transfer, class) <= 0 {
                return Err(Error::invalid("its transfer properties are not valid"));
            }
            if transfer != DEFAULT && (self.functions.H5Pget_data_transform)(transfer, null_mut(), 0) > 0 {
                return Err(Error::invalid("it has a data transform"));
            }
            if transfer != DEFAULT && converts {
                self.checked((self.functions.H5Pget_type_conv_cb)(transfer, &mut callback, &mut state))?;
            }
        }
        if callback.is_null() { Ok(()) } else { Err(Error::invalid("it has a callback for conversions")) }
    }
}
