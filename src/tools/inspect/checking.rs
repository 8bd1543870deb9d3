//! One rank's part of `verify`.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::pipeline::{Gap, Pipeline, Verdict};
use super::stream::Checker;
use crate::codec::Budget;
use crate::codec::decode::{Checked, Filter, Task, resize};
use crate::comm::Node;
use crate::context::{Processor, start_threads};
use crate::cuda::Gpu;
use crate::error::{Error, Result};
use crate::format::hdf5::read::open_regular;
use crate::format::reading::{Entry, unreadable};
use crate::layout::Memory;
use crate::read::Decoders;
use crate::storage::fresh::Caching;
use crate::storage::{REPLACED, Stored, StoredFile, fresh};

/// The memory for the chunks that a rank checks at once. The rank runs fewer threads to stay within it.
const MEMORY: u64 = 2 << 30;
/// The GPU memory that a rank may take. It is small, since a job may be running on the same GPU.
const GPU_MEMORY: u64 = 512 << 20;

/// The chunks that a rank checks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Share {
    /// The files that hold the chunks, in a Zarr store.
    files: Vec<StoredFile>,
    /// The chunks, each with its dataset's index in the list of pipelines, and its file's index in `files`.
    chunks: Vec<(usize, usize, Entry)>,
}

impl Share {
    pub fn add(&mut self, dataset: usize, file: Option<&StoredFile>, entry: Entry) {
        let is_new = |file: &&StoredFile| self.files.last().is_none_or(|last| last.path() != file.path());
        self.files.extend(file.filter(is_new).cloned());
        self.chunks.push((dataset, self.files.len().saturating_sub(1), entry));
    }
}

/// The identity of the HDF5 file that rank 0 has listed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Listed {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Listed {
    pub fn of(file: &File) -> Result<Self> {
        let found = file.metadata().map_err(unreadable)?;
        Ok(Self { inode: found.ino(), length: found.len(), modified: (found.mtime(), found.mtime_nsec()) })
    }

    /// Opens the listed file on this rank. Any other file is refused, since it would be judged by a chunk
    /// index that is not its own.
    fn open(self, path: &Path) -> Result<Arc<File>> {
        let file = open_regular(path)?;
        let found = Self::of(&file)?;
        // Some FUSE file systems number their files differently on each host.
        match found.inode == self.inode || (found.length, found.modified) == (self.length, self.modified) {
            true => Ok(file),
            false => Err(Error::input(
                "this rank finds another file than rank 0, so it was just replaced or is not shared; \
                 verify it again, on a file system that all ranks share",
            )),
        }
    }
}

pub(super) struct Checking {
    /// The HDF5 file, with its length when it was listed. A Zarr store has none.
    file: Option<(StoredFile, u64)>,
    /// Whether this host may have cached an earlier state of a store's files.
    can_be_stale: bool,
    pipelines: Vec<Pipeline>,
    node: Node,
    threads: Arc<rayon::ThreadPool>,
    /// The GPU's decoders. A GPU is looked for only when there is first work for one.
    gpu: OnceLock<Option<Decoders>>,
}

impl Checking {
    /// Prepares this rank to check chunks. `listed` is `None` for a Zarr store.
    pub fn new(path: &Path, listed: Option<Listed>, pipelines: Vec<Pipeline>, node: Node) -> Result<Self> {
        let open =
            |listed: Listed| Ok((StoredFile::open(path.to_owned(), listed.open(path)?), listed.length));
        let file: Result<_> = listed.map(open).transpose();
        fresh::look_up(path);
        let can_be_stale = Caching::at(path).can_be_stale();
        Ok(Self {
            file: file?,
            can_be_stale,
            pipelines,
            node,
            threads: start_threads(node.threads)?,
            gpu: OnceLock::new(),
        })
    }

