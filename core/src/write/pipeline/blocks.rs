//! The blocks that a rank passes to one call, checked and sorted by dataset.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Target;
use crate::buffer::{Block, Streams, View};
use crate::error::{Error, Result};
use crate::layout::Regions;
use crate::model::definition::Definition;
use crate::write::engine::Engine;

/// The public call that a rank is in. All ranks must be in the same one.
#[derive(Clone, Copy, PartialEq, Hash, Serialize, Deserialize)]
pub(crate) enum Call {
    /// A write, with its dataset if it takes a single one.
    Write {
        only: Option<usize>,
        blocking: bool,
    },
    /// A write of compressed blocks to a dataset.
    Compressed(usize),
    Measure,
}

/// A rank's blocks of one dataset: their regions in the dataset, and their elements in memory.
pub(super) struct BlockList<'a> {
    pub regions: Regions,
    pub views: Vec<View<'a>>,
}

pub(crate) struct Blocks<'a> {
    pub(super) call: Call,
    /// The blocks, by the index of their dataset.
    pub(super) lists: BTreeMap<usize, BlockList<'a>>,
    pub(super) streams: Streams,
}

impl<'a> Blocks<'a> {
    /// Checks `blocks`, each of which comes with a handle of its dataset. `index_of` checks such a handle. Our
    /// stream then waits for the work on the blocks' streams.
    ///
    /// A solver waits for this loop in every write, so it allocates nothing for a block.
    pub fn resolve<D: Copy + PartialEq>(
        engine: &Engine,
        targets: &[Target],
        call: Call,
        blocks: impl ExactSizeIterator<Item = (D, Result<impl Borrow<Block<'a>>>)>,
        index_of: impl Fn(D) -> Result<usize>,
    ) -> Result<Self> {
        let gpu = engine.processor.gpu();
        let mut streams = Streams::default();
        let mut lists = BTreeMap::new();
        // A dataset most likely has as many blocks as the one before it.
        let mut expected = blocks.len();
        let mut current: Option<(D, &Definition, &mut BlockList<'a>)> = None;
        for (handle, block) in blocks {
            let (_, definition, list) = match current.take() {
                Some(same) if same.0 == handle => same,
                other => {
                    expected = other.map_or(expected, |(.., list)| list.views.len());
                    let dataset = index_of(handle)?;
                    let definition = &targets[dataset].definition;
                    let list = lists.entry(dataset).or_insert_with(|| BlockList {
                        regions: Regions::with_capacity(expected, definition.grid.ndim()),
                        views: Vec::with_capacity(expected),
                    });
                    (handle, definition, list)
                }
            };
            let blame = |error: &Error| error.clone().in_dataset(&definition.name);
            let resolved = block.as_ref().map_err(blame)?.borrow().resolve(definition, gpu, &mut streams);
            let (region, view) = resolved.as_ref().map_err(blame)?;
            list.regions.push(region);
            list.views.push(*view);
            current = Some((handle, definition, list));
        }
        streams.follow(gpu).map(|()| Self { call, lists, streams })
    }

    /// Returns the index of each dataset, in rising order, with the regions of its blocks.
    pub(super) fn regions(&self) -> impl Iterator<Item = (usize, &Regions)> {
        self.lists.iter().map(|(&dataset, list)| (dataset, &list.regions))
    }
}
