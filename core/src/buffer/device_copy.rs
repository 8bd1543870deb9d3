//! Strided copies within device memory.

use super::grains::{in_elements, in_grains};
use super::view::View;
use super::views::ChunkPiece;
use crate::cuda::abi::{GW_COPIED_GRAINS, GW_TILE_SIDE, GwCopy, GwMove};
use crate::cuda::{Gpu, argument};
use crate::error::{Error, Result};
use crate::layout::{Dims, Fate, StridedCopy, Strides};

/// The most bytes of one copy, whose kernel counts in 32 bits.
const MOST_BYTES: u64 = 1 << 30;
/// An axis that is shorter than this would leave most of a tile empty.
const SHORTEST_TILED_AXIS: u64 = 8;
/// The number of recent layouts among which a copy's own is looked for.
const REMEMBERED_LAYOUTS: usize = 8;

/// The copies that one kernel makes.
#[derive(Default)]
struct CopyTable {
    layouts: Vec<GwCopy>,
    moves: Vec<GwMove>,
    blocks: u64,
}

/// A copy's place in the tables.
#[derive(Clone, Copy)]
struct LayoutEntry {
    is_tiled: bool,
    index: u32,
    blocks: u64,
}

/// All that decides a copy's layout.
struct LayoutKey {
    shape: Dims,
    from: Strides,
    to: Strides,
    /// The element size, and the alignment that both addresses have.
    sizes: (usize, u32),
}

/// Copies that are queued together, so no two of them may write the same element. The boxes of an AMR level
/// mostly lie alike in memory, so they share a few layouts, and each costs little more than its addresses.
#[derive(Default)]
pub(crate) struct DeviceCopies {
    plain: CopyTable,
    tiled: CopyTable,
    recent: Vec<(LayoutKey, LayoutEntry)>,
    narrows: bool,
}

/// Returns whether neighbours along a view's last axis lie further apart in memory than those along another,
/// long axis. Kernels read such a view far faster after it has been copied to C order.
pub(crate) fn is_transposed(view: &View<'_>) -> bool {
    let (shape, strides) = (view.shape(), view.strides());
    let mut axes = shape.iter().zip(&strides).rev().filter(|axis| *axis.0 > 1);
    axes.next().is_some_and(|(_, last)| {
        axes.any(|(&length, stride)| {
            length >= SHORTEST_TILED_AXIS && *stride != 0 && stride.abs() < last.abs()
        })
    })
}

/// If a copy is a transposition, moves the axis that is fastest in the source to the second place, and
/// returns the number of tiles.
fn arrange_in_tiles(layout: &mut GwCopy) -> Option<u64> {
    let is_long = |&axis: &usize| u64::from(layout.length[axis]) >= SHORTEST_TILED_AXIS;
    // The first axis counts the grains of a run, and an element that is a single grain leaves it unused.
    let first = usize::from(layout.length[0] == 1);
    let candidates =
        (first..layout.ndim as usize).filter(is_long).filter(|&axis| layout.from_stride[axis] != 0);
    let fastest = candidates.min_by_key(|&axis| layout.from_stride[axis].abs())?;
    if fastest == first || !is_long(&first) {
        return None;
    }
    for (place, axis) in [(0, first), (1, fastest)] {
        layout.length.swap(place, axis);
        layout.from_stride.swap(place, axis);
        layout.to_stride.swap(place, axis);
    }
    let [rows, columns] = [0, 1].map(|axis| u64::from(layout.length[axis]));
    let side = GW_TILE_SIDE.into();
    Some(layout.grains / (rows * columns) * rows.div_ceil(side) * columns.div_ceil(side))
}

impl DeviceCopies {
    /// Returns copies that convert float64 to float32, as HDF5 does.
    pub fn narrowing() -> Self {
        Self { narrows: true, ..Self::default() }
    }

    /// Adds the copy of a view on the device to the array with `strides` at `address`.
    pub fn add(&mut self, view: &View<'_>, address: u64, strides: &Strides) {
        self.add_pieces(&[ChunkPiece::borrowing(0, view)], address, strides);
    }

