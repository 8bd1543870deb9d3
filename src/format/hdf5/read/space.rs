//! The bytes of a file that HDF5's own structures take.

use hdf5_sys::{h5f, h5o, h5p};

use super::object::{Hdf5Result, Object, h5};

/// HDF5's `H5O_native_info_t`, whose fields hdf5-sys keeps private.
#[repr(C)]
#[derive(Default)]
struct NativeInfo {
    header: h5o::H5O_hdr_info_t,
    /// The index and the heap of a group's links or a dataset's chunks, and those of the attributes.
    structures: [hdf5_sys::h5::H5_ih_info_t; 2],
}

const _: () = assert!(size_of::<NativeInfo>() == size_of::<h5o::H5O_native_info_t>());

impl Object {
    /// Returns the size of this object's header, indexes and heaps, apart from the global heap.
    pub fn metadata_bytes(&self) -> Hdf5Result<u64> {
        let mut info = NativeInfo::default();
        h5!(h5o::H5Oget_native_info(self.0, (&raw mut info).cast(), h5o::H5O_NATIVE_INFO_ALL))?;
        let structures = info.structures.iter().flat_map(|sizes| [sizes.index_size, sizes.heap_size]);
        Ok(structures.fold(info.header.space.total, u64::saturating_add))
    }

    /// Returns the size of the metadata that belongs to no object of this file, such as the user block and
    /// the superblock.
    pub fn file_metadata_bytes(&self) -> Hdf5Result<u64> {
        let mut info = h5f::H5F_info2_t::default();
        h5!(h5f::H5Fget_info2(self.0, &mut info))?;
        let properties = Self(h5!(h5f::H5Fget_create_plist(self.0))?);
        let mut user_block = 0;
        h5!(h5p::H5Pget_userblock(properties.0, &mut user_block))?;
        let sizes = [
            info.super_.super_size,
            info.super_.super_ext_size,
            info.free.meta_size,
            info.sohm.hdr_size,
            info.sohm.msgs_info.index_size,
            info.sohm.msgs_info.heap_size,
        ];
        Ok(sizes.into_iter().fold(user_block, u64::saturating_add))
    }
}
