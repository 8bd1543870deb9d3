//! Creating, opening and closing files.

use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::call::{Handle, Result, c_string, run, sized_output};
use crate::driver::{Driver, opening};
use crate::ffi::{self, DEFAULT, hid_t};
use crate::object::Object;
use crate::properties::Properties;

/// An open file, which also stands for its root group.
pub struct File(Object);

/// The ways to open a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// The file is read, even if it is shorter than its superblock says.
    Read,
    /// The file is read while it may be written. HDF5 follows addresses beyond the end that the file had when
    /// opened, and reads again any metadata that it finds half written.
    SwmrRead,
    /// The file is changed, in the format of HDF5 1.10.
    Write,
}

impl Deref for File {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

fn default_access() -> Result<Handle> {
    // SAFETY: the call takes no pointers, and the global is read under the lock.
    Handle::new(|| unsafe { ffi::H5Pcreate(ffi::H5P_CLS_FILE_ACCESS_ID_g) })
}

impl File {
    /// Owns the file that a raw `call` opens or creates on `driver`. `call` is given the access properties.
    fn on_driver(driver: impl Driver, access: Access, call: impl FnOnce(hid_t) -> hid_t) -> Result<Self> {
        let list = default_access()?;
        let id = list.id();
        opening(driver, |vfd| {
            // SAFETY: each call is made under the lock. The VFD takes no information, and `skip_eof_check` is
            // a property of one `bool`, which HDF5 copies.
            unsafe {
                run(|| ffi::H5Pset_driver(id, vfd, std::ptr::null()))?;
                // Few chunks pass through HDF5, so a cache for each dataset would only take memory.
                run(|| ffi::H5Pset_cache(id, 0, 0, 0, 1.0))?;
                if access == Access::Write {
                    run(|| ffi::H5Pset_libver_bounds(id, ffi::H5F_LIBVER_V110, ffi::H5F_LIBVER_V110))?;
                } else {
                    run(|| ffi::H5Pset_metadata_read_attempts(id, 10))?;
                    run(|| ffi::H5Pset(id, c"skip_eof_check".as_ptr(), std::ptr::from_ref(&true).cast()))?;
                }
            }
            Ok(Self(Object { handle: Handle::new(|| call(id))?, has_driver: true }))
        })
    }

    /// Creates a file in the format of HDF5 1.10 on `driver`, which must be empty.
    pub fn create(driver: impl Driver, properties: &Properties) -> Result<Self> {
        // SAFETY: the name is a C string.
        Self::on_driver(driver, Access::Write, |list| unsafe {
            ffi::H5Fcreate(c"output".as_ptr(), ffi::H5F_ACC_TRUNC, properties.id(), list)
        })
    }

    /// Opens the file on `driver`. HDF5 uses `path` only to find the other files that this file names.
    pub fn open(driver: impl Driver, path: &Path, access: Access) -> Result<Self> {
        let path = c_string(path.as_os_str().as_bytes())?;
        let flags = match access {
            Access::Read => ffi::H5F_ACC_RDONLY,
            Access::SwmrRead => ffi::H5F_ACC_SWMR_READ,
            Access::Write => ffi::H5F_ACC_RDWR,
        };
        // SAFETY: the path is a C string.
        Self::on_driver(driver, access, |list| unsafe { ffi::H5Fopen(path.as_ptr(), flags, list) })
    }

    /// Creates a file that exists only in memory. [`Self::image`] returns its bytes.
    pub fn in_memory() -> Result<Self> {
        // HDF5 treats files in memory that have the same name as one file. It also tries to open the name,
        // which the final slash prevents.
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let name = c_string(format!("in memory {}/", CREATED.fetch_add(1, Ordering::Relaxed)))?;
        let list = default_access()?;
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Pset_fapl_core(list.id(), 1 << 16, false) })?;
        // SAFETY: the name is a C string.
        let handle =
            Handle::new(|| unsafe { ffi::H5Fcreate(name.as_ptr(), ffi::H5F_ACC_TRUNC, DEFAULT, list.id()) })?;
        Ok(Self(Object { handle, has_driver: false }))
    }

    /// Flushes the file, and returns all its bytes.
    pub fn image(&self) -> Result<Vec<u8>> {
        self.flush()?;
        // SAFETY: `sized_output` passes a buffer and its size.
        sized_output(|to, size| unsafe { ffi::H5Fget_file_image(self.id(), to.cast(), size) })
    }

    /// Returns a second owner of this opening of the file.
    pub fn share(&self) -> Result<Self> {
        Ok(Self(Object { handle: self.handle.share()?, has_driver: self.has_driver }))
    }

    /// Returns the properties with which the file was created.
    pub fn properties(&self) -> Result<Properties> {
        // SAFETY: the call takes no pointers.
        Handle::new(|| unsafe { ffi::H5Fget_create_plist(self.id()) }).map(Properties)
    }

    /// Returns the length that the file should have, according to its superblock.
    pub fn recorded_length(&self) -> Result<u64> {
        let mut end = 0;
        // SAFETY: the pointer is to a live number.
        run(|| unsafe { ffi::H5Fget_eoa(self.id(), &mut end) }).map(|()| end)
    }

    /// Returns the size of the metadata that belongs to no object, such as the user block and the superblock.
    pub fn shared_metadata_bytes(&self) -> Result<u64> {
        let mut info = ffi::H5F_info2_t::default();
        // SAFETY: `info` is live.
        run(|| unsafe { ffi::H5Fget_info2(self.id(), &mut info) })?;
        let sizes = [
            info.super_.super_size,
            info.super_.super_ext_size,
            info.free.meta_size,
            info.sohm.hdr_size,
            info.sohm.msgs_info.index_size,
            info.sohm.msgs_info.heap_size,
        ];
        Ok(sizes.into_iter().fold(self.properties()?.user_block()?, u64::saturating_add))
    }

    /// Has HDF5 pass all its changes to the driver.
    pub fn flush(&self) -> Result<()> {
        // SAFETY: the call takes no pointers.
        run(|| unsafe { ffi::H5Fflush(self.id(), ffi::H5F_SCOPE_LOCAL) })
    }

    /// Works like dropping the file, but reports a failure. An open object keeps the file open.
    pub fn close(self) -> Result<()> {
        self.0.handle.close()
    }
}
