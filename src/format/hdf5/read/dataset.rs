//! The description of an HDF5 dataset, and the reads that only HDF5 itself can make.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5T_class_t;
use hdf5_sys::{h5d, h5p, h5s};

use super::datatype::Numbers;
use super::driver;
use super::object::{Hdf5Result, MAX_RANK, Object, ask, h5, text};
use crate::codec::Plugin;
use crate::codec::decode::{Filter, FilterPipeline};
use crate::format::hdf5::objects::rounding;
use crate::format::reading::description::codec_of;
use crate::format::reading::{Description, Layout};
use crate::layout::{Run, Selection};

/// The filters that the bundled HDF5 has and gpuwrite's decoders lack: N-bit and scale-offset.
const BUILT_IN: [i32; 2] = [5, 6];

/// Identifies a filter from its number in HDF5's registry, its first parameter, and the name that the file
/// gives it.
fn filter(number: i32, parameter: u32, name: &str) -> Filter {
    let name = match (number, Plugin::with_number(number)) {
        (_, Some(Plugin::Zstd)) => return Filter::Zstd,
        (_, Some(Plugin::Lz4)) => return Filter::Lz4,
        (1, _) => return Filter::Deflate,
        (2, _) => return Filter::Shuffle(parameter),
        (3, _) => return Filter::Fletcher32,
        (32001, _) => return Filter::Blosc,
        (4, _) => "szip",
        (307, _) => "bzip2",
        (32008, _) => "bitshuffle",
        (32013, _) => "zfp",
        _ if name.is_empty() || name.starts_with("Unknown") => "filter",
        _ => name.split(';').next().unwrap_or(name),
    };
    Filter::Lacking(format!("{name} ({number})"))
}

impl Object {
    /// Returns this dataset's shape and maximum shape, or None if its dataspace is null. `u64::MAX` is
    /// unlimited.
    pub(super) fn extent(&self) -> Hdf5Result<Option<(Vec<u64>, Vec<u64>)>> {
        Self(h5!(h5d::H5Dget_space(self.0))?).shape_of_space()
    }

    pub(super) fn properties(&self) -> Hdf5Result<Self> {
        h5!(h5d::H5Dget_create_plist(self.0)).map(Self)
    }

    pub(super) fn datatype(&self) -> Hdf5Result<Self> {
        h5!(h5d::H5Dget_type(self.0)).map(Self)
    }

    pub fn describe(&self, name: &str) -> Hdf5Result<Description> {
        let (properties, datatype, extent) = (self.properties()?, self.datatype()?, self.extent()?);
        let (is_null, (shape, limits)) = (extent.is_none(), extent.unwrap_or((vec![0], vec![0])));
        let (numbers, layout) = (datatype.numbers()?, properties.layout()?);
        let element = datatype.element_type(numbers.as_ref())?;
        let (chunk, filters) = match layout {
            Layout::Chunked => (properties.chunk()?, properties.filters()?),
            _ => (shape.iter().map(|&length| length.max(1)).collect(), Vec::new()),
        };
        if chunk.len() != shape.len() || chunk.contains(&0) {
            return Err(format!("chunks of {chunk:?} do not suit shape {shape:?}"));
        }
        let lacking = || filters.iter().filter(|(_, filter)| matches!(filter, Filter::Lacking(_)));
        let needs_library = !matches!(layout, Layout::Chunked | Layout::Contiguous)
            || numbers.as_ref().is_some_and(|numbers| !numbers.is_plain)
            || lacking().count() > 0 && lacking().all(|(number, _)| BUILT_IN.contains(number));
        Ok(Description {
            name: name.to_owned(),
            role: self.role()?,
            is_null,
            unlimited: limits.iter().map(|&limit| limit == u64::MAX).collect(),
            layout,
            chunk,
            shards: None,
            order: (0..shape.len()).rev().collect(),
            codec: codec_of(filters.iter().map(|(_, filter)| filter)),
            coding: FilterPipeline {
                filters: filters.into_iter().map(|(_, filter)| filter).collect(),
                element_bytes: element.bytes.unwrap_or(0) as usize,
                swap: numbers.as_ref().map_or(0, |numbers| numbers.swap),
                ours: false,
            },
            needs_library,
            fill: numbers.map_or(Ok(None), |numbers| properties.fill_value(&numbers))?,
            rounding: rounding::recorded(&*self.as_dataset()?),
            is_bare_dimension: self.is_bare_dimension(),
            shape,
            element,
        })
    }

    /// Returns a dataset's layout. Here and in the next three methods, `self` is the dataset's creation
    /// property list.
    fn layout(&self) -> Hdf5Result<Layout> {
        Ok(match ask!(h5p::H5Pget_layout(self.0)) {
            h5d::H5D_layout_t::H5D_CHUNKED => Layout::Chunked,
            h5d::H5D_layout_t::H5D_COMPACT => Layout::Compact,
            h5d::H5D_layout_t::H5D_VIRTUAL => Layout::Virtual,
            _ if h5!(h5p::H5Pget_external_count(self.0))? > 0 => Layout::External,
            _ => Layout::Contiguous,
        })
    }

