//! Shares a file's chunks among the ranks, which check them, and sums up what they find.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bytesize::ByteSize;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Fault, unreadable};
use super::count;
use super::filters::{Gap, Pipeline, Verdict};
use super::hdf5::{Entry, Layout};
use super::stream::Checker;
use crate::error::{Error, Result};
use crate::group::{Group, Node, from_bytes, to_bytes};
use crate::store::statistics;

const DOING: &str = "verifying a file";
/// Chunks are handed out this many at a time, which bounds the messages.
const ROUND_CHUNKS: usize = 1 << 18;
/// A rank runs fewer threads if their chunks would take more than this.
const MEMORY: u64 = 2 << 30;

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
    /// The coordinates of its first element.
    origin: Vec<u64>,
    address: u64,
    size: u64,
    fault: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Unchecked {
    dataset: String,
    /// None for a dataset without chunks.
    chunks: Option<u64>,
    reason: String,
}

/// A chunk, with its dataset's place in the list of pipelines.
type Task = (usize, Entry);

/// Decodes every stored chunk of any HDF5 file, and checks its checksum and its length.
///
/// Collective: the ranks share the chunks, each uses its own cores, and all get the same result.
/// Damage is part of the result, as is every dataset with values that have no checksum or need a
/// filter other than deflate, zstd, LZ4, shuffle and Fletcher-32. Deflate's checksum is Adler-32,
/// which misses a few flipped bits in a million.
///
/// # Errors
/// If the file cannot be opened on some rank, is not HDF5, or is too damaged to open.
pub fn verify(group: &dyn Group, path: impl AsRef<Path>) -> Result<Verification> {
    let path = path.as_ref();
    run(group, path).map(Verification).map_err(|error| error.in_file(path))
}

fn run(group: &dyn Group, path: &Path) -> Result<Findings> {
    let node = Node::survey(group)?;
    let mut tally = None;
    let (pipelines, length, rounds): (Vec<Pipeline>, u64, usize) =
        group.if_same(DOING, Ok(path.as_os_str().as_encoded_bytes()), || {
            let mut contents = Contents::read(path, true)?;
            let log = statistics::check(&File::open(path).map_err(unreadable)?);
            contents.faults.extend(log.err().map(|error| Fault { object: None, fault: error.to_string() }));
            let tally = tally.insert(Tally::new(contents));
            Ok((
                tally.pipelines.clone(),
                tally.contents.metadata.len(),
                tally.chunks().div_ceil(ROUND_CHUNKS),
            ))
        })?;
    // Opened after the listing, so that a network file system shows every chunk that is in it.
    let reader = group.agree(DOING, Reader::new(path, pipelines, length, node.threads))?;

    for round in 0..rounds {
        let chunks = |tally: &Tally| round * ROUND_CHUNKS..tally.chunks().min((round + 1) * ROUND_CHUNKS);
        let shares = match &tally {
            Some(tally) => tally.share(chunks(tally), group.size()),
            None => Ok(vec![Vec::new(); group.size()]),
        };
        let incoming = group.exchange(group.agree(DOING, shares)?)?;
        let verdicts = from_bytes(&incoming[0]).and_then(|tasks: Vec<Task>| reader.check(&tasks));
        group.decide(DOING, verdicts, |ranks| {
            if let Some(tally) = &mut tally {
                chunks(tally)
                    .zip(ranks.into_iter().flatten())
                    .for_each(|(chunk, verdict)| tally.note(chunk, verdict));
            }
            Ok(())
        })?;
    }
    group.decide(DOING, Ok(()), |_| tally.ok_or_else(|| Error::internal("rank 0 has no tally"))?.finish(path))
}

/// A rank's means of checking chunks.
struct Reader {
    file: File,
    length: u64,
    pipelines: Vec<Pipeline>,
    threads: rayon::ThreadPool,
}

