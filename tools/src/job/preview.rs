//! The preview of a job: what `--dry-run` reports.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use crate::config::Config;
use crate::convert::Carried;
use crate::input::{JobDataset, as_encoded};
use gpuwrite_core::codec::{Codec, Rounding};
use gpuwrite_core::dtype::DType;
use gpuwrite_core::error::Result;
use gpuwrite_core::format;
use gpuwrite_core::layout::{Region, Slab};
use gpuwrite_core::report::count;

/// A job's slabs, chunks and memory. It displays and serialises as the command's `--dry-run`.
#[derive(Clone, Debug, Serialize)]
pub struct Preview {
    output: String,
    ranks: usize,
    /// The memory limit of each rank, in bytes.
    memory: u64,
    /// The further host memory that each rank may take, in bytes.
    host_memory: u64,
    bytes_in: u64,
    datasets: Vec<DatasetPreview>,
    #[serde(flatten)]
    carried: Option<Carried>,
}

#[derive(Clone, Debug, Serialize)]
struct DatasetPreview {
    name: String,
    shape: Vec<u64>,
    dtype: DType,
    codec: Codec,
    predictor: bool,
    /// The filter pipeline that the output's format stores for the codec.
    #[serde(skip)]
    filters: String,
    rounding: Option<Rounding>,
    /// The reason why the file-wide rounding leaves this dataset exact.
    not_rounded: Option<String>,
    synthetic: bool,
    /// The number of steps, if the dataset has any. The shape, chunks, batches and slabs then describe one
    /// step.
    steps: Option<u64>,
    bytes_in: u64,
    chunks: Option<Vec<u64>>,
    chunk_bytes: u64,
    chunk_count: u64,
    /// The most bytes that a rank loads and encodes at a time.
    batch_bytes: u64,
    /// The number of batches that the busiest rank encodes.
    batches: usize,
    /// Each rank's slab, as boxes.
    slabs: Vec<Vec<Region>>,
}

impl Preview {
    pub(super) fn new(
        config: &Config,
        all: &[JobDataset],
        ranks: usize,
        carried: Option<Carried>,
    ) -> Result<Self> {
        let budget = config.context.budget()?;
        let mut datasets = Vec::new();
        for (index, dataset) in all.iter().enumerate() {
            let array = &dataset.array;
            let definition = dataset.definition(budget)?;
            let encoded = as_encoded(&definition, budget);
            let slabs: Vec<Slab> = (0..ranks)
                .map(|rank| Slab::of_dataset(index, encoded.grid, array.order, rank, ranks))
                .collect();
            let batch_chunks = budget.batch_chunks(&encoded.format, ranks) as u64;
            let most_chunks = slabs.iter().map(Slab::chunk_count).max().unwrap_or(0);
            let (codec, predictor) = definition.format.codec.as_chosen();
            datasets.push(DatasetPreview {
                name: definition.name.clone(),
                shape: array.shape.to_vec(),
                dtype: array.dtype,
                codec,
                predictor,
                filters: format::for_output(&config.output)?.describe_filters(definition.format.codec),
                rounding: definition.format.rounding,
                not_rounded: dataset
                    .spec
                    .rounding
                    .verdict
                    .and_then(|verdict| verdict.spared)
                    .map(|why| why.to_string()),
                synthetic: dataset.is_synthetic(),
                steps: dataset.steps,
                bytes_in: definition.bytes() * dataset.steps.unwrap_or(1),
                chunks: definition.is_chunked().then(|| definition.grid.chunk.to_vec()),
                chunk_bytes: definition.format.bytes(),
                chunk_count: definition.grid.chunk_count(),
                batch_bytes: most_chunks.min(batch_chunks) * encoded.format.bytes(),
                batches: most_chunks.div_ceil(batch_chunks) as usize,
                slabs: slabs.iter().map(|slab| slab.boxes(u64::MAX).collect()).collect(),
            });
        }
        let bytes_in = datasets.iter().map(|dataset| dataset.bytes_in).sum();
        Ok(Self {
            output: config.output.display().to_string(),
            ranks,
            memory: budget.0,
            host_memory: config.context.host_memory.unwrap_or(0),
            bytes_in,
            datasets,
            carried,
        })
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "would write {} to {} with {}",
            ByteSize(self.bytes_in),
            self.output,
            count(self.ranks as u64, "rank")
        )?;
        write!(f, "memory: at most {} a rank, on the GPU and on the host", ByteSize(self.memory))?;
        if self.host_memory > 0 {
            write!(f, ", and {} more on the host", ByteSize(self.host_memory))?;
        }
        if let Some(carried) = &self.carried {
            write!(f, "\n{carried}")?;
        }
        self.datasets.iter().try_for_each(|dataset| write!(f, "\n\n{dataset}"))
    }
}

impl fmt::Display for DatasetPreview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RANKS_SHOWN: usize = 8;
        let label = if self.synthetic { ", synthetic" } else { "" };
        write!(f, "{}: {} {:?}, {}{label}", self.name, self.dtype, self.shape, ByteSize(self.bytes_in))?;
        if let Some(steps) = self.steps {
            write!(f, "\n  steps    {steps}, each as follows")?;
        }
        if let Some(rounding) = self.rounding {
            write!(f, "\n  rounded  {rounding}")?;
        }
        if let Some(reason) = &self.not_rounded {
            write!(f, "\n  exact    since it is {reason}")?;
        }
        let Some(chunks) = &self.chunks else {
            return write!(f, "\n  chunks   none, for a scalar or an empty array");
        };
        let filters = &self.filters;
        write!(
            f,
            "\n  chunks   {} of {chunks:?}, {} each, {filters}",
            self.chunk_count,
            ByteSize(self.chunk_bytes)
        )?;
        write!(f, "\n  batches  about {} a rank, of up to {}", self.batches, ByteSize(self.batch_bytes))?;
        for (rank, boxes) in self.slabs.iter().enumerate() {
            if rank + 1 < RANKS_SHOWN || rank + 1 == self.slabs.len() {
                let boxes: Vec<String> = boxes.iter().map(Region::to_string).collect();
                write!(
                    f,
                    "\n  slab of rank {rank}: {}",
                    if boxes.is_empty() { "empty".into() } else { boxes.join(" + ") }
                )?;
            } else if rank + 1 == RANKS_SHOWN {
                write!(f, "\n  ... (--json lists every rank's)")?;
            }
        }
        Ok(())
    }
}