    pub(super) fn chunk(&self) -> Hdf5Result<Vec<u64>> {
        let mut shape = [0; MAX_RANK];
        let rank = h5!(h5p::H5Pget_chunk(self.0, MAX_RANK as c_int, shape.as_mut_ptr()))?;
        Ok(shape.into_iter().take(rank as usize).collect())
    }

    fn filters(&self) -> Hdf5Result<Vec<(i32, Filter)>> {
        let one = |index| {
            let (mut flags, mut values, mut first, mut name) = (0, 1, 0, [0u8; 64]);
            let (room, to) = (name.len() - 1, name.as_mut_ptr().cast());
            let number = h5!(h5p::H5Pget_filter2(
                self.0,
                index,
                &mut flags,
                &mut values,
                &mut first,
                room,
                to,
                null_mut()
            ))?;
            Ok((number, filter(number, first, &text(&name))))
        };
        (0..h5!(h5p::H5Pget_nfilters(self.0))? as c_uint).map(one).collect()
    }

    fn fill_value(&self, numbers: &Numbers) -> Hdf5Result<Option<Vec<u8>>> {
        let mut status = h5d::H5D_fill_value_t::H5D_FILL_VALUE_UNDEFINED;
        h5!(h5p::H5Pfill_value_defined(self.0, &mut status))?;
        let read =
            || numbers.read(1, |datatype, to| h5!(h5p::H5Pget_fill_value(self.0, datatype, to)).map(drop));
        (status == h5d::H5D_fill_value_t::H5D_FILL_VALUE_USER_DEFINED).then(read).transpose()
    }

    /// Returns the stored size of this dataset, which has no chunks, and the address of its values if they
    /// have one.
    pub fn storage(&self) -> (u64, Option<u64>) {
        let (size, address) = (ask!(h5d::H5Dget_storage_size(self.0)), ask!(h5d::H5Dget_offset(self.0)));
        (size, (size > 0 && address != u64::MAX).then_some(address))
    }

    /// Reads the selected elements, little-endian and in C order.
    pub(super) fn read(&self, selection: &Selection) -> Hdf5Result<Vec<u8>> {
        let numbers = self.datatype()?.numbers()?.ok_or("it no longer holds numbers")?;
        let (in_memory, in_file) = self.spaces(selection)?;
        numbers.read(selection.elements(), |datatype, to| {
            let read = || {
                let (status, sought) = driver::file_sought_by(|| {
                    h5!(h5d::H5Dread(self.0, datatype, in_memory.0, in_file.0, H5P_DEFAULT, to))
                });
                status.map(|_| sought)
            };
            // HDF5 gives the fill value for a virtual dataset's missing sources. It keeps the other sources
            // open, so a file that it looks for again in a second read is missing.
            if read()?.is_some() && let Some(missing) = read()? {
                return Err(format!(
                    "its source in {missing:?} is missing or cannot be opened; put that back, or set HDF5_VDS_PREFIX"
                ));
            }
            Ok(())
        })
    }

    /// Puts the selected elements at `to`, which must have room for them as `datatype`.
    pub(super) fn read_into(
        &self,
        selection: &Selection,
        datatype: hid_t,
        to: *mut c_void,
    ) -> Hdf5Result<()> {
        let (in_memory, in_file) = self.spaces(selection)?;
        h5!(h5d::H5Dread(self.0, datatype, in_memory.0, in_file.0, H5P_DEFAULT, to)).map(drop)
    }

    /// Returns the dataspaces of a selection, in memory and in the file.
    fn spaces(&self, selection: &Selection) -> Hdf5Result<(Self, Self)> {
        let in_file = Self(h5!(h5d::H5Dget_space(self.0))?);
        let each = |part: fn(&Run) -> u64| selection.0.iter().map(part).collect::<Vec<_>>();
        let (start, step, count) = (each(|run| run.start), each(|run| run.step), each(|run| run.count));
        if in_file.shape_of_space()?.is_none_or(|(shape, _)| shape.len() != count.len()) {
            return Err("its shape has changed".into());
        }
        if !count.is_empty() {
            let set = h5s::H5S_seloper_t::H5S_SELECT_SET;
            h5!(h5s::H5Sselect_hyperslab(
                in_file.0,
                set,
                start.as_ptr(),
                step.as_ptr(),
                count.as_ptr(),
                null()
            ))?;
        }
        let in_memory = Self(h5!(h5s::H5Screate_simple(count.len() as c_int, count.as_ptr(), null()))?);
        Ok((in_memory, in_file))
    }

    /// Reads all strings of this dataset.
    pub(super) fn texts(&self, shape: &[u64]) -> Hdf5Result<Vec<Vec<u8>>> {
        let datatype = self.datatype()?;
        if datatype.class() != H5T_class_t::H5T_STRING {
            return Err("it no longer holds strings".into());
        }
        let now = self.extent()?.map_or(vec![0], |(shape, _)| shape);
        if now != shape {
            return Err("its shape has changed".into());
        }
        let count = Selection::whole(shape).elements();
        datatype.read_texts(count, |datatype, to| {
            h5!(h5d::H5Dread(self.0, datatype, h5s::H5S_ALL, h5s::H5S_ALL, H5P_DEFAULT, to)).map(drop)
        })
    }
}
