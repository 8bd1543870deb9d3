//! The GPU back end: the host's side of the kernels in `kernels/`.

mod deflate;
mod geometry;
mod staging;
mod transfer;

use std::sync::{Arc, Mutex};

pub(super) use self::deflate::{scratch_bytes, stream_bound};
use self::staging::Staging;
use self::transfer::{DevicePayload, Transfer};
use super::{Budget, ChunkFormat, Codec, Encoded, Encoder, Encoding, Source};
use crate::cuda::abi::{GW_BLOCK_THREADS, GwBatch};
use crate::cuda::{DeviceBuffer, Event, Gpu, argument};
use crate::error::Result;
use crate::pool::Lease;
use crate::view::{Memory, View};

pub(crate) struct GpuEncoder {
    gpu: Arc<Gpu>,
    transfer: Arc<Mutex<Transfer>>,
    budget: Budget,
}

/// A batch whose kernels are queued. Dropping it waits for them, since they read the caller's array.
struct Queued {
    gpu: Arc<Gpu>,
    /// Where each chunk starts in the output, if they do not simply follow each other.
    pitch: Option<u64>,
    chunks: usize,
    sizes: Lease<DeviceBuffer>,
    started: Event,
    ended: Event,
}

impl Drop for Queued {
    fn drop(&mut self) {
        let _ = self.ended.wait_since(&self.started);
    }
}

impl GpuEncoder {
    pub fn new(gpu: Arc<Gpu>, budget: Budget) -> Result<Self> {
        gpu.set_budget(budget.0);
        let transfer = Arc::new(Mutex::new(Transfer::new(&gpu.context, budget.transfer())?));
        Ok(Self { gpu, transfer, budget })
    }

    fn queue(&self, format: &ChunkFormat, sources: &[Source<'_>]) -> Result<(Queued, Lease<DeviceBuffer>)> {
        let gpu = &self.gpu;
        let chunks: usize = sources.iter().map(|source| format.chunk_count(source)).sum();
        let pitch = format.bound().next_multiple_of(16);
        let output = gpu.take(pitch * chunks as u64)?;
        let sizes = gpu.take(size_of::<u32>() as u64 * chunks as u64)?;
        let batch = GwBatch {
            output_dev: output.address(),
            sizes_dev: sizes.address(),
            fill: bytemuck::cast(format.fill),
            chunk_count: chunks as u32,
            chunk_elements: format.elements() as u32,
            element_bytes: format.element_bytes as u32,
            ..GwBatch::default()
        };

        let mut staging = Staging::new(gpu);
        let sources = staging.upload_host_views(sources)?;
        let (started, pitch) = match format.codec {
            Codec::Deflate => {
                let views = staging.readable_views(format, &sources)?;
                (deflate::queue(gpu, format, &views, batch)?, None)
            }
            Codec::None => {
                let started = gpu.stream.mark()?;
                staging.assemble(format, &format.one_by_one(&sources), &output, pitch)?;
                gpu.stream.upload(&vec![0u32; chunks], &sizes)?;
                let blocks_each = format.bytes().div_ceil(64 * u64::from(GW_BLOCK_THREADS)) as u32;
                let arguments = &mut [argument(&batch), argument(&pitch), argument(&blocks_each)];
                // SAFETY: the output holds the chunks `pitch` apart, and `sizes` a word for each.
                unsafe {
                    gpu.stream.launch("gw_find_values", chunks as u64 * u64::from(blocks_each), arguments)
                }?;
                (started, Some(pitch))
            }
        };
        Ok((Queued { gpu: gpu.clone(), pitch, chunks, sizes, started, ended: gpu.stream.mark()? }, output))
    }
}

impl Encoder for GpuEncoder {
    fn start(&mut self, format: &ChunkFormat, sources: &[Source<'_>]) -> Result<Encoding> {
        // After a failure too, no kernel may be left reading the caller's array.
        let (queued, output) =
            self.queue(format, sources).inspect_err(|_| drop(self.gpu.stream.synchronize()))?;
        let transfer = self.transfer.clone();
        Ok(Box::new(move || {
            let queued = queued;
            let mut sizes = vec![0u32; queued.chunks];
            queued.gpu.stream.download(&queued.sizes, 0, &mut sizes)?;
            let kernel_time = queued.ended.wait_since(&queued.started)?;
            let payload = Box::new(DevicePayload::new(output, &sizes, queued.pitch, transfer));
            Ok(Encoded { sizes, payload, kernel_time })
        }))
    }

    fn has_room(&self, footprint: u64) -> bool {
        self.gpu.held() + footprint <= self.budget.0 / Budget::BATCHES * Budget::QUEUED
    }

    fn download(&mut self, views: &[View<'_>], bytes: &mut Vec<u8>) -> Result<()> {
        for views in views.chunk_by(|a, b| a.memory() == b.memory()) {
            match views[0].memory() {
                Memory::Host => views.iter().for_each(|view| view.append_to(bytes)),
                Memory::Device => Staging::new(&self.gpu).download(views, bytes)?,
            }
        }
        Ok(())
    }
}
