//! One rank's part of `verify`.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::expectation::{ChunkVerdict, Expectation, Gap};
use gpuwrite_core::codec::{Checked, ChunkToVerify, Verifier};
use gpuwrite_core::error::Result;
use gpuwrite_core::format::reading::{ChunkFile, ChunkLocation, FileReference, unreadable};
use gpuwrite_core::storage::{REPLACED, Stored};

/// The chunks that a rank checks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Share {
    files: Vec<FileReference>,
    /// The chunks, each with its dataset's index in the listing, and its file's index in `files`.
    chunks: Vec<(usize, usize, ChunkLocation)>,
    /// The index in `files` of each file that rank 0 has added, by the file's address in rank 0's memory.
    #[serde(skip)]
    places: HashMap<usize, usize>,
}

impl Share {
    pub fn add(&mut self, dataset: usize, file: &Arc<dyn ChunkFile>, location: ChunkLocation) -> Result<()> {
        let place = *self.places.entry(Arc::as_ptr(file).addr()).or_insert(self.files.len());
        if place == self.files.len() {
            self.files.push(file.reference().map_err(unreadable)?);
        }
        self.chunks.push((dataset, place, location));
        Ok(())
    }

    /// Returns the verdict on each chunk. `expectations` has one entry for each dataset of the listing.
    pub fn check(&self, expectations: &[Expectation], verifier: &Verifier) -> Result<Vec<ChunkVerdict>> {
        // A rank opens the files only after the listing, so that a network file system shows every listed chunk.
        let open = |file: &FileReference| file.open().map(|file| (file.size(), file));
        let files: Vec<_> =
            verifier.threads.install(|| self.files.par_iter().map(open).collect::<Result<_>>())?;
        let located = self.chunks.iter().map(|&(dataset, file, ChunkLocation { address, size, mask })| {
            let expected = &expectations[dataset];
            expected.check_size(size, mask)?;
            let (length, file) = &files[file];
            if address.saturating_add(size) > *length {
                return Err("it reaches beyond the end of the file".into());
            }
            let stored = Stored::File { file: &**file, address, size };
            Ok(ChunkToVerify { pipeline: &expected.pipeline, stored, mask, size: expected.size() })
        });
        let chunks: Vec<Checked<ChunkToVerify<'_>>> = located.collect();
        let outcomes = verifier.verify(&chunks)?.into_iter().zip(&self.chunks);
        let verdicts = outcomes.map(|(outcome, (dataset, _, location))| match outcome {
            Ok(has_checksum) => expectations[*dataset].verdict(has_checksum, location.mask),
            Err(fault) if fault.ends_with(REPLACED) => ChunkVerdict::Unchecked(Gap::Replaced),
            Err(fault) => ChunkVerdict::Damaged(fault),
        });
        Ok(verdicts.collect())
    }
}
