//! What every rank knows of a store's arrays: where their shards belong, and who may put them there.
//!
//! A shard that no reader can see yet needs no commit to protect it, so its owner moves it. That is so for
//! the shards of a new array, and for those beyond an array's shape. Rank 0 moves only the others.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::directories::Directories;
use super::owners::{ShardId, Shards};
use super::sharding::Sharding;
use crate::error::{Error, Result};
use crate::format::writing::Defined;
use crate::format::zarr::{if_there, inside, key};
use crate::layout::Dims;
use crate::model::definition::{Definition, Kind};
use crate::storage::fresh::Caching;

/// The way in which a finished shard reaches the store.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Route {
    /// Rank 0 moves the shard in the commit.
    ByRoot,
    /// The owner moves the shard to a directory in the staging directory, which the commit makes the array's.
    WithNewArray,
    /// The owner moves the shard into the store, beyond the array's shape.
    BeyondShape,
}

pub(super) struct ShardedArray {
    pub definition: Definition,
    pub sharding: Sharding,
    /// The number of the epoch that has created the array, or 0 if an earlier job has.
    created: u64,
    /// The number of rows that the store may have from an earlier job, or from before steps were dropped.
    stored_rows: u64,
    /// The number of rows of particles now, and at the end of the last epoch. After steps have been dropped,
    /// both are too large for a while.
    rows: u64,
    sealed_rows: u64,
}

impl ShardedArray {
    /// Returns whether a later epoch can write to the same shards.
    pub fn lasts(&self) -> bool {
        self.definition.kind != Kind::Steps
    }

    /// Returns whether a shard lies wholly beyond the steps that have ended, or else beyond this many `rows`.
    fn is_beyond(&self, shard: u64, rows: u64) -> bool {
        match self.definition.kind {
            Kind::Steps => true,
            Kind::Particles => self.sharding.first_chunk(shard) * self.definition.grid.chunk[0] >= rows,
            Kind::Fixed => rows == 0,
        }
    }
}

pub(super) struct ShardedArrays {
    pub at: Arc<Directories>,
    all: Vec<ShardedArray>,
    /// The step that is being written.
    pub step: u64,
    /// The number of the last epoch that has been sealed.
    sealed: u64,
    /// The number of the last epoch that the program has asked to commit.
    pub marked: u64,
    /// The number of the last epoch that readers are known to see, or None while the store may lack its name.
    pub published: Option<u64>,
}

impl std::ops::Index<usize> for ShardedArrays {
    type Output = ShardedArray;

    fn index(&self, dataset: usize) -> &ShardedArray {
        &self.all[dataset]
    }
}

impl ShardedArrays {
    pub fn new(at: Directories, step: u64) -> Self {
        Self { at: Arc::new(at), all: Vec::new(), step, sealed: 0, marked: 0, published: None }
    }

    pub fn define(&mut self, Defined { definition, shard, rows, .. }: &Defined) {
        let is_particles = definition.kind == Kind::Particles;
        let stored_rows = rows.map_or(0, |rows| if is_particles { rows } else { u64::MAX });
        self.all.push(ShardedArray {
            definition: definition.clone(),
            sharding: Sharding::new(&definition.grid, *shard),
            created: if rows.is_some() { 0 } else { self.sealed + 1 },
            stored_rows,
            rows: stored_rows,
            sealed_rows: stored_rows,
        });
    }

    pub fn change_chunks(&mut self, dataset: usize, definition: &Definition, shard: Dims) {
        let array = &mut self.all[dataset];
        array.definition = definition.clone();
        array.sharding = Sharding::new(&definition.grid, shard);
    }

    pub fn grow(&mut self, dataset: usize, rows: u64) {
        let array = &mut self.all[dataset];
        array.definition.grid = array.definition.grid.with_length(rows);
        array.rows = rows;
    }

    /// Ends an epoch, after which this many `steps` have ended.
    pub fn seal(&mut self, steps: u64) {
        self.step = steps;
        self.sealed += 1;
        for array in &mut self.all {
            array.sealed_rows = array.rows;
        }
    }

    /// Records that the ranks have forgotten which shards they have written.
    pub fn note_all_stored(&mut self) {
        for array in &mut self.all {
            array.stored_rows = if array.definition.kind == Kind::Particles { array.rows } else { u64::MAX };
        }
    }

    /// Returns a shard's path in the store, for the current step.
    pub fn path(&self, (dataset, shard): ShardId) -> String {
        let array = &self.all[dataset];
        let step = (!array.lasts()).then_some(self.step);
        inside(&array.definition.name, &key(step.into_iter().chain(array.sharding.coords(shard))))
    }

    /// Returns the route of a shard's first version, if the epoch ends now.
    ///
    /// An owner moves its shards before it reports an epoch as written. No commit can therefore move a new
    /// array's directory until the owner has filled it, provided that no commit has been asked for so far.
    pub fn route(&self, (dataset, shard): ShardId) -> Route {
        let array = &self.all[dataset];
        let is_hidden = array.definition.kind != Kind::Fixed && array.is_beyond(shard, array.sealed_rows);
        if self.marked < array.created {
            Route::WithNewArray
        } else if is_hidden && self.published >= Some(array.created) {
            Route::BeyondShape
        } else {
            Route::ByRoot
        }
    }
}

impl Shards for ShardedArrays {
    fn may_be_stored(&self, (dataset, shard): ShardId) -> bool {
        let array = &self.all[dataset];
        !array.is_beyond(shard, array.stored_rows)
    }

    fn find(&self, shard: ShardId) -> Result<Option<u64>> {
        let path = self.at.target.join(self.path(shard));
        let directory = path.parent().unwrap_or(&path);
        let caching = Caching::at(directory);
        caching.revalidate_directory(directory);
        if_there(caching.size(&path)).map_err(|error| Error::io("open a shard", error))
    }
}
