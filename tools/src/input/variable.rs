//! A variable of an HDF5 or netCDF-4 file, or an array of a Zarr store.

use std::path::Path;

use unicode_normalization::UnicodeNormalization;

use super::ArrayLayout;
use gpuwrite_core::buffer::staging::BoxSlot;
use gpuwrite_core::context::Context;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::layout::{Order, checked_shape};
use gpuwrite_core::model::attribute::{Attribute, FILL_VALUE};
use gpuwrite_core::read::{DatasetInfo, Member, Reader};
use gpuwrite_core::storage::Io;

pub(super) struct Variable {
    reader: Reader,
    dataset: DatasetInfo,
}

fn no_such_variable(reader: &Reader, wanted: Option<&str>) -> Error {
    const SHOWN: usize = 12;
    let mut names: Vec<String> =
        reader.datasets().unwrap_or_default().iter().map(|name| format!("/{name}")).collect();
    names.sort_by_cached_key(|name| wanted.map(|wanted| strsim::damerau_levenshtein(wanted, name)));
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    names.truncate(SHOWN);
    let what = reader.source().root_kind();
    let fault = wanted.map_or(format!("this is {what}, so the dataset needs a `variable`"), |name| {
        format!("there is no variable \"{name}\"")
    });
    Error::input(format!(
        "{fault}; the file has {}{more}",
        if names.is_empty() { "none".into() } else { names.join(", ") }
    ))
}

impl Variable {
    /// Opens the variable `name` in the file or store at `path`. A store that is itself an array needs no
    /// `name`.
    pub fn open(path: &Path, name: Option<&str>) -> Result<(ArrayLayout, Self)> {
        let reader = Reader::without_context(path)?;
        // An accent may be joined to its letter in the config and split from it in the file, or the reverse.
        let given = name.unwrap_or_default();
        let spellings: [String; 3] = [given.to_owned(), given.nfc().collect(), given.nfd().collect()];
        let is_there = |name: &&String| !matches!(reader.member(name), Ok(None | Some(Member::Group)));
        let found = spellings.iter().find(is_there).ok_or_else(|| no_such_variable(&reader, name))?;
        // The job adds the name of its own dataset to errors, so the variable's name goes in the message.
        let refused =
            |fault: &str| Error::input(format!("variable \"/{}\": {fault}", found.trim_start_matches('/')));
        let dataset = reader.dataset(found).map_err(|error| refused(error.message()))?;
        if dataset.stored().is_null {
            return Err(refused("it has no shape and no values"));
        }
        let dtype = dataset
            .check_readable()
            .and_then(|()| dataset.number_type())
            .map_err(|error| refused(error.message()))?;
        let array =
            ArrayLayout { shape: checked_shape(dataset.shape(), dtype.size())?, dtype, order: Order::C };
        Ok((array, Self { reader, dataset }))
    }

    /// Returns the attributes that can be read, and the `_FillValue` that the format implies.
    pub fn attributes(&self) -> Result<Vec<(String, Attribute)>> {
        let stored = self.reader.attributes(self.dataset.name())?;
        let readable =
            stored.iter().filter_map(|found| Some((found.name().to_owned(), found.value().ok()?.clone())));
        let mut attributes: Vec<_> = readable.collect();
        let is_listed = stored.iter().any(|found| found.name() == FILL_VALUE);
        if !is_listed
            && !self.dataset.shape().is_empty()
            && let Some(fill) = implied_fill_value(&self.reader, &self.dataset)?
        {
            attributes.push((FILL_VALUE.to_owned(), fill));
        }
        Ok(attributes)
    }

    pub fn read(&self, context: &Context, io: Io, slots: &mut [BoxSlot<'_>]) -> Result<()> {
        let reads = Vec::from_iter(slots.iter_mut().map(|slot| (&self.dataset, slot.destination())));
        self.reader.with_context(context).with_io(io).read_independent(&reads).map_err(|error| {
            let fault = format!("variable \"/{}\": {}", self.dataset.name(), error.message());
            Error::new(error.kind(), fault).in_file(self.reader.path())
        })
    }
}

/// Returns the `_FillValue` that the fill value of a dataset of numbers stands for, if the format has it so.
/// That is xarray's convention, and an array of xarray's is known by having names for all its axes.
pub(crate) fn implied_fill_value(reader: &Reader, dataset: &DatasetInfo) -> Result<Option<Attribute>> {
    let Some((dtype, fill)) = dataset.dtype().zip(dataset.fill_value()) else { return Ok(None) };
    let is_implied =
        reader.source().implies_fill_value() && dataset.dimensions()?.iter().all(Option::is_some);
    Ok(is_implied.then(|| Attribute::from_bytes(dtype, fill)))
}
