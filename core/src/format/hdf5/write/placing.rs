//! Rank 0 hands out addresses in an HDF5 file, and has its chunks indexed.

use std::sync::Arc;

use super::metadata::Hdf5Metadata;
use super::notes::chunk_notes;
use crate::codec::encode_fill;
use crate::error::Result;
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::{ChunkList, DatasetRecord, MetadataThread, OnRoot};
use crate::layout::Region;
use crate::storage::{Extent, FileOptions, Io, stripes};
use crate::system::signals::HeldBack;

/// Batches are aligned to stripes only if their mean size is at least this many stripes, so that the gaps
/// stay small.
const STRIPES_WORTH_ALIGNING: u64 = 8;

/// The file-space allocator: all that placing chunks needs while the metadata thread is busy with the index.
pub(super) struct Allocator {
    backing_store: Arc<BackingStore>,
    io: Io,
    stripe: Option<u64>,
}

impl Allocator {
    pub fn new(metadata: &MetadataThread, options: &FileOptions) -> Result<Self> {
        let backing_store =
            metadata.now(|committer| Ok(committer.metadata_as::<Hdf5Metadata>()?.backing_store.clone()))?;
        let stripe = stripes::size(backing_store.disk(false).file, options);
        Ok(Self { backing_store, io: options.io, stripe })
    }

    /// Allocates file space for the ranks' batches, and queues their indexing. Returns a base address and an
    /// alignment, which is at least `page`. The batches follow each other from the base address, and the size
    /// of each is rounded up to the alignment.
    pub fn place(&self, root: &mut OnRoot<'_>, batches: &[ChunkList], page: u64) -> Result<(u64, u64)> {
        let Self { backing_store, io, stripe } = self;
        let mean = batches.iter().map(ChunkList::bytes).sum::<u64>() / batches.len().max(1) as u64;
        let stripe = stripe.filter(|stripe| mean / STRIPES_WORTH_ALIGNING >= *stripe);
        let alignment = stripe.map_or(page, |stripe| stripe.next_multiple_of(page));
        let range = |chunks: &ChunkList| chunks.bytes().next_multiple_of(alignment);
        let bytes = batches.iter().map(range).sum();
        let base = backing_store.space.reserve(bytes, alignment);
        if *io == Io::MpiIo {
            // On a full disk, Open MPI's collective write may hang or report success.
            let _limit = HeldBack::file_size_signal();
            backing_store.disk(false).preallocate(base, bytes)?;
        }
        let mut address = base;
        for chunks in batches {
            self.index_batch(root, chunks, address)?;
            address += range(chunks);
        }
        Ok((base, alignment))
    }

    /// Records a batch that lies at `address`, and queues the work for each of its chunks, because all ranks
    /// wait for this function.
    fn index_batch(&self, root: &mut OnRoot<'_>, chunks: &ChunkList, mut address: u64) -> Result<()> {
        let mut sizes = &chunks.sizes[..];
        let mut summaries = &chunks.summaries[..];
        let mut work = Vec::with_capacity(chunks.chunk_boxes.len());
        for (dataset, chunk_boxes) in &chunks.chunk_boxes {
            let count = chunk_boxes.iter().map(Region::volume).sum::<u64>() as usize;
            let record = &mut root.datasets[*dataset];
            let sizes = sizes.split_off(..count).unwrap_or_default();
            let placed = enter(record, &self.backing_store, chunk_boxes, sizes, &mut address)?;
            let summaries = summaries.split_off(..count).unwrap_or_default().to_vec();
            record.note_errors(&summaries);
            work.push((
                record.definition.clone(),
                record.rows.clone(),
                chunk_boxes.clone(),
                summaries,
                placed,
            ));
        }
        root.metadata.later(move |committer| {
            let metadata = committer.metadata_as::<Hdf5Metadata>()?;
            for (definition, rows, chunk_boxes, summaries, placed) in work {
                let dataset = metadata.dataset(&definition.name)?;
                for (number, extent) in placed {
                    dataset.index_chunk(&definition.grid.chunk_origin(number), extent)?;
                }
                metadata.note(chunk_notes(&definition, metadata.step(), rows, &chunk_boxes, &summaries))?;
            }
            Ok(())
        });
        Ok(())
    }
}

/// Records one dataset's chunks, which lie from `address` on, and advances `address` past them. `chunk_boxes` holds
/// their chunk coordinates. Returns the chunks' numbers and extents.
fn enter(
    DatasetRecord { definition, stored, .. }: &mut DatasetRecord,
    backing_store: &BackingStore,
    chunk_boxes: &[Region],
    sizes: &[u32],
    address: &mut u64,
) -> Result<Vec<(u64, Extent)>> {
    let mut placed = Vec::with_capacity(sizes.len());
    let mut emptied = Vec::new();
    for (coords, &size) in chunk_boxes.iter().flat_map(|chunk_boxes| chunk_boxes.points()).zip(sizes) {
        let number = definition.grid.number(&coords);
        if size > 0 {
            placed.push((number, Extent { address: *address, size }));
            *address += u64::from(size);
        } else if stored.contains_key(&number) {
            emptied.push(number);
        }
    }
    if !emptied.is_empty() {
        // HDF5 cannot delete a chunk, so a stored chunk that now holds only the fill value must be stored
        // again.
        let bytes = encode_fill(&definition.format)?;
        let _limit = HeldBack::file_size_signal();
        for number in emptied {
            let address = backing_store.space.reserve(bytes.len() as u64, 1);
            backing_store.disk(false).write(address, &bytes)?;
            placed.push((number, Extent { address, size: bytes.len() as u32 }));
        }
    }
    stored.extend(placed.iter().copied());
    Ok(placed)
}
