//! Copies of a caller's elements that outlast the call, such as the pieces of a chunk that is not complete.

use std::sync::{Arc, Weak};

use super::device_copy::{DeviceCopies, download};
use super::view::View;
use crate::cuda::{DeviceBuffer, Gpu, Memory};
use crate::error::Result;
use crate::system::memory::{Claim, HostBudget};
use crate::system::pool::Lease;

/// The largest size of the slabs of device memory that small copies share.
const SLAB_BYTES: u64 = 4 << 20;
/// The memory that describes one kept view, here and in the pipeline.
const BYTES_PER_VIEW: u64 = 512;

/// Makes the copies, and counts their memory. Elements on the device stay there while they fit in the
/// keeper's share of the working memory, and all others are kept on the host.
pub struct Keeper {
    gpu: Option<Arc<Gpu>>,
    /// The share of the working memory on the device.
    on_device: Arc<HostBudget>,
    /// The share of the working memory on the host, and the budget that takes over when that share is full.
    on_host: [Arc<HostBudget>; 2],
    /// The latest slab, and the number of its bytes that are taken.
    slab: (Weak<Slab>, u64),
    /// Whether copies have been queued on the device since the last [`wait`](Self::wait).
    is_copying: bool,
}

struct Slab {
    buffer: Lease<DeviceBuffer>,
    _claim: Claim,
}

/// The copies of some views.
pub struct Kept {
    views: Vec<View<'static>>,
    _slab: Option<Arc<Slab>>,
    _bytes: Vec<u8>,
    _claim: Option<Claim>,
}

impl Kept {
    /// Returns the copies, in the order of their views. Kernels that are queued on our stream may go on reading
    /// them after this value is dropped.
    pub fn views(&self) -> &[View<'_>] {
        &self.views
    }
}

impl Keeper {
    /// Makes a keeper that takes `share` bytes of the working memory, and then what `host` allows.
    pub(crate) fn new(gpu: Option<Arc<Gpu>>, share: u64, host: Arc<HostBudget>) -> Self {
        let own_share = || HostBudget::new(Some(share), 1);
        Self {
            gpu,
            on_device: own_share(),
            on_host: [own_share(), host],
            slab: (Weak::new(), 0),
            is_copying: false,
        }
    }

    /// Waits until the views of all earlier calls have been read.
    pub fn wait(&mut self) -> Result<()> {
        let is_copying = std::mem::take(&mut self.is_copying);
        self.gpu.as_ref().filter(|_| is_copying).map_or(Ok(()), |gpu| gpu.stream.synchronize())
    }

    /// Returns whether this many more bytes can be kept within the budgets.
    pub fn can_keep(&self, bytes: u64) -> bool {
        self.on_host.iter().any(|budget| budget.claimed() + bytes + BYTES_PER_VIEW <= budget.limit())
    }

    /// Copies `views`, even beyond the budgets. Device memory is read in the order of our stream, like a batch's.
    pub fn keep(&mut self, views: &[View<'_>]) -> Result<Kept> {
        let padded = |view: &View<'_>| view.bytes().next_multiple_of(16) as u64;
        let place = match views.iter().all(View::is_on_device) && !views.is_empty() {
            true => self.place_on_device(views.iter().map(padded).sum())?,
            false => None,
        };
        let mut kept = Vec::with_capacity(views.len());
        let mut bytes = Vec::new();
        if let Some((gpu, (slab, offset))) = self.gpu.as_deref().zip(place.as_ref()) {
            let mut copies = DeviceCopies::default();
            let mut offset = *offset;
            for view in views {
                let address = slab.buffer.span(offset, view.bytes());
                copies.add(view, address, &view.packed_strides());
                // SAFETY: the copy goes to this place before any later work on our stream. `Kept` holds the slab.
                kept.push(unsafe { view.packed_at(address, Memory::Device) });
                offset += padded(view);
            }
            self.is_copying = true;
            // SAFETY: each copy writes its own span of the slab. Before its caller may change the views, a write
            // calls `wait`, or makes the caller's streams wait for ours.
            unsafe { copies.queue(gpu) }?;
        } else {
            bytes.reserve_exact(views.iter().map(View::bytes).sum());
            download(self.gpu.as_deref(), views, &mut bytes)?;
            let mut address = bytes.as_ptr() as u64;
            for view in views {
                // SAFETY: the elements are at this place in `bytes`, which `Kept` holds and never changes.
                kept.push(unsafe { view.packed_at(address, Memory::Host) });
                address += view.bytes() as u64;
            }
        }
        let cost = bytes.len() as u64 + BYTES_PER_VIEW * views.len() as u64;
        let claim = self.on_host.iter().find_map(|budget| budget.claim(cost));
        Ok(Kept { views: kept, _slab: place.map(|place| place.0), _bytes: bytes, _claim: claim })
    }

    /// Returns a slab and the offset of `bytes` unused bytes in it, unless the device's share is full.
    fn place_on_device(&mut self, bytes: u64) -> Result<Option<(Arc<Slab>, u64)>> {
        let usual = SLAB_BYTES.min(self.on_device.limit() / 8);
        let taken = self.slab.1;
        if let Some(slab) = self.slab.0.upgrade().filter(|_| taken + bytes <= usual) {
            self.slab.1 += bytes;
            return Ok(Some((slab, taken)));
        }
        let size = bytes.max(usual);
        let Some((gpu, claim)) = self.gpu.as_ref().zip(self.on_device.claim(size)) else { return Ok(None) };
        let slab = Arc::new(Slab { buffer: gpu.take(size)?, _claim: claim });
        self.slab = (Arc::downgrade(&slab), bytes);
        Ok(Some((slab, 0)))
    }
}
