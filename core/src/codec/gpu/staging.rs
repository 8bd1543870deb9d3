//! Makes device copies of what the encoder cannot read in place: host memory, and chunks in several pieces.

use super::geometry::is_aligned;
use super::tables::Readable;
use crate::buffer::{View, in_grains};
use crate::codec::{ChunkFormat, ChunkSource, Part};
use crate::cuda::abi::{GW_BLOCK_THREADS, GwCopy};
use crate::cuda::{DeviceBuffer, Gpu, Memory, argument};
use crate::error::Result;
use crate::layout::{Dims, Order, offset_of};
use crate::system::pool::Lease;

/// The number of bytes of host memory that are packed and uploaded at a time. They stay in the CPU's cache, and
/// their buffer's pages are touched only once.
const UPLOAD_BYTES: usize = 4 << 20;

/// The buffers that one batch is staged in. The views that a `Staging` returns are valid until it is dropped.
pub(super) struct Staging<'g> {
    gpu: &'g Gpu,
    buffers: Vec<Lease<DeviceBuffer>>,
}

fn views_of<'s, 'a>(source: &'s mut ChunkSource<'a>) -> impl Iterator<Item = &'s mut View<'a>> {
    let (base, pieces) = match source {
        ChunkSource::Direct(view) => (Some(view), &mut [][..]),
        ChunkSource::Pieces { before, pieces } => (before.as_mut(), &mut pieces[..]),
    };
    base.into_iter().chain(pieces.iter_mut().map(|piece| &mut piece.1))
}

/// # Safety
/// The device must hold an array of this shape at `address` for as long as the view is used.
unsafe fn packed_on_device<'a>(address: u64, shape: Dims, element_bytes: usize) -> View<'a> {
    // SAFETY: passed on from the caller.
    unsafe {
        View::new(address, shape, Order::C.strides(&shape, element_bytes), element_bytes, Memory::Device)
    }
}

/// Describes a copy of `view` to the array with `strides` at `address`. The copy moves the largest grains, of
/// up to 16 bytes, that the alignment allows.
fn copy_to(view: &View<'_>, address: u64, strides: &[i64]) -> GwCopy {
    copy_in_grains(view, address, strides, |widest| widest)
}

/// Describes the same copy with the grains that `choose` gives, from the widest that the alignment allows.
pub(super) fn copy_in_grains(
    view: &View<'_>,
    address: u64,
    strides: &[i64],
    choose: impl Fn(u64) -> u64,
) -> GwCopy {
    in_grains(&view.copy_to(address, strides), view.element_bytes(), choose)
}

impl<'g> Staging<'g> {
    pub fn new(gpu: &'g Gpu) -> Self {
        Self { gpu, buffers: Vec::new() }
    }

