//! Lists a Zarr store for `info` and `verify`.

use std::collections::{BTreeMap, HashMap};

use super::ZarrSource;
use super::shards::Shards;
use crate::codec::Statistics;
use crate::error::Result;
use crate::format::reading::listing::{Inspect, ListedDataset, Listing, Purpose};
use crate::format::reading::{Located, Member, RecordedStatistics, Source, unreadable};
use crate::layout::{Selection, WideGrid};
use crate::model::definition::Role;

/// Returns whether a file of this name describes a group or an array, for Zarr or for gpuwrite.
fn is_metadata(name: &[u8]) -> bool {
    [&b"zarr.json"[..], b".z", b"gpuwrite"].iter().any(|start| name.starts_with(start))
}

impl Inspect for ZarrSource {
    fn list(&self, purpose: Purpose, threads: &rayon::ThreadPool) -> Result<Listing> {
        let mut listing = Listing::new(purpose);
        listing.writer = self.heading.writer.clone();
        (self as &dyn Source).walk(|path, member| {
            let listed = match member {
                Ok(Member::Dataset) => self.list_array(&path, threads, &mut listing),
                other => other.map(drop),
            };
            if let Err(error) = listed {
                listing.add_fault(&path, error.message());
            }
            Ok(())
        })?;
        if purpose != Purpose::Verify {
            // The store is measured last, after the listing has refreshed this host's view of its files.
            let mut measure = |name: &[u8], size| {
                listing.bytes += size;
                if is_metadata(name) {
                    listing.add_metadata(Some(size));
                }
            };
            self.store.for_each_file(&mut measure).map_err(unreadable)?;
        }
        Ok(listing)
    }

    fn is_replaced(&self) -> Result<bool> {
        self.store.refresh("");
        Ok(self.store.identity("").map_err(unreadable)? != Some(self.existing("")?.identity))
    }
}

impl ZarrSource {
    fn list_array(&self, path: &str, threads: &rayon::ThreadPool, listing: &mut Listing) -> Result<()> {
        let mut dataset = ListedDataset::new(self.describe(path)?);
        let located = self.locate(&dataset, &[&Selection::whole(&dataset.shape)], threads)?;
        let grid = dataset.grid()?;
        for chunk in &located.chunks {
            dataset.add_chunk(&grid.chunk_origin(chunk.number), chunk.file, chunk.entry, listing.purpose);
        }
        if let Purpose::Describe { with_chunks } = listing.purpose {
            let mut known = HashMap::new();
            if let Some(shards) = Shards::of(self.existing(path)?.array()?, &grid) {
                listing.add_metadata(Some(shards.index_bytes().saturating_mul(located.files.len() as u64)));
                if dataset.pipeline.ours {
                    let stored_bytes;
                    (known, stored_bytes) = shards.statistics(&located);
                    listing.add_metadata(Some(stored_bytes));
                }
            }
            dataset.statistics = Some(match dataset.role {
                Role::Steps => by_step(&grid, &located, &known, with_chunks),
                _ => RecordedStatistics { chunks: known.into_iter().collect(), ..Default::default() },
            });
        }
        for fault in &located.faults {
            listing.add_fault(path, fault);
        }
        dataset.files = located.files;
        listing.datasets.push(dataset);
        Ok(())
    }
}

/// Returns the statistics of each step whose stored chunks are all in `known`, which is by chunk number.
fn by_step(
    grid: &WideGrid,
    located: &Located,
    known: &HashMap<u64, Statistics>,
    with_chunks: bool,
) -> RecordedStatistics {
    let mut recorded = RecordedStatistics::default();
    let per_step = grid.counts.iter().skip(1).product::<u64>().max(1);
    for step in located.chunks.chunk_by(|a, b| a.number / per_step == b.number / per_step) {
        let chunks = step.iter().map(|chunk| Some((chunk.number % per_step, *known.get(&chunk.number)?)));
        if let Some(chunks) = chunks.collect::<Option<BTreeMap<_, _>>>() {
            recorded.add_step(step[0].number / per_step, chunks, with_chunks);
        }
    }
    recorded
}
