//! Shares a file's chunks among the ranks, which check them, and sums up what they find.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::checking::Share;
use super::expectation::{ChunkVerdict, Expectation, Gap};
use gpuwrite_core::codec::Verifier;
use gpuwrite_core::comm::{Communicator, Group, Node, from_bytes, to_bytes};
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::format::reading::listing::{Fault, Listing, Purpose};
use gpuwrite_core::format::reading::{Source, StorageLayout, unreadable};
use gpuwrite_core::report::count;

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
    /// The file that holds the chunk, unless that is the file that was named.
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
    let (expectations, rounds): (Vec<Expectation>, usize) =
        comm.if_same(DOING, Ok(path.as_os_str().as_encoded_bytes()), || {
            let (source, listing) = super::list(path, Purpose::Verify)?;
            let tally = tally.insert(VerdictTally::new(source, listing));
            Ok((tally.expectations.clone(), tally.chunks().div_ceil(ROUND_CHUNKS)))
        })?;
    let verifier = comm.all_succeed(DOING, Verifier::new(node.local_rank, node.threads))?;

    for round in 0..rounds {
        let chunks =
            |tally: &VerdictTally| round * ROUND_CHUNKS..tally.chunks().min((round + 1) * ROUND_CHUNKS);
        let shares = match &tally {
            Some(tally) => tally.share(chunks(tally), comm.size()),
            None => Ok(vec![Vec::new(); comm.size()]),
        };
        let incoming = comm.exchange(comm.all_succeed(DOING, shares)?)?;
        let verdicts =
            from_bytes(&incoming[0]).and_then(|share: Share| share.check(&expectations, &verifier));
        comm.reduce_on_root(DOING, verdicts, |ranks| {
            if let Some(tally) = &mut tally {
                for (chunk, verdict) in chunks(tally).zip(ranks.into_iter().flatten()) {
                    tally.note(path, chunk, verdict)?;
                }
            }
            Ok(())
        })?;
    }
    comm.reduce_on_root(DOING, Ok(()), |_| {
        tally.ok_or_else(|| Error::internal("rank 0 has no tally"))?.finish(path)
    })
}

/// Rank 0's record of the verdicts. It numbers the chunks of all datasets in one sequence.
struct VerdictTally {
    source: Box<dyn Source>,
    listing: Listing,
    expectations: Vec<Expectation>,
    /// The number after each dataset's last chunk.
    ends: Vec<usize>,
    gaps: Vec<BTreeMap<Gap, u64>>,
    findings: Findings,
}

impl VerdictTally {
    fn new(source: Box<dyn Source>, listing: Listing) -> Self {
        let datasets = &listing.datasets;
        let ends = datasets.iter().scan(0, |end, dataset| {
            *end += dataset.chunks.len();
            Some(*end)
        });
        Self {
            expectations: datasets.iter().map(Expectation::new).collect(),
            ends: ends.collect(),
            gaps: vec![BTreeMap::new(); datasets.len()],
            findings: Findings::default(),
            source,
            listing,
        }
    }

