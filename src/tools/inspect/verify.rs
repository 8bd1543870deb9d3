//! Shares a file's chunks among the ranks, which check them, and sums up what they find.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::checking::{Checking, Listed, Share};
use super::count;
use super::pipeline::{Gap, Pipeline, Verdict};
use crate::comm::{Communicator, Group, Node, from_bytes, to_bytes};
use crate::error::{Error, Result};
use crate::format::hdf5::statistics;
use crate::format::reading::contents::{Contents, Fault};
use crate::format::reading::{Layout, unreadable};
use crate::storage::fresh;

const DOING: &str = "verifying a file";
/// The number of chunks that are handed out in one round, which bounds the size of the messages.
const ROUND_CHUNKS: usize = 1 << 18;

/// What [`verify`] found. It displays as `gpuwrite verify` does, and serialises as its `--json`.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Verification(Findings);

impl Verification {
    /// Whether any chunk or metadata is damaged. Values that could not be checked do not count.
    pub fn is_damaged(&self) -> bool {
        self.0.damaged
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Findings {
    file: String,
    damaged: bool,
    datasets: u64,
    chunks: u64,
    stored_bytes: u64,
    sound_chunks: u64,
    damaged_chunks: Vec<DamagedChunk>,
    damaged_metadata: Vec<Fault>,
    unchecked: Vec<Unchecked>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct DamagedChunk {
    dataset: String,
    /// The coordinates of the chunk's first element.
    origin: Vec<u64>,
    /// The file that holds the chunk, in a Zarr store.
    file: Option<String>,
    address: u64,
    size: u64,
    fault: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Unchecked {
    dataset: String,
    /// The number of unchecked chunks, or `None` for a dataset without chunks.
    chunks: Option<u64>,
    reason: String,
}

/// Decodes every stored chunk of any HDF5 file or Zarr store, and checks its checksum and its length.
///
/// Collective: the ranks share the chunks, and all get the same result. Each rank uses its own cores, and for
/// the streams that a GPU has made it uses a GPU if there is one. Damage is part of the result, as is every
/// dataset with values that have no checksum or need a filter that gpuwrite lacks. Deflate's checksum is
/// Adler-32, which misses a few flipped bits in a million.
///
/// # Errors
/// Fails if the file cannot be opened on some rank, is neither HDF5 nor Zarr, or is too damaged to open.
pub fn verify(comm: &dyn Group, path: impl AsRef<Path>) -> Result<Verification> {
    let path = path.as_ref();
    run(comm, path).map(Verification).map_err(|error| error.in_file(path))
}

fn run(comm: &Communicator, path: &Path) -> Result<Findings> {
    let node = Node::survey(comm)?;
    let mut tally = None;
    let (pipelines, listed, rounds): (Vec<Pipeline>, Option<Listed>, usize) =
        comm.if_same(DOING, Ok(path.as_os_str().as_encoded_bytes()), || {
            let mut contents = Contents::read(path, true)?;
            let log = contents.file.as_deref().and_then(|file| statistics::check(file).err());
            contents.faults.extend(log.map(|error| Fault { object: None, fault: error.to_string() }));
            let listed = contents.file.as_deref().map(Listed::of).transpose()?;
            let tally = tally.insert(Tally::new(contents));
            Ok((tally.pipelines.clone(), listed, tally.chunks().div_ceil(ROUND_CHUNKS)))
        })?;
    // The ranks open the file after the listing, so that a network file system shows every listed chunk.
    let checking = comm.all_succeed(DOING, Checking::new(path, listed, pipelines, node))?;

    for round in 0..rounds {
        let chunks = |tally: &Tally| round * ROUND_CHUNKS..tally.chunks().min((round + 1) * ROUND_CHUNKS);
        let shares = match &tally {
            Some(tally) => tally.share(chunks(tally), comm.size()),
            None => Ok(vec![Vec::new(); comm.size()]),
        };
        let incoming = comm.exchange(comm.all_succeed(DOING, shares)?)?;
        let verdicts = from_bytes(&incoming[0]).and_then(|share| checking.check(&share));
        comm.reduce_on_root(DOING, verdicts, |ranks| {
            if let Some(tally) = &mut tally {
                chunks(tally)
                    .zip(ranks.into_iter().flatten())
                    .for_each(|(chunk, verdict)| tally.note(chunk, verdict));
            }
            Ok(())
        })?;
    }
    comm.reduce_on_root(DOING, Ok(()), |_| {
        tally.ok_or_else(|| Error::internal("rank 0 has no tally"))?.finish(path)
    })
}

/// Rank 0's record of the verdicts. It numbers the chunks of all datasets in one sequence.
struct Tally {
    contents: Contents,
    pipelines: Vec<Pipeline>,
    /// The number after each dataset's last chunk.
    ends: Vec<usize>,
    gaps: Vec<BTreeMap<Gap, u64>>,
    findings: Findings,
}

impl Tally {
    fn new(contents: Contents) -> Self {
        let datasets = &contents.datasets;
        let ends = datasets.iter().scan(0, |end, dataset| {
            *end += dataset.chunks.len();
            Some(*end)
        });
        Self {
            pipelines: datasets
                .iter()
                .map(|dataset| Pipeline::new(dataset, contents.file.is_some()))
                .collect(),
            ends: ends.collect(),
            gaps: vec![BTreeMap::new(); datasets.len()],
            findings: Findings::default(),
            contents,
        }
    }

    fn chunks(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Returns the index of a chunk's dataset, and the chunk's index within that dataset.
    fn locate(&self, chunk: usize) -> (usize, usize) {
        let dataset = self.ends.partition_point(|&end| end <= chunk);
        (dataset, chunk + self.contents.datasets[dataset].chunks.len() - self.ends[dataset])
    }

    /// Cuts `chunks` into runs of about equal work, and returns each rank's run as a message.
    fn share(&self, chunks: Range<usize>, ranks: usize) -> Result<Vec<Vec<u8>>> {
        let places = || chunks.clone().map(|chunk| self.locate(chunk));
        // The constant 1024 stands for the cost of the read call.
        let work = |(dataset, index): (usize, usize)| {
            let size = self.contents.datasets[dataset].chunks[index].1.size;
            size as f64 + self.pipelines[dataset].bytes.unwrap_or(0) as f64 / 4.0 + 1024.0
        };
        let (total, mut done) = (places().map(work).sum::<f64>(), 0.0);
        let mut shares = vec![Share::default(); ranks];
        for (place, index) in places() {
            let dataset = &self.contents.datasets[place];
            let share = &mut shares[((done / total * ranks as f64) as usize).min(ranks - 1)];
            share.add(place, dataset.file_of(index), dataset.chunks[index].1);
            done += work((place, index));
        }
        shares.iter().map(to_bytes).collect()
    }

    fn note(&mut self, chunk: usize, verdict: Verdict) {
        let (place, index) = self.locate(chunk);
        let dataset = &self.contents.datasets[place];
        match verdict {
            Verdict::Sound => self.findings.sound_chunks += 1,
            Verdict::Unchecked(gap) => *self.gaps[place].entry(gap).or_default() += 1,
            Verdict::Damaged(fault) => self.findings.damaged_chunks.push(DamagedChunk {
                dataset: dataset.name.clone(),
                origin: dataset.origin(index).to_vec(),
                file: dataset.file_of(index).map(|file| file.path().display().to_string()),
                address: dataset.chunks[index].1.address,
                size: dataset.chunks[index].1.size,
                fault,
            }),
        }
    }

    fn finish(self, path: &Path) -> Result<Findings> {
        let Self { contents, pipelines, gaps, mut findings, .. } = self;
        // If the file was replaced, ranks may have read the new file by the old one's chunk index.
        if !findings.damaged_chunks.is_empty()
            && fresh::metadata(path).map_err(unreadable)?.ino() != contents.inode
        {
            return Err(Error::input("the file was replaced while it was checked; verify it again"));
        }
        for ((dataset, pipeline), gaps) in contents.datasets.iter().zip(&pipelines).zip(gaps) {
            let mut add = |chunks, reason| {
                findings.unchecked.push(Unchecked { dataset: dataset.name.clone(), chunks, reason })
            };
            match dataset.layout {
                Layout::External | Layout::Virtual => add(None, "values are kept elsewhere".into()),
                Layout::Contiguous if dataset.stored_bytes > 0 => add(None, "no checksum".into()),
                // The object headers of gpuwrite's files have checksums, and compact values lie in those
                // headers.
                Layout::Compact if !pipeline.coding.ours => add(None, "no checksum".into()),
                _ => {}
            }
            for (gap, chunks) in gaps {
                let reason = match gap {
                    Gap::NoChecksum => "no checksum".into(),
                    Gap::Lacking(place) => {
                        format!("gpuwrite lacks the filter {}", pipeline.coding.filters[place])
                    }
                    Gap::Replaced => "they were replaced meanwhile".into(),
                    Gap::InHeap => "values of variable length have no checksum".into(),
                };
                add(Some(chunks), reason);
            }
        }
        Ok(Findings {
            file: path.display().to_string(),
            damaged: !(findings.damaged_chunks.is_empty() && contents.faults.is_empty()),
            datasets: contents.datasets.len() as u64,
            chunks: contents.datasets.iter().map(|dataset| dataset.chunk_count).sum(),
            stored_bytes: contents
                .datasets
                .iter()
                .map(|dataset| dataset.stored_bytes)
                .fold(0, u64::saturating_add),
            damaged_metadata: contents.faults,
            ..findings
        })
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(found) = self;
        let (datasets, chunks) = (count(found.datasets, "dataset"), count(found.chunks, "chunk"));
        writeln!(f, "file       {}: {datasets}, {chunks}, {}", found.file, ByteSize(found.stored_bytes))?;
        for Unchecked { dataset, chunks, reason } in &found.unchecked {
            let chunks = chunks.map(|chunks| format!(", {}", count(chunks, "chunk"))).unwrap_or_default();
            writeln!(f, "unchecked  {dataset:?}{chunks}: {reason}")?;
        }
        for Fault { object, fault } in &found.damaged_metadata {
            let object = object.as_ref().map(|name| format!("{name:?}: ")).unwrap_or_default();
            writeln!(f, "damaged    {object}{fault}")?;
        }
        for DamagedChunk { dataset, origin, fault, .. } in &found.damaged_chunks {
            writeln!(f, "damaged    {dataset:?}, chunk at {origin:?}: {fault}")?;
        }
        let (sound, damaged) = (found.sound_chunks, found.damaged_chunks.len() as u64);
        let verdict = match (found.damaged, found.unchecked.is_empty()) {
            (true, _) => "DAMAGED",
            (false, true) => "sound",
            (false, false) => "no damage found, but not all values could be checked",
        };
        let unchecked = found.chunks - sound - damaged;
        write!(f, "result     {verdict} (chunks: {sound} sound, {damaged} damaged, {unchecked} unchecked)")
    }
}
