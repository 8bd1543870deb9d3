//! Loads boxes of datasets into the memory of the GPU or CPU that compresses them.

use super::{Input, JobDataset};
use crate::config::Origin;
use crate::ranks::JobRanks;
use gpuwrite_core::buffer::field::Turbulence;
use gpuwrite_core::buffer::staging::{BoxBuffer, BoxLayout, BoxSlot};
use gpuwrite_core::codec::Processor;
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::layout::Region;
use gpuwrite_core::read::{DatasetInfo, Reader};
use gpuwrite_core::storage::Io;
use gpuwrite_core::system::profile::ProfileRange;

/// A box to load.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// The index of the box's dataset among the job's datasets.
    pub dataset: usize,
    pub region: Region,
}

impl Wanted {
    pub fn bytes(&self, datasets: &[JobDataset]) -> u64 {
        self.region.volume() * datasets[self.dataset].array.dtype.size() as u64
    }
}

/// The loader of a job's boxes. It holds the boxes that were loaded last.
pub(crate) struct Loader<'j> {
    pub datasets: &'j [JobDataset],
    ranks: &'j JobRanks,
    /// The I/O method by which an input's stored chunks reach a GPU.
    io: Io,
    staging: BoxBuffer,
    /// The input that was used last, with its dataset's index. Only one is kept, since a job may have more
    /// inputs than a process can hold open.
    open: Option<(usize, Input)>,
    /// The one file that holds all datasets of a conversion, and each dataset in that file.
    whole_file: Option<(Reader, Vec<DatasetInfo>)>,
}

impl<'j> Loader<'j> {
    pub fn new(ranks: &'j JobRanks, datasets: &'j [JobDataset], io: Io) -> Self {
        let gpu = if let Processor::Gpu(gpu) = &ranks.processor { Some(gpu.clone()) } else { None };
        Self { datasets, ranks, io, staging: BoxBuffer::new(gpu), open: None, whole_file: None }
    }

    /// Takes all datasets from one open file, so that a single read can load boxes of many datasets.
    pub fn with_file(self, reader: &Reader, datasets: Vec<DatasetInfo>) -> Self {
        Self { whole_file: Some((reader.with_io(self.io), datasets)), ..self }
    }

    /// Loads `boxes`, and returns a slot for each. Only a generated field depends on `step`.
    pub fn load(&mut self, boxes: &[Wanted], step: u64) -> Result<Vec<BoxSlot<'_>>> {
        let _range = ProfileRange::begin("load");
        let layouts = Vec::from_iter(boxes.iter().map(|wanted| {
            let array = &self.datasets[wanted.dataset].array;
            BoxLayout { region: wanted.region, dtype: array.dtype, order: array.order }
        }));
        self.staging.load(&layouts, |mut slots| {
            if let Some((reader, infos)) = &self.whole_file {
                let infos = boxes.iter().map(|wanted| &infos[wanted.dataset]);
                return reader.read_independent(&Vec::from_iter(
                    infos.zip(slots.iter_mut().map(BoxSlot::destination)),
                ));
            }
            for run in boxes.chunk_by(|a, b| a.dataset == b.dataset) {
                let index = run[0].dataset;
                let dataset = &self.datasets[index];
                let own;
                (own, slots) = slots.split_at_mut(run.len());
                let outcome = match &dataset.origin {
                    Origin::Turbulence { shape, .. } => {
                        generate(&Turbulence::new(shape, step), self.ranks, own)
                    }
                    Origin::File(config) => {
                        let kept = self.open.take().filter(|(kept, _)| *kept == index);
                        kept.map_or_else(|| Input::open(config), |(_, input)| Ok(input)).and_then(|input| {
                            if input.array != dataset.array {
                                return Err(Error::input("the input changed while the job ran"));
                            }
                            self.open.insert((index, input)).1.read(&self.ranks.context, self.io, own)
                        })
                    }
                };
                outcome.map_err(|error| error.in_dataset(&dataset.name))?;
            }
            Ok(())
        })
    }
}

fn generate(field: &Turbulence, ranks: &JobRanks, slots: &mut [BoxSlot<'_>]) -> Result<()> {
    let mut fill = || slots.iter_mut().try_for_each(|slot| field.fill(slot));
    match &ranks.processor {
        Processor::Cpu(threads) => threads.install(fill),
        Processor::Gpu(_) => fill(),
    }
}