    fn chunks(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Returns the index of a chunk's dataset, and the chunk's index within that dataset.
    fn locate(&self, chunk: usize) -> (usize, usize) {
        let dataset = self.ends.partition_point(|&end| end <= chunk);
        (dataset, chunk + self.listing.datasets[dataset].chunks.len() - self.ends[dataset])
    }

    /// Cuts `chunks` into runs of about equal work, and returns each rank's run as a message.
    fn share(&self, chunks: Range<usize>, ranks: usize) -> Result<Vec<Vec<u8>>> {
        let places = || chunks.clone().map(|chunk| self.locate(chunk));
        // The constant 1024 stands for the cost of the read call.
        let work = |(dataset, index): (usize, usize)| {
            let size = self.listing.datasets[dataset].chunks[index].1.size;
            size as f64 + self.expectations[dataset].bytes.unwrap_or(0) as f64 / 4.0 + 1024.0
        };
        let (total, mut done) = (places().map(work).sum::<f64>(), 0.0);
        let mut shares = vec![Share::default(); ranks];
        for (place, index) in places() {
            let dataset = &self.listing.datasets[place];
            let share = &mut shares[((done / total * ranks as f64) as usize).min(ranks - 1)];
            let (file, location) = dataset.chunks[index];
            share.add(place, &dataset.files[file], location)?;
            done += work((place, index));
        }
        shares.iter().map(to_bytes).collect()
    }

    fn note(&mut self, path: &Path, chunk: usize, verdict: ChunkVerdict) -> Result<()> {
        let (place, index) = self.locate(chunk);
        let dataset = &self.listing.datasets[place];
        match verdict {
            ChunkVerdict::Sound => self.findings.sound_chunks += 1,
            ChunkVerdict::Unchecked(gap) => *self.gaps[place].entry(gap).or_default() += 1,
            ChunkVerdict::Damaged(fault) => {
                let (file, location) = dataset.chunks[index];
                let file = dataset.files[file].reference().map_err(unreadable)?;
                let is_main_file = std::path::absolute(path).is_ok_and(|path| path == file.path());
                self.findings.damaged_chunks.push(DamagedChunk {
                    dataset: dataset.name.clone(),
                    origin: dataset.origin(index).to_vec(),
                    file: (!is_main_file).then(|| file.path().display().to_string()),
                    address: location.address,
                    size: location.size,
                    fault,
                });
            }
        }
        Ok(())
    }

    /// Counts as unchecked each chunk that seemed damaged and has been rewritten since it was listed. A running
    /// job may have reused its file space.
    fn excuse_rewritten(&mut self, path: &Path) {
        if self.findings.damaged_chunks.is_empty() || self.listing.writer.is_none() {
            return;
        }
        let Ok((_, now)) = super::list(path, Purpose::Verify) else { return };
        let mut addresses = HashMap::new();
        for dataset in &now.datasets {
            for (index, (_, location)) in dataset.chunks.iter().enumerate() {
                addresses.insert((&dataset.name[..], dataset.origin(index)), location.address);
            }
        }
        let is_rewritten = |chunk: &mut DamagedChunk| {
            addresses.get(&(&chunk.dataset[..], &chunk.origin[..])).is_some_and(|now| *now != chunk.address)
        };
        for chunk in self.findings.damaged_chunks.extract_if(.., is_rewritten) {
            if let Some(place) =
                self.listing.datasets.iter().position(|dataset| dataset.name == chunk.dataset)
            {
                *self.gaps[place].entry(Gap::Replaced).or_default() += 1;
            }
        }
    }

    fn finish(mut self, path: &Path) -> Result<Findings> {
        if !self.findings.damaged_chunks.is_empty() && self.source.is_replaced()? {
            // Ranks may have read the new file by the old one's chunk index.
            return Err(Error::input("the file was replaced while it was checked; verify it again"));
        }
        self.excuse_rewritten(path);
        let Self { listing, expectations, gaps, mut findings, .. } = self;
        for ((dataset, expected), gaps) in listing.datasets.iter().zip(&expectations).zip(gaps) {
            let mut add = |chunks, reason| {
                findings.unchecked.push(Unchecked { dataset: dataset.name.clone(), chunks, reason })
            };
            match dataset.layout {
                StorageLayout::External | StorageLayout::Virtual => {
                    add(None, "values are kept elsewhere".into())
                }
                StorageLayout::Contiguous if dataset.stored_bytes > 0 => add(None, "no checksum".into()),
                // The object headers of gpuwrite's files have checksums, and compact values lie in those
                // headers.
                StorageLayout::Compact if !expected.pipeline.ours => add(None, "no checksum".into()),
                _ => {}
            }
            for (gap, chunks) in gaps {
                let reason = match gap {
                    Gap::NoChecksum => "no checksum".into(),
                    Gap::Lacking(place) => {
                        format!("gpuwrite lacks the filter {}", expected.pipeline.filters[place])
                    }
                    Gap::Replaced => "they were replaced meanwhile".into(),
                    Gap::InHeap => "values of variable length have no checksum".into(),
                };
                add(Some(chunks), reason);
            }
        }
        Ok(Findings {
            file: path.display().to_string(),
            damaged: !(findings.damaged_chunks.is_empty() && listing.faults.is_empty()),
            datasets: listing.datasets.len() as u64,
            chunks: listing.datasets.iter().map(|dataset| dataset.chunk_count).sum(),
            stored_bytes: listing
                .datasets
                .iter()
                .map(|dataset| dataset.stored_bytes)
                .fold(0, u64::saturating_add),
            damaged_metadata: listing.faults,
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
