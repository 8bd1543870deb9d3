//! Memory into which boxes of datasets are loaded before they are written: on the GPU if there is one, and
//! otherwise on the host.

use std::sync::Arc;

use super::Block;
use super::destination::Destination;
use crate::cuda::{DeviceBuffer, Gpu};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::{Order, Region};
use crate::system::pool::Lease;

/// The owner of the memory. It holds the boxes that were loaded last.
pub struct BoxBuffer {
    gpu: Option<Arc<Gpu>>,
    /// The host buffer. Its `u128` elements give it the alignment that the encoder prefers.
    host: Vec<u128>,
    device: Option<Lease<DeviceBuffer>>,
}

/// A box of a dataset, and the way in which its elements are to lie in memory.
#[derive(Clone, Copy)]
pub struct BoxLayout {
    pub region: Region,
    pub dtype: DType,
    pub order: Order,
}

/// The memory for one box.
pub struct BoxSlot<'s> {
    pub(super) layout: BoxLayout,
    /// The box's bytes on the host. With a GPU, they only serve for uploads.
    pub(super) host: &'s mut [u8],
    pub(super) device: Option<DevicePlace<'s>>,
}

#[derive(Clone, Copy)]
pub(super) struct DevicePlace<'s> {
    pub gpu: &'s Gpu,
    buffer: &'s DeviceBuffer,
    offset: u64,
    /// The address at `offset`. The buffer has space for the slot's box there.
    pub address: u64,
}

impl BoxLayout {
    pub fn bytes(&self) -> usize {
        self.region.volume() as usize * self.dtype.size()
    }

    fn padded_bytes(&self) -> usize {
        self.bytes().next_multiple_of(size_of::<u128>())
    }
}

impl BoxBuffer {
    pub fn new(gpu: Option<Arc<Gpu>>) -> Self {
        Self { gpu, host: Vec::new(), device: None }
    }

    /// Makes a slot for each of `boxes`, has `fill` put the elements there, and waits until they have
    /// arrived.
    pub fn load(
        &mut self,
        boxes: &[BoxLayout],
        fill: impl FnOnce(&mut [BoxSlot<'_>]) -> Result<()>,
    ) -> Result<Vec<BoxSlot<'_>>> {
        let total: usize = boxes.iter().map(BoxLayout::padded_bytes).sum();
        let gpu = self.gpu.as_deref().filter(|_| total > 0);
        // Each old buffer goes before the new one comes, so that the two never take memory at once.
        self.device = None;
        if let Some(gpu) = gpu {
            self.device = Some(gpu.take(total as u64)?);
            // Earlier work on the GPU's stream may still be using a buffer from the pool.
            gpu.stream.synchronize()?;
        }
        if size_of_val(&self.host[..]) < total {
            // Pages that are never used take no memory.
            self.host = Vec::new();
            self.host = vec![0; total / size_of::<u128>()];
        }

        let mut unused: &mut [u8] = bytemuck::cast_slice_mut(&mut self.host);
        let mut offset = 0;
        let mut slots = Vec::new();
        for &layout in boxes {
            let padded;
            (padded, unused) = unused.split_at_mut(layout.padded_bytes());
            let device = gpu.zip(self.device.as_deref()).map(|(gpu, buffer)| DevicePlace {
                gpu,
                buffer,
                offset,
                address: buffer.span(offset, layout.bytes()),
            });
            slots.push(BoxSlot { layout, host: &mut padded[..layout.bytes()], device });
            offset += layout.padded_bytes() as u64;
        }
        fill(&mut slots)?;
        if let Some(gpu) = gpu {
            gpu.stream.synchronize()?;
        }
        Ok(slots)
    }
}

impl BoxSlot<'_> {
    /// Has `fill` write the box's bytes on the host, and uploads them if the slot is on a GPU.
    pub fn fill_on_host(&mut self, fill: impl FnOnce(&Region, &mut [u8]) -> Result<()>) -> Result<()> {
        fill(&self.layout.region, self.host)?;
        match self.device {
            Some(place) if !self.host.is_empty() => {
                place.gpu.stream.upload_at(self.host, place.buffer, place.offset)
            }
            _ => Ok(()),
        }
    }

    /// Returns the slot as the destination of a read, which puts the elements in C order.
    pub fn destination(&mut self) -> Destination<'_> {
        let Region { start, shape } = &self.layout.region;
        let destination = match self.device {
            // SAFETY: the buffer has space for the box at this address, and the read checks the type. The
            // destination borrows the slot, so nothing else uses that space.
            Some(place) => unsafe { Destination::from_pointer(place.address as *mut _, start, shape) },
            None => Destination::from_bytes(self.host, start, shape),
        };
        destination.dtype(self.layout.dtype)
    }

    pub fn block(&self) -> Block<'_> {
        let Region { start, shape } = &self.layout.region;
        let block = match self.device {
            // SAFETY: the buffer holds the box at this address, and the write checks the type. The block
            // borrows the slot, so the elements do not change.
            Some(place) => unsafe { Block::from_pointer(place.address as *const _, start, shape) },
            None => Block::from_bytes(self.host, start, shape),
        };
        block.dtype(self.layout.dtype).strides(&self.layout.order.strides(shape, 1))
    }

    /// Returns the box's bytes, unless they are on a GPU.
    pub fn host_bytes(&self) -> Option<&[u8]> {
        self.device.is_none().then_some(self.host)
    }
}