impl Reader {
    fn new(path: &Path, pipelines: Vec<Pipeline>, length: u64, threads: usize) -> Result<Self> {
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "gpuwrite-verify".into());
        let threads = threads.build().map_err(|error| Error::io("start threads", error))?;
        Ok(Self { file: File::open(path).map_err(unreadable)?, length, pipelines, threads })
    }

    fn check(&self, tasks: &[Task]) -> Result<Vec<Verdict>> {
        let largest =
            tasks.iter().filter(|task| self.judge_entry(task).is_none()).map(|task| task.1.size).max();
        let at_once = (MEMORY / largest.unwrap_or(0).max(1)).max(1) as usize;
        let tasks = tasks.par_iter().with_min_len(tasks.len().div_ceil(at_once).max(1));
        let start = || (Vec::new(), Checker::new());
        self.threads.install(|| {
            tasks.map_init(start, |(buffer, checker), task| self.check_one(task, buffer, checker)).collect()
        })
    }

    fn judge_entry(&self, &(dataset, entry): &Task) -> Option<Verdict> {
        self.pipelines[dataset].judge_size(entry.size, entry.mask).or_else(|| {
            (entry.address.saturating_add(entry.size) > self.length)
                .then(|| Verdict::Damaged("it reaches beyond the end of the file".into()))
        })
    }

    fn check_one(&self, task: &Task, buffer: &mut Vec<u8>, checker: &mut Checker) -> Result<Verdict> {
        if let Some(verdict) = self.judge_entry(task) {
            return Ok(verdict);
        }
        let &(dataset, Entry { address, size, mask }) = task;
        buffer
            .try_reserve_exact((size as usize).saturating_sub(buffer.len()))
            .map_err(|_| Error::io("read a chunk", format!("there is no memory for {}", ByteSize(size))))?;
        buffer.resize(size as usize, 0);
        Ok(match self.file.read_exact_at(buffer, address) {
            Ok(()) => self.pipelines[dataset].check(buffer, mask, checker),
            Err(error) => Verdict::Damaged(format!("it cannot be read: {error}")),
        })
    }
}

/// Rank 0's account. It numbers the chunks of all datasets in one sequence.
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
        let (datasets, format) = (&contents.datasets, contents.writer.as_ref().map(|writer| writer.1));
        let ends = datasets.iter().scan(0, |end, dataset| {
            *end += dataset.entries.len();
            Some(*end)
        });
        Self {
            pipelines: datasets.iter().map(|dataset| dataset.pipeline(format)).collect(),
            ends: ends.collect(),
            gaps: vec![BTreeMap::new(); datasets.len()],
            findings: Findings::default(),
            contents,
        }
    }

    fn chunks(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// A chunk's dataset, and its place in that.
    fn locate(&self, chunk: usize) -> (usize, usize) {
        let dataset = self.ends.partition_point(|&end| end <= chunk);
        (dataset, chunk + self.contents.datasets[dataset].entries.len() - self.ends[dataset])
    }

    /// Cuts `chunks` into a run for each rank, of about equal work, as messages.
    fn share(&self, chunks: Range<usize>, ranks: usize) -> Result<Vec<Vec<u8>>> {
        let places = chunks.map(|chunk| self.locate(chunk));
        let tasks: Vec<Task> = places
            .map(|(dataset, index)| (dataset, self.contents.datasets[dataset].entries[index]))
            .collect();
        // The constant stands for the read call.
        let work = |(dataset, entry): &Task| {
            let Pipeline { elements, element_bytes, .. } = self.pipelines[*dataset];
            entry.size as f64 + elements as f64 * element_bytes.unwrap_or(16) as f64 / 4.0 + 1024.0
        };
        let (total, mut done) = (tasks.iter().map(work).sum::<f64>(), 0.0);
        let mut shares = vec![Vec::new(); ranks];
        for task in tasks {
            shares[((done / total * ranks as f64) as usize).min(ranks - 1)].push(task);
            done += work(&task);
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
                address: dataset.entries[index].address,
                size: dataset.entries[index].size,
                fault,
            }),
        }
    }

    fn finish(self, path: &Path) -> Result<Findings> {
        let Self { contents, pipelines, gaps, mut findings, .. } = self;
        // Ranks may then have read one file by another's index.
        if !findings.damaged_chunks.is_empty()
            && path.metadata().map_err(unreadable)?.ino() != contents.metadata.ino()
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
                // Our files' object headers have checksums, and compact values lie in those.
                Layout::Compact if !pipeline.ours => add(None, "no checksum".into()),
                _ => {}
            }
            for (gap, chunks) in gaps {
                let reason = match gap {
                    Gap::NoChecksum => "no checksum".into(),
                    Gap::Lacking(place) => format!("gpuwrite lacks the filter {}", pipeline.filters[place]),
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
