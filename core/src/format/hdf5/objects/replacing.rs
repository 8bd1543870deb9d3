//! Gives a dataset that has no values yet other chunks. HDF5 cannot change them, so a new dataset takes the
//! place of the old one. The old one's bytes stay as they are, for readers that have it open.

use std::collections::{BTreeMap, HashSet};

use h5::Order;

use super::creation::NewDataset;
use super::dataset::Hdf5Dataset;
use super::file::Hdf5File;
use super::scale_attributes::reference;
use super::scales::Scales;
use crate::error::Result;
use crate::model::definition::Definition;

/// The groups in which datasets have been replaced, each with the names of its links before that. netCDF's
/// readers list variables in the order of the links' creation, which a replacement must not change.
#[derive(Default)]
pub(crate) struct Replacements(BTreeMap<String, Vec<Vec<u8>>>);

impl Replacements {
    /// Returns whether the dataset at `path` can be replaced. `is_seen` says whether readers can open the file.
    pub fn is_safe(file: &Hdf5File, scales: &Scales, path: &str, is_seen: bool) -> Result<bool> {
        let group = file.open_or_create(path.rsplit_once('/').unwrap_or_default().0)?;
        // Other datasets refer to a scale, and a kill can tear a change to links that are not in a header.
        Ok(!scales.has_scale(path) && (!is_seen || group.has_links_in_header()?))
    }

    /// Replaces a dataset by an empty one of `definition`, with the same attributes and dimensions.
    pub fn replace(
        &mut self,
        file: &Hdf5File,
        scales: &mut Scales,
        definition: &Definition,
    ) -> Result<Hdf5Dataset> {
        let path = &definition.name;
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let group = file.open_or_create(parent)?;
        if !self.0.contains_key(parent) {
            let names = group.links(Order::AsCreated)?.into_iter().map(|link| link.name);
            self.0.insert(parent.to_owned(), names.collect());
        }
        let old = group.open(name)?;
        group.unlink(name)?;
        let dataset = file.create_at(path, &NewDataset::of(definition))?;
        let new = group.open(name)?;
        for name in old.attribute_names()? {
            let attribute = old.open_attribute(&name)?;
            let values = attribute.read(&attribute.datatype()?)?;
            new.create_attribute(&name, attribute.encoding()?, values.datatype(), &attribute.space()?)?
                .write(&values)?;
        }
        scales.replace_user(reference(&old)?, reference(&new)?);
        Ok(dataset)
    }

    /// Puts the links of the changed groups back in their order. Links that have been added since come last.
    pub fn restore_order(&mut self, file: &Hdf5File) -> Result<()> {
        for (path, before) in std::mem::take(&mut self.0) {
            let group = file.open_or_create(&path)?;
            let now = group.links(Order::AsCreated)?;
            let present: HashSet<&Vec<u8>> = now.iter().map(|link| &link.name).collect();
            let earlier: HashSet<&Vec<u8>> = before.iter().collect();
            let added = now.iter().map(|link| &link.name).filter(|name| !earlier.contains(name));
            let wanted = before.iter().filter(|name| present.contains(name)).chain(added);
            // The links that are in order among themselves stay, and all that must follow them are made anew.
            let mut unmoved = now.iter();
            for name in wanted.skip_while(|name| unmoved.any(|link| link.name == **name)) {
                group.relink(name)?;
            }
        }
        Ok(())
    }
}
