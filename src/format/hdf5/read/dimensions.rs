//! The names of axes: HDF5's dimension scales and labels, as netCDF-4 and h5py use them.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_void};

use hdf5_sys::h5::{H5_index_t, H5_iter_order_t, H5free_memory};
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::{h5a, h5l, h5t};

use super::object::{Hdf5Result, Kind, Object, ask, h5, is_hard};
use crate::dtype::DType;
use crate::format::reading::join;

/// The names of objects, by file number and then by address. Without this cache, HDF5 would search the
/// whole file for the name of each dimension scale.
pub(super) type ScaleNames = HashMap<u64, HashMap<u64, String>>;

fn last_part(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_owned()
}

impl Object {
    fn has_text(&self, name: &CStr, start: &str) -> bool {
        self.value_of(name)
            .is_some_and(|value| matches!(value.texts(), Some([text]) if text.starts_with(start)))
    }

    pub(super) fn is_scale(&self) -> bool {
        self.has_text(c"CLASS", "DIMENSION_SCALE")
    }

    pub(super) fn is_bare_dimension(&self) -> bool {
        self.has_text(c"NAME", "This is a netCDF dimension but not a netCDF variable")
    }

    fn integers(&self, name: &CStr) -> Vec<i32> {
        let value = self.value_of(name);
        let bytes = value.as_ref().and_then(|value| value.numbers()).filter(|found| found.0 == DType::Int32);
        bytes.iter().flat_map(|found| found.1.as_chunks().0).map(|&bytes| i32::from_le_bytes(bytes)).collect()
    }

    /// Returns the names of the axes of the dataset at `path` in this file. The dataset has `rank` axes.
    pub(super) fn dimensions(
        &self,
        path: &str,
        rank: usize,
        known: &mut ScaleNames,
    ) -> Hdf5Result<Vec<Option<String>>> {
        let dataset = self.open(path.as_bytes())?;
        let mut names = vec![None; rank];
        let (_, (file, _)) = dataset.identify()?;
        for (name, address) in names.iter_mut().zip(dataset.first_scales(rank)?) {
            let Some(address) = address else { continue };
            // A scale that has been removed, or left behind by a copy, has no name.
            *name = known.entry(file).or_insert_with(|| dataset.names_by_address()).get(&address).cloned();
        }
        // A scale cannot have scales itself, so netCDF lists the dimensions of a scale with several axes by
        // number.
        if dataset.is_scale() && rank > 0 {
            names[0] = Some(last_part(path));
            for (name, number) in names.iter_mut().zip(dataset.integers(c"_Netcdf4Coordinates")).skip(1) {
                *name = self.dimension_numbered(number, path)?;
            }
        }
        let labels = dataset.attribute(c"DIMENSION_LABELS")?.and_then(|labels| labels.value.ok());
        for (name, label) in names.iter_mut().zip(labels.iter().flat_map(|labels| labels.texts()).flatten()) {
            *name = name.take().or((!label.is_empty()).then(|| label.clone()));
        }
        Ok(names)
    }

    /// Returns the address of each axis's first scale.
    pub(super) fn first_scales(&self, rank: usize) -> Hdf5Result<Vec<Option<u64>>> {
        let Some(list) = self.open_attribute(c"DIMENSION_LIST")? else { return Ok(Vec::new()) };
        let class = Self(h5!(h5a::H5Aget_type(list.0))?).class();
        if class != h5t::H5T_class_t::H5T_VLEN || list.shape_of_attribute()? != Some(vec![rank as u64]) {
            return Ok(Vec::new());
        }
        let datatype = Self(h5!(h5t::H5Tvlen_create(*hdf5::globals::H5T_STD_REF_OBJ))?);
        let mut lists = vec![h5t::hvl_t { len: 0, p: std::ptr::null_mut() }; rank];
        h5!(h5a::H5Aread(list.0, datatype.0, lists.as_mut_ptr().cast()))?;
        let first = |scales: h5t::hvl_t| {
            // SAFETY: HDF5 has made this list of addresses for us.
            let first = (scales.len > 0).then(|| unsafe { scales.p.cast::<u64>().read_unaligned() });
            ask!(H5free_memory(scales.p));
            first
        };
        Ok(lists.into_iter().map(first).collect())
    }

    /// Returns the first name of each object in this object's file, by address. Damage may cut the list
    /// short.
    fn names_by_address(&self) -> HashMap<u64, String> {
        type Names = HashMap<u64, String>;
        extern "C" fn note(
            _: hid_t,
            path: *const c_char,
            link: *const h5l::H5L_info2_t,
            to: *mut c_void,
        ) -> c_int {
            // SAFETY: HDF5 passes a C string and a link, and `to` is the map below. The token of a hard
            // link starts with the address.
            unsafe {
                if is_hard(link) {
                    let address = (&raw const (*link).u).cast::<u64>().read_unaligned();
                    let name = || last_part(&CStr::from_ptr(path).to_string_lossy());
                    (*to.cast::<Names>()).entry(address).or_insert_with(name);
                }
            }
            0
        }
        let mut names = Names::new();
        let (index, order, to) = (H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE, &raw mut names);
        let _ = h5!(h5l::H5Lvisit_by_name2(
            self.0,
            c"/".as_ptr(),
            index,
            order,
            Some(note),
            to.cast(),
            H5P_DEFAULT
        ));
        names
    }

    /// Returns the name of netCDF's dimension `number`, which is in one of the groups above the dataset at
    /// `path`.
    fn dimension_numbered(&self, number: i32, mut path: &str) -> Hdf5Result<Option<String>> {
        while !path.is_empty() {
            path = path.rsplit_once('/').map_or("", |(group, _)| group);
            for (name, _) in self.open(path.as_bytes())?.links(false)? {
                let name = String::from_utf8_lossy(&name);
                let Some(object) = self.find(&join(path, &name))? else { continue };
                if object.identify()?.0 == Kind::Dataset
                    && object.is_scale()
                    && object.integers(c"_Netcdf4Dimid") == [number]
                {
                    return Ok(Some(name.into_owned()));
                }
            }
        }
        Ok(None)
    }
}
