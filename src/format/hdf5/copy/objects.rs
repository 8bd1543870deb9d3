//! From HDF5 to HDF5: recreates every object and link, and copies the attributes and the datasets that do not
//! go through the pipeline.

use std::collections::HashMap;

use hdf5_sys::h5a::{H5Acreate2, H5Adelete, H5Awrite};
use hdf5_sys::h5d::H5Dget_type;
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5i::hid_t;
use hdf5_sys::h5o::H5Olink;
use hdf5_sys::h5p::H5P_DEFAULT;
use hdf5_sys::h5r::{H5R_type_t, H5Rcreate, H5Rget_region};
use hdf5_sys::h5t::{H5Tcommit_anon, H5Tcommitted};

use super::dataset::{Original, Storage, dataspace};
use super::element::{Element, is_stored_as};
use super::links::{Link, Links, Target, encoded_as, identity};
use super::survey::{USERS, comment, kind_of};
use super::values::{RawAttribute, Values, attribute_names};
use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::format::hdf5::objects::{Handle, group_properties, h5, stored_type};
use crate::model::definition::Role;
use crate::tools::convert::omissions::Omissions;
use crate::tools::convert::survey::{Object, Survey};
use crate::tools::convert::{ConversionPlan, Transfer};

struct Copier<'c> {
    links: &'c Links,
    survey: &'c Survey,
    transfers: HashMap<&'c str, &'c Transfer>,
    output: hid_t,
    /// The output's named types, by the index of their link.
    types: HashMap<usize, Handle>,
}

impl Links {
    fn kept(&self, omissions: &Omissions) -> impl Iterator<Item = (usize, &Link)> {
        self.all.iter().enumerate().filter(move |(_, link)| {
            let first = if let Target::Again(first) = link.target { &self.all[first] } else { link };
            !omissions.omits(&link.name) && !omissions.omits(&first.name)
        })
    }

    /// Creates all of the output except the chunks of the transfers and the HDF5 comments.
    pub(crate) fn copy(&self, survey: &Survey, plan: &ConversionPlan, output: hid_t) -> Result<()> {
        let transfers = plan.by_name();
        let mut copier = Copier { links: self, survey, transfers, output, types: HashMap::new() };
        let root = self.all[0].open(output)?;
        for (name, _) in attribute_names(*root, &Target::Group)? {
            h5!(H5Adelete(*root, name.as_ptr()))?;
        }
        let named = |link: &Link, error: Error| error.in_dataset(&link.name);
        for (index, link) in self.kept(&survey.omissions).skip(1) {
            copier.create(index, link).map_err(|error| named(link, error))?;
        }
        // All objects exist now, so every reference has its target.
        for (_, link) in self.kept(&survey.omissions).filter(|(_, link)| link.is_object()) {
            copier.fill(link).map_err(|error| named(link, error))?;
        }
        Ok(())
    }

    /// Copies the HDF5 comments. They come last, because they say which datasets have steps, and a conversion
    /// writes those datasets as if they had none.
    #[allow(deprecated, reason = "HDF5 prefers attributes, but comments are part of its format")]
    pub(crate) fn copy_comments(&self, survey: &Survey, output: hid_t) -> Result<()> {
        use hdf5_sys::h5o::H5Oset_comment;
        for (_, link) in self.kept(&survey.omissions).skip(1).filter(|(_, link)| link.is_object()) {
            let text = comment(*link.open(self.file.id())?)?;
            if !survey.keeps_role(&link.name, Role::from_comment(&text.to_string_lossy())) {
                log::warn!(
                    "dataset \"{}\" becomes a fixed one, since part of the record of its steps is left out",
                    link.name
                );
            } else if !text.is_empty() {
                let object = link.open(output)?;
                h5!(H5Oset_comment(*object, text.as_ptr()))?;
            }
        }
        Ok(())
    }
}

