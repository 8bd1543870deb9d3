//! The virtual file driver (VFD) beneath the HDF5 library, and its backing store.

pub(crate) mod backing_store;
pub(crate) mod driver;

pub(crate) use self::backing_store::BackingStore;
pub(crate) use self::driver::ffi as driver_ffi;
