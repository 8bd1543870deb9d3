//! Checks many stored chunks: on the GPU those that our GPU encoder made, and all others on threads.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::decode::{ChunkSize, Decoder, Filter, FilterPipeline, Task, resize};
use super::{Budget, Checked, Codec, Decoders, Processor, start_threads};
use crate::cuda::{Gpu, Memory};
use crate::error::{Error, Result};
use crate::storage::Stored;

/// The memory for the chunks that a rank checks at once. The rank runs fewer threads to stay within it.
const MEMORY: u64 = 2 << 30;
/// The GPU memory that a rank may take. It is small, since a job may be running on the same GPU.
const GPU_MEMORY: u64 = 512 << 20;

/// A stored chunk whose size is plausible.
#[derive(Clone, Copy)]
pub struct ChunkToVerify<'c> {
    pub pipeline: &'c FilterPipeline,
    pub stored: Stored<'c>,
    pub mask: u32,
    pub size: ChunkSize,
}

impl<'c> ChunkToVerify<'c> {
    /// Returns the chunk as a task for the GPU, if it may be a stream of our own kernels.
    fn for_gpu(&self) -> Option<Task<'c>> {
        let Self { pipeline, stored, mask, size } = *self;
        let may_be_deflate = matches!(
            pipeline.filters.last()?,
            Filter::Codec(Codec::Deflate | Codec::Predictor) | Filter::Blosc
        );
        (pipeline.ours && may_be_deflate).then_some(Task {
            pipeline,
            stored,
            mask,
            bytes: size.exact()?,
            cuts: &[],
        })
    }
}

pub struct Verifier {
    local_rank: usize,
    pub threads: Arc<rayon::ThreadPool>,
    /// The GPU's decoders. A GPU is looked for only when there is first work for one.
    gpu: OnceLock<Option<Decoders>>,
}

impl Verifier {
    /// Makes a verifier for the rank with this index on its node.
    pub fn new(local_rank: usize, threads: usize) -> Result<Self> {
        Ok(Self { local_rank, threads: start_threads(threads)?, gpu: OnceLock::new() })
    }

    /// Returns for each chunk its fault, or else whether a checksum vouches for it. A chunk that is given as
    /// a fault keeps that fault.
    pub fn verify(&self, chunks: &[Checked<ChunkToVerify<'_>>]) -> Result<Vec<Checked<bool>>> {
        let is_sound = self.on_gpu(chunks).unwrap_or_else(|why| {
            log::debug!("chunks are checked on the CPU: {why}");
            vec![false; chunks.len()]
        });
        let memory =
            |chunk: &ChunkToVerify<'_>| chunk.stored.size().saturating_add(chunk.size.exact().unwrap_or(0));
        let at_once =
            (MEMORY / chunks.iter().flatten().map(memory).max().unwrap_or(0).max(1)).max(1) as usize;
        let each = chunks.par_iter().zip(is_sound).with_min_len(chunks.len().div_ceil(at_once).max(1));
        let on_cpu = |(buffer, decoder): &mut (Vec<u8>, Decoder),
                      (chunk, is_sound): (&Checked<ChunkToVerify<'_>>, bool)| {
            let ChunkToVerify { pipeline, stored, mask, size } = match chunk {
                Err(fault) => return Ok(Err(fault.clone())),
                Ok(_) if is_sound => return Ok(Ok(true)),
                Ok(chunk) => *chunk,
            };
            resize(buffer, stored.size()).map_err(|fault| Error::io("read a chunk", fault))?;
            Ok(stored.read(buffer).and_then(|()| decoder.verify(pipeline, mask, buffer, size)))
        };
        self.threads.install(|| each.map_init(Default::default, on_cpu).collect())
    }

    /// Returns for each chunk whether the GPU has found it sound. The CPU judges all other chunks.
    fn on_gpu(&self, chunks: &[Checked<ChunkToVerify<'_>>]) -> Result<Vec<bool>> {
        let mut is_sound = vec![false; chunks.len()];
        let numbered = chunks.iter().enumerate();
        let mut candidates: Vec<(usize, Task<'_>)> =
            numbered.filter_map(|(index, chunk)| Some((index, chunk.as_ref().ok()?.for_gpu()?))).collect();
        if candidates.is_empty() {
            return Ok(is_sound);
        }
        let open = || self.open_gpu().inspect_err(|why| log::debug!("no GPU checks chunks: {why}")).ok();
        let Some(gpu) = self.gpu.get_or_init(open) else { return Ok(is_sound) };
        let largest = gpu.largest(Memory::Device)?;
        candidates.retain(|(_, task)| task.bytes.max(task.stored.size()) <= largest);
        for batch in candidates.chunks(1 << 15) {
            let tasks: Vec<Task<'_>> = batch.iter().map(|&(_, task)| task).collect();
            for (&(index, _), verdict) in batch.iter().zip(gpu.on_gpu(|decoder| decoder.check(&tasks))??) {
                is_sound[index] = verdict;
            }
        }
        let checked = is_sound.iter().filter(|&&sound| sound).count();
        log::debug!("the GPU has checked {checked} of {} chunks", chunks.len());
        Ok(is_sound)
    }

    fn open_gpu(&self) -> Result<Decoders> {
        let gpu = Gpu::open(self.local_rank)?;
        gpu.set_budget(GPU_MEMORY);
        let threads = self.threads.current_num_threads();
        Ok(Decoders::new(Some(Processor::Gpu(Arc::new(gpu))), threads, Budget(GPU_MEMORY)))
    }
}
