//! What the metadata of a file that is being written knows of the set that the file belongs to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use crate::codec::Codec;
use crate::error::{Error, Result};
use crate::format::copying::Transfer;
use crate::format::hdf5::objects::datatype::stored_type;
use crate::format::hdf5::objects::{Hdf5Dataset, Hdf5File};
use crate::format::hdf5::read::Parts;
use crate::format::hdf5::set::SetRecord;
use crate::format::hdf5::set::virtual_datasets::{extent_for, in_main_file, name_in_parts};
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::{Epoch, Home};
use crate::layout::Assignment;
use crate::model::definition::{Definition, Existing, Kind, Role};

/// How the parts store a dataset.
#[derive(Clone)]
struct Stored {
    role: Role,
    /// The shape of a chunk, with any axis of steps.
    chunk: Vec<u64>,
    codec: Option<Codec>,
    assignment: Option<Assignment>,
}

pub(crate) struct Membership {
    /// The file's record, as of the last epoch that is sealed.
    pub record: SetRecord,
    pub folder: PathBuf,
    /// The number of the last commit of earlier jobs.
    commits_before: u64,
    /// The virtual datasets that this job has added to a main file.
    added: RefCell<HashMap<String, Stored>>,
    /// The reader through which a main file learns how earlier jobs have stored its other virtual datasets.
    parts: Parts,
}

impl Membership {
    pub fn new(record: SetRecord, folder: PathBuf) -> Self {
        let parts = Parts::new(record.clone(), folder.clone());
        Self { commits_before: record.commit, record, folder, added: RefCell::default(), parts }
    }

    pub fn is_main(&self) -> bool {
        self.record.part.is_none()
    }

    /// Makes the record of `epoch` a part of that epoch's changes.
    pub fn seal(&mut self, backing_store: &BackingStore, epoch: Epoch) {
        self.record.commit = self.commits_before + epoch.number;
        self.record.steps = epoch.steps;
        backing_store.write(true, SetRecord::ADDRESS, &self.record.to_block());
    }

    /// Notes that `epoch` writes chunks of a fixed dataset that an earlier epoch has too.
    pub fn note_rewrite(&mut self, epoch: u64) {
        self.record.rewritten = self.commits_before + epoch;
    }

    /// Creates the main file's virtual dataset for `definition`, with no steps or rows.
    pub fn create_virtual(&self, file: &Hdf5File, definition: &Definition) -> Result<Hdf5Dataset> {
        let Definition { name, kind, grid, format, .. } = definition;
        let role = Role::of(*kind);
        let (shape, chunk) = match kind {
            Kind::Fixed => (grid.shape.to_vec(), grid.chunk.to_vec()),
            Kind::Steps => ([&[0], &grid.shape[..]].concat(), [&[1], &grid.chunk[..]].concat()),
            Kind::Particles => (grid.with_length(0).shape.to_vec(), grid.chunk.to_vec()),
        };
        let extent = extent_for(role, shape);
        let properties =
            self.add(name, &extent, Stored { role, chunk, codec: Some(format.codec), assignment: None })?;
        file.create_virtual(name, definition, role, &extent, properties)
    }

    /// Takes note that the parts have given a dataset of this job the chunks of `definition`.
    pub fn change_chunks(&self, definition: &Definition) {
        if let Some(Stored { chunk, .. }) = self.added.borrow_mut().get_mut(&definition.name) {
            chunk.splice(chunk.len() - definition.grid.ndim().., definition.grid.chunk);
        }
    }

    /// Returns the creation properties that put a conversion's `transfer` into the parts, or None if it has to
    /// stay in the main file. `role` is the role that the conversion will give the dataset.
    pub fn properties_for(
        &self,
        transfer: &Transfer,
        role: Role,
        datatype: &h5::Datatype,
        space: &h5::Dataspace,
    ) -> Result<Option<h5::Properties>> {
        let extent = space.extent()?.unwrap_or_default();
        let Some(chunk) = transfer.chunks.clone().filter(|_| space.count().is_ok_and(|count| count > 0))
        else {
            return Ok(None);
        };
        let can_grow = extent.limits.first() == Some(&h5::UNLIMITED);
        let suits_role = match role {
            Role::Fixed => !chunk.is_empty(),
            Role::Steps => can_grow && chunk.len() > 1 && chunk[0] == 1,
            Role::Particles => can_grow,
            Role::OffsetOrCount | Role::Time | Role::Quantization => false,
        };
        let stored = Stored { role, chunk, codec: Some(transfer.codec), assignment: None };
        let is_plain = *datatype == stored_type(transfer.dtype)?;
        (suits_role && is_plain).then(|| self.add(&transfer.name, &extent, stored)).transpose()
    }

    fn add(&self, name: &str, extent: &h5::Extent, stored: Stored) -> Result<h5::Properties> {
        let properties = in_main_file(&self.record.folder, name, stored.role, extent)?;
        self.added.borrow_mut().insert(name.to_owned(), stored);
        Ok(properties)
    }

    /// Returns the name under which the parts hold a `dataset` of the main file, if they do.
    pub fn name_in_parts(&self, dataset: &Hdf5Dataset) -> Result<Option<String>> {
        Ok(name_in_parts(dataset.object(), &self.record.folder)?)
    }

    /// Returns how the parts store the main file's `dataset` at `path`, if they do.
    fn stored(&self, path: &str, dataset: &Hdf5Dataset) -> Result<Option<Stored>> {
        if let Some(added) = self.added.borrow().get(path) {
            return Ok(Some(added.clone()));
        }
        let Some(name) = self.name_in_parts(dataset)? else { return Ok(None) };
        if name != path {
            return Err(Error::invalid(format!(
                "the parts of the set have this dataset as \"{name}\"; give it that name again, or convert the set to one file"
            )));
        }
        let found = self.parts.describe(&name)?;
        let ndim = found.shape.len().saturating_sub((found.role == Role::Steps).into());
        let assignment = self.parts.assignment(&name, ndim)?.as_deref().cloned();
        Ok(Some(Stored { role: found.role, chunk: found.chunk, codec: found.codec, assignment }))
    }

    /// Works like [`Hdf5Dataset::describe`], if the parts hold the `dataset` that `wanted` names.
    pub fn describe(&self, wanted: &Definition, dataset: &Hdf5Dataset) -> Result<Option<Existing>> {
        let Some(Stored { role, chunk, codec, .. }) = self.stored(&wanted.name, dataset)? else {
            return Ok(None);
        };
        if role != dataset.role() || chunk.len() != dataset.shape().len() {
            return Err(Error::input("the parts of the set hold another kind of dataset under this name"));
        }
        dataset.describe_as(wanted.dtype, Some(&chunk), codec).map(Some)
    }

    pub fn home_of(&self, path: &str, dataset: &Hdf5Dataset) -> Result<Home> {
        let stored = self.stored(path, dataset)?;
        Ok(stored.map_or(Home::MainFile, |Stored { role, assignment, .. }| Home::Parts(role, assignment)))
    }
}
