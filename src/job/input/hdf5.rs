//! A variable of an HDF5 or netCDF-4 file.

use std::path::Path;

use hdf5::types::TypeDescriptor;
use hdf5::{Dataset, Datatype, Group, Selection, SliceOrIndex};
use hdf5_sys::h5d::H5Dread;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5t::H5Tget_ebias;
use unicode_normalization::UnicodeNormalization;

use super::{Array, unreadable};
use crate::attribute::FILL_VALUE;
use crate::dtype::{Class, DType};
use crate::error::{Error, Result};
use crate::layout::{Order, Region, checked_shape};
use crate::store::hdf5::{cause_of, datatype, register_plugins};

pub(super) struct Hdf5Input {
    dataset: Dataset,
    /// The variable's type in our byte order.
    memory_type: Datatype,
}

fn failed(error: hdf5::Error) -> Error {
    unreadable(cause_of(&error))
}

/// Adds the datasets of a group and its nearer subgroups, until there are enough to show.
fn list(group: &Group, depth: usize, names: &mut Vec<String>) {
    names.extend(group.datasets().unwrap_or_default().iter().map(|dataset| dataset.name()));
    for child in group.groups().unwrap_or_default() {
        if depth > 0 && names.len() < 1000 {
            list(&child, depth - 1, names);
        }
    }
}

fn no_such_variable(file: &hdf5::File, wanted: Option<&str>) -> Error {
    const SHOWN: usize = 12;
    let mut names = Vec::new();
    list(file, 6, &mut names);
    names.sort_by_cached_key(|name| wanted.map(|wanted| strsim::damerau_levenshtein(wanted, name)));
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    names.truncate(SHOWN);
    let fault = wanted.map_or("this is an HDF5 file, so the dataset needs a `variable`".into(), |name| {
        format!("there is no variable \"{name}\"")
    });
    Error::input(format!(
        "{fault}; the file has {}{more}",
        if names.is_empty() { "none".into() } else { names.join(", ") }
    ))
}

/// The element type of a variable, and the names of its parts if it is complex.
fn element_type(stored: &TypeDescriptor) -> Option<(DType, [&str; 2])> {
    let plain = |class: Class| Some((DType::of(class, stored.size())?, [""; 2]));
    match stored {
        TypeDescriptor::Integer(_) => plain(Class::Signed),
        TypeDescriptor::Unsigned(_) => plain(Class::Unsigned),
        TypeDescriptor::Float(_) => plain(Class::Float),
        TypeDescriptor::Compound(compound) => {
            let [re, im] = &compound.fields[..] else { return None };
            let names = (re.name.to_lowercase(), im.name.to_lowercase());
            let is_complex =
                matches!((&names.0[..], &names.1[..]), ("r", "i") | ("re", "im") | ("real", "imag"));
            let dtype = DType::of(Class::Complex, 2 * re.ty.size())?;
            (is_complex && re.ty == im.ty && matches!(re.ty, TypeDescriptor::Float(_)))
                .then_some((dtype, [&re.name[..], &im.name[..]]))
        }
        _ => None,
    }
}

/// Whether two floats of one size split their bits alike. bfloat16 is not float16.
fn same_float_format(a: &Datatype, b: &Datatype) -> bool {
    // SAFETY: this takes no pointers, and the lock makes this the only thread in HDF5.
    hdf5::sync::sync(|| unsafe { H5Tget_ebias(a.id()) == H5Tget_ebias(b.id()) })
}

impl Hdf5Input {
    pub fn open(path: &Path, variable: Option<&str>) -> Result<(Array, Self)> {
        register_plugins()?;
        let file = hdf5::File::open(path).map_err(failed)?;
        // An accent may be joined to its letter in one place and split from it in the other.
        let spellings = |name: &str| [name.to_owned(), name.nfc().collect(), name.nfd().collect()];
        let dataset = variable
            .and_then(|name| spellings(name).iter().find_map(|name| file.dataset(name).ok()))
            .ok_or_else(|| no_such_variable(&file, variable))?;
        let stored_type = dataset.dtype().map_err(failed)?;
        let descriptor = stored_type.to_descriptor().ok();
        let unsupported = || {
            let what =
                descriptor.as_ref().map_or("a type that is not known here".into(), ToString::to_string);
            Error::input(format!(
                "variable \"{}\" holds {what}; only integers, IEEE floats and complex numbers can be stored",
                dataset.name()
            ))
        };
        let (dtype, part_names) = descriptor.as_ref().and_then(element_type).ok_or_else(unsupported)?;
        let memory_type = datatype(dtype, part_names)?;
        if dtype.class() == Class::Float && !same_float_format(&stored_type, &memory_type) {
            return Err(unsupported());
        }
        if dataset.space().map_err(failed)?.is_null() {
            return Err(Error::input(format!("variable \"{}\" has no shape and no values", dataset.name())));
        }
        let shape: Vec<u64> = dataset.shape().iter().map(|&length| length as u64).collect();
        let array = Array { shape: checked_shape(&shape, dtype.size())?, dtype, order: Order::C };
        Ok((array, Self { dataset, memory_type }))
    }

    pub fn meaningful_attributes(&self) -> Vec<&'static str> {
        let names = self.dataset.attr_names().unwrap_or_default();
        let meaningful = [FILL_VALUE, "missing_value", "scale_factor", "add_offset"];
        meaningful.into_iter().filter(|name| names.iter().any(|found| found == name)).collect()
    }

    pub fn read(&self, region: &Region, bytes: &mut [u8]) -> Result<()> {
        let ranges: Vec<SliceOrIndex> = (0..region.ndim())
            .map(|axis| (region.start[axis] as usize..region.end(axis) as usize).into())
            .collect();
        let selection = if ranges.is_empty() { Selection::All } else { hdf5::Hyperslab::from(ranges).into() };
        let in_file = self.dataset.space().and_then(|space| space.select(selection)).map_err(failed)?;
        let shape: Vec<usize> = region.shape.iter().map(|&length| length as usize).collect();
        let in_memory = hdf5::Dataspace::try_new(shape).map_err(failed)?;
        let (dataset, datatype) = (self.dataset.id(), self.memory_type.id());
        // What was never written, in a variable whose fill time is "never", is left as it is.
        bytes.fill(0);
        let buffer = bytes.as_mut_ptr().cast();
        // SAFETY: `Input::read` has checked that `bytes` holds the region's elements of this type.
        let read =
            || unsafe { H5Dread(dataset, datatype, in_memory.id(), in_file.id(), H5P_DEFAULT, buffer) };
        hdf5::sync::sync(|| hdf5::h5check(read())).map(drop).map_err(failed)
    }
}
