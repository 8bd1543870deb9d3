//! Rank 0 hands out addresses in an HDF5 file, and has its chunks indexed.

use crate::codec::encode_fill;
use crate::error::{Error, Result};
use crate::format::hdf5::vfd::BackingStore;
use crate::format::writing::entry::Entry;
use crate::format::writing::metadata::Metadata;
use crate::format::writing::{ChunkList, Io};
use crate::layout::Region;
use crate::storage::Extent;
use crate::system::signals::HeldBack;
use crate::write::catalog::Catalog;

/// Batches are aligned to stripes only if their mean size is at least this many stripes, so that the gaps
/// stay small.
const STRIPES_WORTH_ALIGNING: u64 = 8;

/// The file-space allocator: all that placing chunks needs while the metadata thread is busy with the index.
#[derive(Clone)]
pub(crate) struct Allocator {
    pub backing_store: std::sync::Arc<BackingStore>,
    pub io: Io,
    pub stripe: Option<u64>,
}

impl Catalog {
    pub(super) fn find(&self, dataset: usize, number: u64) -> Option<Extent> {
        self.datasets[dataset].stored.get(&number).copied()
    }

    /// Allocates file space for the ranks' batches, and queues their indexing. Returns a base address and an
    /// alignment, which is at least `page`. The batches follow each other from the base address, and the size
    /// of each is rounded up to the alignment.
    pub(super) fn place(&mut self, batches: &[ChunkList], page: u64) -> Result<(u64, u64)> {
        let Allocator { backing_store, io, stripe } =
            self.allocator.clone().ok_or_else(|| Error::internal("a store has no addresses"))?;
        let mean = batches.iter().map(ChunkList::bytes).sum::<u64>() / batches.len().max(1) as u64;
        let stripe = stripe.filter(|stripe| mean / STRIPES_WORTH_ALIGNING >= *stripe);
        let alignment = stripe.map_or(page, |stripe| stripe.next_multiple_of(page));
        let range = |chunks: &ChunkList| chunks.bytes().next_multiple_of(alignment);
        let bytes = batches.iter().map(range).sum();
        let base = backing_store.space.reserve(bytes, alignment);
        if io == Io::MpiIo {
            // On a full disk, Open MPI's collective write may hang or report success.
            let _limit = HeldBack::file_size_signal();
            backing_store.disk(false).preallocate(base, bytes)?;
        }
        let mut address = base;
        for chunks in batches {
            self.index_batch(&backing_store, chunks, address)?;
            address += range(chunks);
        }
        Ok((base, alignment))
    }

    fn index_batch(
        &mut self,
        backing_store: &BackingStore,
        chunks: &ChunkList,
        mut address: u64,
    ) -> Result<()> {
        let (mut sizes, mut summaries) = (&chunks.sizes[..], &chunks.summaries[..]);
        let mut work = Vec::with_capacity(chunks.cells.len());
        for (dataset, cells) in &chunks.cells {
            let count = cells.iter().map(Region::volume).sum::<u64>() as usize;
            let entry = &mut self.datasets[*dataset];
            let placed = enter(
                entry,
                backing_store,
                cells,
                sizes.split_off(..count).unwrap_or_default(),
                &mut address,
            )?;
            let notes = entry.summarise(cells, summaries.split_off(..count).unwrap_or_default());
            work.push((entry.definition.name.clone(), entry.definition.grid, placed, notes));
        }
        self.later(move |metadata| {
            let Metadata::Hdf5(index) = metadata else { return Ok(()) };
            for (name, grid, placed, notes) in work {
                let dataset = index.dataset(&name)?;
                placed
                    .into_iter()
                    .try_for_each(|(number, extent)| dataset.index_chunk(&grid.origin(number), extent))?;
                index.note(notes)?;
            }
            Ok(())
        });
        Ok(())
    }
}

/// Records one dataset's chunks, which lie from `address` on, and advances `address` past them. `cells` holds
/// their chunk coordinates. Returns the chunks' numbers and extents.
fn enter(
    Entry { definition, stored, .. }: &mut Entry,
    backing_store: &BackingStore,
    cells: &[Region],
    sizes: &[u32],
    address: &mut u64,
) -> Result<Vec<(u64, Extent)>> {
    let (mut placed, mut emptied) = (Vec::with_capacity(sizes.len()), Vec::new());
    for (cell, &size) in cells.iter().flat_map(|cells| cells.points()).zip(sizes) {
        let number = definition.grid.number(&cell);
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
        let (bytes, _limit) = (encode_fill(&definition.format)?, HeldBack::file_size_signal());
        for number in emptied {
            let address = backing_store.space.reserve(bytes.len() as u64, 1);
            backing_store.disk(false).write(address, &bytes)?;
            placed.push((number, Extent { address, size: bytes.len() as u32 }));
        }
    }
    stored.extend(placed.iter().copied());
    Ok(placed)
}