    /// Adds the copies of pieces on the device to their places in the chunk with `strides` at `chunk`. Returns the
    /// size of all the pieces.
    pub fn add_pieces(&mut self, pieces: &[ChunkPiece<'_>], chunk: u64, strides: &Strides) -> u64 {
        let mut total = 0;
        let mut last: Option<(&View<'_>, _, LayoutEntry, u64)> = None;
        for piece in pieces {
            let layout = piece.layout();
            let address = chunk + piece.first * layout.element_bytes() as u64;
            let sizes = (layout.element_bytes(), (piece.address() | address | 16).trailing_zeros());
            if !last.is_some_and(|last| std::ptr::eq(last.0, layout) && last.1 == sizes) {
                let is_same = |key: &LayoutKey| {
                    key.sizes == sizes
                        && layout.has_layout(&key.shape, &key.from)
                        && key.to.iter().eq(strides)
                };
                let known = self.recent.iter().rev().find(|known| is_same(&known.0));
                last = known.map(|&(_, entry)| (layout, sizes, entry, layout.bytes() as u64));
            }
            if let Some((.., entry, bytes)) = last {
                self.add_move(entry, piece.address(), address);
                total += bytes;
            } else {
                self.add_with_new_layout(&piece.view(), address, strides, sizes);
                total += layout.bytes() as u64;
            }
        }
        total
    }

    fn add_with_new_layout(&mut self, view: &View<'_>, address: u64, strides: &Strides, sizes: (usize, u32)) {
        let bytes = view.bytes() as u64;
        if bytes == 0 {
            return;
        }
        let most_elements = MOST_BYTES / sizes.0 as u64;
        let fate =
            |copy: &StridedCopy| if copy.elements() > most_elements { Fate::Halve } else { Fate::Keep };
        for copy in view.copy_to(address, strides).divide(fate) {
            let entry = self.add_layout(&copy, sizes.0);
            self.add_move(entry, copy.from, copy.to);
            if bytes <= MOST_BYTES {
                self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED_LAYOUTS - 1));
                let key = LayoutKey { shape: view.shape(), from: view.strides(), to: *strides, sizes };
                self.recent.push((key, entry));
            }
        }
    }

    fn table(&mut self, is_tiled: bool) -> &mut CopyTable {
        if is_tiled { &mut self.tiled } else { &mut self.plain }
    }

    fn add_layout(&mut self, copy: &StridedCopy, element_bytes: usize) -> LayoutEntry {
        let mut layout = match self.narrows {
            true => in_elements(copy, element_bytes),
            false => in_grains(copy, element_bytes, |widest| widest),
        };
        let tiles = if self.narrows { None } else { arrange_in_tiles(&mut layout) };
        let layouts = &mut self.table(tiles.is_some()).layouts;
        layouts.push(layout);
        LayoutEntry {
            is_tiled: tiles.is_some(),
            index: (layouts.len() - 1) as u32,
            blocks: tiles.unwrap_or(layout.grains.div_ceil(GW_COPIED_GRAINS.into())),
        }
    }

    #[inline]
    fn add_move(&mut self, entry: LayoutEntry, from_dev: u64, to_dev: u64) {
        let table = self.table(entry.is_tiled);
        table.moves.push(GwMove { from_dev, to_dev, layout: entry.index, first_block: table.blocks as u32 });
        table.blocks += entry.blocks;
    }

    /// Queues the copies on our stream.
    ///
    /// # Safety
    /// Each view must stay readable, and each array must be ours to write, until the stream has done this work.
    pub unsafe fn queue(self, gpu: &Gpu) -> Result<()> {
        let plain = if self.narrows { "gw_narrow" } else { "gw_copy" };
        for (kernel, table) in [(plain, self.plain), ("gw_transpose", self.tiled)] {
            if table.moves.is_empty() {
                continue;
            }
            let count = u32::try_from(table.moves.len()).map_err(Error::internal)?;
            let (_tables, [layouts, moves]) = gpu.upload_together([&table.layouts, &table.moves])?;
            let arguments = &mut [argument(&layouts), argument(&moves), argument(&count)];
            // SAFETY: the caller vouches for both sides of each copy. Buffers that go back to the pool are only
            // reused by later work on this stream.
            unsafe { gpu.stream.launch(kernel, table.blocks, arguments) }?;
        }
        Ok(())
    }
}

/// Appends the elements of `views` to `bytes`, in C order. Only views on the host need no `gpu`.
pub(crate) fn download(gpu: Option<&Gpu>, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()> {
    for views in views.chunk_by(|a, b| a.memory() == b.memory()) {
        let Some(gpu) = gpu.filter(|_| views[0].is_on_device()) else {
            views.iter().for_each(|view| view.append_to(bytes));
            continue;
        };
        let total: usize = views.iter().map(View::bytes).sum();
        let buffer = gpu.take(total as u64)?;
        let mut copies = DeviceCopies::default();
        let mut offset = 0;
        for view in views {
            copies.add(view, buffer.span(offset, view.bytes()), &view.packed_strides());
            offset += view.bytes() as u64;
        }
        let start = bytes.len();
        bytes.resize(start + total, 0);
        // SAFETY: each copy writes its own span of the buffer, and the download waits for the stream.
        let queued = unsafe { copies.queue(gpu) };
        queued.and(gpu.stream.download(&buffer, 0, &mut bytes[start..]))?;
    }
    Ok(())
}