    /// Uploads the views that are on the host, and points them at their copies on the device.
    fn upload_host_views<'v, 'a: 'v>(&mut self, views: impl Iterator<Item = &'v mut View<'a>>) -> Result<()> {
        let on_host: Vec<&mut View<'a>> = views.filter(|view| view.memory() == Memory::Host).collect();
        let total: usize = on_host.iter().map(|view| view.bytes().next_multiple_of(16)).sum();
        if total == 0 {
            return Ok(());
        }
        let buffer = self.gpu.take(total as u64)?;
        let mut packed = Vec::with_capacity(total.min(2 * UPLOAD_BYTES));
        let mut uploaded = 0;
        for view in on_host {
            let address = buffer.span((uploaded + packed.len()) as u64, view.bytes());
            for piece in view.boxes(UPLOAD_BYTES as u64) {
                piece.append_to(&mut packed);
                if packed.len() >= UPLOAD_BYTES {
                    self.gpu.stream.upload_at(&packed, &buffer, uploaded as u64)?;
                    uploaded += packed.len();
                    packed.clear();
                }
            }
            packed.resize((uploaded + packed.len()).next_multiple_of(16) - uploaded, 0);
            // SAFETY: the view is packed to this place in a buffer that `self` keeps.
            *view = unsafe { packed_on_device(address, view.shape(), view.element_bytes()) };
        }
        if !packed.is_empty() {
            self.gpu.stream.upload_at(&packed, &buffer, uploaded as u64)?;
        }
        self.buffers.push(buffer);
        Ok(())
    }

    /// Returns the chunks as views that the encoder can read. Chunks that have no such view are uploaded or
    /// assembled first.
    pub fn make_readable<'a>(&mut self, parts: &'a [Part<'a>]) -> Result<Vec<Readable<'a>>> {
        let mut sources: Vec<(&ChunkFormat, ChunkSource<'a>)> = Vec::with_capacity(parts.len());
        for part in parts {
            sources.extend(part.sources.iter().map(|source| (&part.format, source.clone())));
        }
        self.upload_host_views(sources.iter_mut().flat_map(|source| views_of(&mut source.1)))?;

        let (mut readable, mut loose) = (Vec::with_capacity(sources.len()), Vec::new());
        for (format, source) in sources {
            match source {
                ChunkSource::Direct(view) if is_aligned(&view) => {
                    readable.push(Readable { format, view, is_assembled: false });
                }
                _ => {
                    for chunk in format.one_by_one(&[source]) {
                        let view = View::packed(&[], Dims::from_iter([0]), format.element_bytes);
                        loose.push((readable.len(), chunk));
                        readable.push(Readable { format, view, is_assembled: true });
                    }
                }
            }
        }
        if !loose.is_empty() {
            self.assemble(&loose, &mut readable)?;
        }
        Ok(readable)
    }

    /// Assembles each source in `loose` as one chunk on the device. That chunk becomes the view of the entry
    /// in `readable` whose index comes with the source.
    fn assemble(&mut self, loose: &[(usize, ChunkSource<'_>)], readable: &mut [Readable<'_>]) -> Result<()> {
        let formats: Vec<&ChunkFormat> = loose.iter().map(|chunk| readable[chunk.0].format).collect();
        let buffer = self.gpu.take(formats.iter().map(|format| format.bytes().next_multiple_of(16)).sum())?;
        let fill_values = self.gpu.upload(&formats.iter().map(|format| format.fill).collect::<Vec<_>>())?;
        let (mut beneath, mut on_top, mut next) = (Vec::new(), Vec::new(), 0);
        for (index, ((slot, source), format)) in loose.iter().zip(formats).enumerate() {
            let chunk = buffer.span(next, format.bytes() as usize);
            next += format.bytes().next_multiple_of(16);
            let strides = Order::C.strides(&format.shape, format.element_bytes);
            let mut place = |at: &[u64], view: &View<'_>| {
                on_top.push(copy_to(view, chunk + offset_of(at, &strides) as u64, &strides));
                view.bytes() as u64
            };
            let (given, before) = match source {
                ChunkSource::Direct(view) => (place(&[], view), None),
                ChunkSource::Pieces { before, pieces } => {
                    (pieces.iter().map(|(at, view)| place(at, view)).sum(), *before)
                }
            };
            if given < format.bytes() {
                let (value, no_strides) =
                    (fill_values.span(16 * index as u64, 16), strides.iter().map(|_| 0));
                // SAFETY: every element is this one value.
                let fill = unsafe {
                    View::new(value, format.shape, no_strides.collect(), format.element_bytes, Memory::Device)
                };
                beneath.push(copy_to(&before.unwrap_or(fill), chunk, &strides));
            }
            // SAFETY: the chunk is assembled at this place in a buffer that `self` keeps.
            readable[*slot].view = unsafe { packed_on_device(chunk, format.shape, format.element_bytes) };
        }
        self.buffers.push(buffer);
        self.copy(&beneath)?;
        self.copy(&on_top)
    }

    /// Appends the elements of views on the device to `bytes`, in C order.
    pub fn download(&self, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()> {
        let total: usize = views.iter().map(View::bytes).sum();
        let buffer = self.gpu.take(total as u64)?;
        let mut offset = 0;
        let mut copies = Vec::with_capacity(views.len());
        for view in views {
            let strides = Order::C.strides(&view.shape(), view.element_bytes());
            copies.push(copy_to(view, buffer.span(offset, view.bytes()), &strides));
            offset += view.bytes() as u64;
        }
        self.copy(&copies)?;
        let start = bytes.len();
        bytes.resize(start + total, 0);
        self.gpu.stream.download(&buffer, 0, &mut bytes[start..])
    }

    fn copy(&self, copies: &[GwCopy]) -> Result<()> {
        const GRAINS_PER_THREAD: u64 = 8;
        if copies.is_empty() {
            return Ok(());
        }
        let count = copies.len() as u64;
        let mean_grains = copies.iter().map(|copy| copy.grains).sum::<u64>().div_ceil(count);
        let blocks_each = mean_grains.div_ceil(GRAINS_PER_THREAD * u64::from(GW_BLOCK_THREADS)) as u32;
        let table = self.gpu.upload(copies)?;
        let address = table.address();
        // SAFETY: each copy reads a view on the device, and writes a span of one of our buffers.
        unsafe {
            self.gpu.stream.launch(
                "gw_copy",
                count * u64::from(blocks_each),
                &mut [argument(&address), argument(&blocks_each)],
            )
        }
    }
}
