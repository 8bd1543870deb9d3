//! The VFD for writing, which passes every allocation, read and write of HDF5 to a [`BackingStore`].

use std::ffi::CStr;
use std::sync::Arc;

use h5::BlockKind;

use super::BackingStore;

/// The VFD for writing. It never fails, since the backing store records its own failures.
#[derive(Clone)]
pub(crate) struct WritingDriver(pub Arc<BackingStore>);

impl h5::Driver for WritingDriver {
    const NAME: &CStr = c"gpuwrite";
    const NUMBER: i32 = 487;

    fn end_of_addresses(&self) -> u64 {
        self.0.end_for_hdf5()
    }

    fn set_end_of_addresses(&mut self, address: u64) {
        self.0.space.set_end(address);
    }

    fn length(&self) -> h5::Result<u64> {
        Ok(self.0.length())
    }

    fn read(&mut self, kind: BlockKind, address: u64, buffer: &mut [u8]) -> h5::Result<()> {
        self.0.read(kind == BlockKind::RawData, address, buffer);
        Ok(())
    }

    fn allocate(&mut self, kind: BlockKind, size: u64) -> h5::Result<u64> {
        Ok(self.0.allocate(kind == BlockKind::RawData, size))
    }

    fn write(&mut self, kind: BlockKind, address: u64, bytes: &[u8]) -> h5::Result<()> {
        self.0.write(kind == BlockKind::RawData, address, bytes);
        Ok(())
    }
}
