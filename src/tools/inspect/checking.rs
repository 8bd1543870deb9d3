//! One rank's part of `verify`.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::pipeline::{Gap, Pipeline, Verdict};
use crate::codec::{Checked, ChunkToVerify, Verifier};
use crate::comm::Node;
use crate::error::{Error, Result};
use crate::format::hdf5::read::open_regular;
use crate::format::reading::{ChunkLocation, unreadable};
use crate::storage::fresh::Caching;
use crate::storage::{REPLACED, Stored, StoredFile, fresh};

/// The chunks that a rank checks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Share {
    /// The files that hold the chunks, in a Zarr store.
    files: Vec<StoredFile>,
    /// The chunks, each with its dataset's index in the list of pipelines, and its file's index in `files`.
    chunks: Vec<(usize, usize, ChunkLocation)>,
}

impl Share {
    pub fn add(&mut self, dataset: usize, file: Option<&StoredFile>, entry: ChunkLocation) {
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
    verifier: Verifier,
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
            verifier: Verifier::new(node.local_rank, node.threads)?,
        })
    }

    pub fn check(&self, share: &Share) -> Result<Vec<Verdict>> {
        if self.can_be_stale {
            // Only rank 0 has looked these files up. A failure here shows again when a chunk is read.
            self.verifier
                .threads
                .install(|| share.files.par_iter().for_each(|file| drop(fresh::open(file.path()))));
        }
        let located = share.chunks.iter().map(|&(dataset, file, ChunkLocation { address, size, mask })| {
            let pipeline = &self.pipelines[dataset];
            pipeline.check_size(size, mask)?;
            let (file, length) = self
                .file
                .as_ref()
                .map_or_else(|| (&share.files[file], u64::MAX), |(file, length)| (file, *length));
            match address.saturating_add(size) <= length {
                true => Ok(ChunkToVerify {
                    pipeline: &pipeline.coding,
                    stored: Stored::File { file, address, size },
                    mask,
                    size: pipeline.size(),
                }),
                false => Err("it reaches beyond the end of the file".into()),
            }
        });
        let chunks: Vec<Checked<ChunkToVerify<'_>>> = located.collect();
        let outcomes = self.verifier.verify(&chunks)?.into_iter().zip(&share.chunks);
        let verdicts = outcomes.map(|(outcome, (dataset, _, entry))| match outcome {
            Ok(has_checksum) => self.pipelines[*dataset].verdict(has_checksum, entry.mask),
            Err(fault) if fault.ends_with(REPLACED) => Verdict::Unchecked(Gap::Replaced),
            Err(fault) => Verdict::Damaged(fault),
        });
        Ok(verdicts.collect())
    }
}