impl Copier<'_> {
    fn named_type(&mut self, index: usize) -> Result<hid_t> {
        if !self.types.contains_key(&index) {
            let Element { datatype, .. } = Element::of(*self.links.all[index].open(self.links.file.id())?)?;
            let properties = Handle::object_properties(*hdf5::globals::H5P_DATATYPE_CREATE)?;
            h5!(H5Tcommit_anon(self.output, *datatype, *properties, H5P_DEFAULT))?;
            self.types.insert(index, datatype);
        }
        Ok(*self.types[&index])
    }

    /// Returns the output's type for the input's type `source`, which `element` describes.
    fn datatype(&mut self, source: hid_t, element: &Element) -> Result<hid_t> {
        let is_named = h5!(H5Tcommitted(source))? > 0;
        let index =
            is_named.then(|| identity(source)).transpose()?.and_then(|found| self.links.first.get(&found));
        match index.filter(|&&index| !self.survey.omissions.omits(&self.links.all[index].name)) {
            Some(&index) => self.named_type(index),
            None => Ok(*element.datatype),
        }
    }

    fn create(&mut self, index: usize, link: &Link) -> Result<()> {
        let (output, path, naming) = (self.output, link.path.as_ptr(), link.properties()?);
        match link.target {
            Target::Group => {
                let properties = group_properties(*hdf5::globals::H5P_GROUP_CREATE)?;
                h5!(H5Gcreate2(output, path, *naming, *properties, H5P_DEFAULT)).map(Handle::new).map(drop)
            }
            Target::Datatype => {
                let datatype = self.named_type(index)?;
                h5!(H5Olink(datatype, output, path, *naming, H5P_DEFAULT)).map(drop)
            }
            Target::Dataset => self.create_dataset(link, &naming),
            _ => self.links.recreate(link, output),
        }
    }

    fn object(&self, link: &Link) -> Option<&Object> {
        self.survey.object(&link.name).filter(|_| link.is_utf8())
    }

    fn original(&self, link: &Link, object: &Handle) -> Result<Original> {
        Original::new(
            object,
            self.object(link).and_then(|object| object.info.as_ref()).map(|info| info.shape()),
        )
    }

    fn transfer(&self, link: &Link) -> Option<&Transfer> {
        self.transfers.get(&link.name[..]).copied().filter(|_| link.is_utf8())
    }

    fn create_dataset(&mut self, link: &Link, naming: &Handle) -> Result<()> {
        let object = link.open(self.links.file.id())?;
        let (original, source) = (self.original(link, &object)?, Handle::new(h5!(H5Dget_type(*object))?));
        let plain = match self.transfer(link) {
            Some(transfer) if !is_stored_as(*source, transfer.dtype)? => Some(stored_type(transfer.dtype)?),
            _ => None,
        };
        let element = Element::of(plain.as_ref().map_or(*source, |plain| plain.id()))?;
        let (datatype, fill) = (self.datatype(*source, &element)?, original.fill(&element)?);
        let storage = match self.transfer(link) {
            Some(transfer) => Storage {
                datatype,
                space: dataspace(&original.shape, &original.limits, transfer.sparse_chunks())?,
                chunk: transfer.chunks.clone(),
                is_compact: false,
                codec: transfer.codec,
                fill: None,
            },
            // A series stays uncompressed, since a later job appends to it in place.
            None if original.shape.len() == 1 && is_series(&object)? => {
                original.storage(datatype, &element, Codec::None)?
            }
            None => original.storage(
                datatype,
                &element,
                self.object(link).map(|object| object.codec).unwrap_or_default(),
            )?,
        };
        let fill = fill.as_ref().map(|fill| (*element.datatype, fill.bytes()));
        Storage { fill, ..storage }.create(self.output, &link.path, naming).map(drop)
    }

    /// Makes the references in `values` lead into the output. Returns for each element whether all its
    /// references could be redirected.
    fn redirect(&self, values: &mut Values<'_>) -> Result<Vec<bool>> {
        values.visit_references(|reference| {
            let Some(link) = self.links.follow(reference, &self.survey.omissions) else { return Ok(false) };
            let (kind, bytes) = (kind_of(reference), reference.as_mut_ptr().cast());
            let region = (kind == H5R_type_t::H5R_DATASET_REGION1)
                .then(|| h5!(H5Rget_region(self.links.file.id(), kind, bytes)).map(Handle::new))
                .transpose()?;
            let space = region.as_deref().copied().unwrap_or(-1);
            h5!(H5Rcreate(bytes, self.output, link.path.as_ptr(), kind, space)).map(|_| true)
        })
    }

    fn fill(&mut self, link: &Link) -> Result<()> {
        let (from, to) = (link.open(self.links.file.id())?, link.open(self.output)?);
        for found in attribute_names(*from, &link.target)? {
            if !self.survey.omissions.omits_attribute(&link.name, &found.0.to_string_lossy()) {
                self.copy_attribute(&RawAttribute::open(*from, found)?, *to)?;
            }
        }
        if !matches!(link.target, Target::Dataset) || self.transfer(link).is_some() {
            return Ok(());
        }
        let element = Element::of(*Handle::new(h5!(H5Dget_type(*from))?))?;
        self.original(link, &from)?.visit(&element, |piece, mut values| {
            match self.redirect(&mut values)?.contains(&false) {
                true => Err(Error::input("the input changed while the job ran")),
                false => values.write(*to, piece),
            }
        })
    }

    fn copy_attribute(&mut self, attribute: &RawAttribute, to: hid_t) -> Result<()> {
        let element = Element::of(*attribute.datatype)?;
        let mut values = attribute.read(&element)?;
        let is_kept = self.redirect(&mut values)?;
        let (mut bytes, mut space, fewer) =
            (values.bytes().to_vec(), *attribute.space, is_kept.contains(&false));
        let shorter;
        if fewer && attribute.name.to_bytes() == USERS.as_bytes() {
            let users = values.bytes().chunks(element.size).zip(is_kept).filter(|user| user.1);
            bytes = users.flat_map(|user| user.0).copied().collect();
            if bytes.is_empty() {
                return Ok(());
            }
            shorter = Handle::dataspace(&[(bytes.len() / element.size) as u64])?;
            space = *shorter;
        } else if fewer {
            return Err(Error::input("the input changed while the job ran"));
        }
        let (name, datatype) = (attribute.name.as_ptr(), self.datatype(*attribute.datatype, &element)?);
        let naming = encoded_as(*hdf5::globals::H5P_ATTRIBUTE_CREATE, attribute.encoding)?;
        let copy = Handle::new(h5!(H5Acreate2(to, name, datatype, space, *naming, H5P_DEFAULT))?);
        if !bytes.is_empty() {
            h5!(H5Awrite(*copy, *element.datatype, bytes.as_ptr().cast()))?;
        }
        Ok(())
    }
}

/// Returns whether gpuwrite has written `dataset` with one entry for each step.
fn is_series(dataset: &Handle) -> Result<bool> {
    Ok(matches!(Role::from_comment(&dataset.comment()?), Role::Time | Role::OffsetOrCount | Role::Steps))
}