    pub fn check(&self, share: &Share) -> Result<Vec<Verdict>> {
        if self.can_be_stale {
            // Only rank 0 has looked these files up. A failure here shows again when a chunk is read.
            self.threads.install(|| share.files.par_iter().for_each(|file| drop(fresh::open(file.path()))));
        }
        let located = share.chunks.iter().map(|&(dataset, file, Entry { address, size, mask })| {
            let pipeline = &self.pipelines[dataset];
            pipeline.check_size(size, mask)?;
            let (file, length) = self
                .file
                .as_ref()
                .map_or_else(|| (&share.files[file], u64::MAX), |(file, length)| (file, *length));
            match address.saturating_add(size) <= length {
                true => Ok((pipeline, Stored::File { file, address, size }, mask)),
                false => Err("it reaches beyond the end of the file".into()),
            }
        });
        let chunks: Vec<Checked<Chunk<'_>>> = located.collect();
        let is_sound =
            self.on_gpu(&chunks).inspect_err(|why| log::debug!("chunks are checked on the CPU: {why}"));
        let is_sound = is_sound.unwrap_or_else(|_| vec![false; chunks.len()]);

        let memory =
            |(pipeline, stored, _): &Chunk<'_>| stored.size().saturating_add(pipeline.bytes.unwrap_or(0));
        let at_once =
            (MEMORY / chunks.iter().flatten().map(memory).max().unwrap_or(0).max(1)).max(1) as usize;
        let each = chunks.par_iter().zip(is_sound).with_min_len(chunks.len().div_ceil(at_once).max(1));
        let judge = |(buffer, checker): &mut (Vec<u8>, Checker),
                     (chunk, is_sound): (&Checked<Chunk<'_>>, bool)| {
            let (pipeline, stored, mask) = match chunk {
                Err(fault) => return Ok(Verdict::Damaged(fault.clone())),
                Ok(_) if is_sound => return Ok(Verdict::Sound),
                Ok(chunk) => chunk,
            };
            resize(buffer, stored.size()).map_err(|fault| Error::io("read a chunk", fault))?;
            Ok(match stored.read(buffer) {
                Ok(()) => pipeline.check(buffer, *mask, checker),
                Err(fault) if fault.ends_with(REPLACED) => Verdict::Unchecked(Gap::Replaced),
                Err(fault) => Verdict::Damaged(fault),
            })
        };
        self.threads.install(|| each.map_init(|| (Vec::new(), Checker::new()), judge).collect())
    }

    /// Returns for each chunk whether the GPU has found it sound. The CPU judges all other chunks.
    fn on_gpu(&self, chunks: &[Checked<Chunk<'_>>]) -> Result<Vec<bool>> {
        let is_deflate = |filter: &Filter| matches!(filter, Filter::Deflate | Filter::Blosc);
        let task = |(index, chunk): (usize, &Checked<Chunk<'_>>)| -> Option<(usize, u64)> {
            let (pipeline, stored, _) = chunk.as_ref().ok()?;
            let may_be_ours = pipeline.coding.ours && pipeline.coding.filters.last().is_some_and(is_deflate);
            Some((index, pipeline.bytes?.max(stored.size()))).filter(|_| may_be_ours)
        };
        let (mut candidates, mut is_sound): (Vec<_>, _) =
            (chunks.iter().enumerate().filter_map(task).collect(), vec![false; chunks.len()]);
        let open = || self.open_gpu().inspect_err(|why| log::debug!("no GPU checks chunks: {why}")).ok();
        let Some(gpu) = (!candidates.is_empty()).then(|| self.gpu.get_or_init(open).as_ref()).flatten()
        else {
            return Ok(is_sound);
        };
        let largest = gpu.largest(Memory::Device)?;
        candidates.retain(|&(_, bytes)| bytes <= largest);
        for batch in candidates.chunks(1 << 15) {
            let tasks =
                batch.iter().flat_map(|&(index, _)| &chunks[index]).map(|&(pipeline, stored, mask)| Task {
                    coding: &pipeline.coding,
                    stored,
                    mask,
                    bytes: pipeline.bytes.unwrap_or(0),
                    cuts: &[],
                });
            let verdicts = gpu.on_gpu(|decoder| decoder.check(&tasks.collect::<Vec<_>>()))??;
            batch.iter().zip(verdicts).for_each(|(&(index, _), verdict)| is_sound[index] = verdict);
        }
        log::debug!(
            "the GPU has checked {} of {} chunks",
            is_sound.iter().filter(|&&sound| sound).count(),
            chunks.len()
        );
        Ok(is_sound)
    }

    fn open_gpu(&self) -> Result<Decoders> {
        let gpu = Gpu::open(self.node.local_rank)?;
        gpu.set_budget(GPU_MEMORY);
        Ok(Decoders::new(Some(Processor::Gpu(Arc::new(gpu))), self.node.threads, Budget(GPU_MEMORY)))
    }
}

/// A chunk whose size is plausible: its pipeline, its stored bytes and its filter mask.
type Chunk<'c> = (&'c Pipeline, Stored<'c>, u32);
