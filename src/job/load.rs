//! Brings boxes of slabs to where they are compressed.

use super::config::{DatasetConfig, Origin};
use super::field::Turbulence;
use super::input::{Array, Input};
use crate::block::Block;
use crate::context::{Context, Processor};
use crate::cuda::DeviceBuffer;
use crate::error::{Error, Result};
use crate::layout::{Order, Region, checked_shape};
use crate::pool::Lease;
use crate::profile::Stage;

pub(super) enum Source {
    File(Input),
    Generated(Array, Box<Turbulence>),
}

impl Source {
    /// A generated field changes from step to step.
    pub fn open(origin: &Origin, step: u64) -> Result<Self> {
        Ok(match origin {
            Origin::File(config) => Self::File(Input::open(config)?),
            Origin::Turbulence { shape, dtype } => {
                let array =
                    Array { shape: checked_shape(shape, dtype.size())?, dtype: *dtype, order: Order::C };
                Self::Generated(array, Box::new(Turbulence::new(shape, *dtype, step)))
            }
        })
    }

    pub fn array(&self) -> Array {
        match self {
            Self::File(input) => input.array,
            Self::Generated(array, _) => *array,
        }
    }
}

/// A box of the dataset with this index in the config.
pub(super) type Wanted = (usize, Region);

/// Holds the boxes that were loaded last, in one buffer.
pub(super) struct Loader<'j> {
    processor: Processor,
    datasets: &'j [DatasetConfig],
    arrays: &'j [Array],
    /// The last that was used, with its dataset and step. A job may have more inputs than a process
    /// can hold open.
    source: Option<((usize, u64), Source)>,
    /// Aligned as the encoder likes it.
    host: Vec<u128>,
    device: Option<Lease<DeviceBuffer>>,
}

fn open<'s>(
    cache: &'s mut Option<((usize, u64), Source)>,
    key: (usize, u64),
    dataset: &DatasetConfig,
    array: &Array,
) -> Result<&'s Source> {
    let source = match cache.take().filter(|cached| cached.0 == key) {
        Some(cached) => cached.1,
        None => Source::open(&dataset.origin, key.1)?,
    };
    match source.array() == *array {
        true => Ok(&cache.insert((key, source)).1),
        false => Err(Error::input("the input changed while the job ran")),
    }
}

impl<'j> Loader<'j> {
    pub fn new(context: &Context, datasets: &'j [DatasetConfig], arrays: &'j [Array]) -> Self {
        let processor = context.engine().processor.clone();
        Self { processor, datasets, arrays, source: None, host: Vec::new(), device: None }
    }

    pub fn bytes(&self, (index, region): &Wanted) -> usize {
        region.volume() as usize * self.arrays[*index].dtype.size()
    }

    pub fn load(&mut self, boxes: &[Wanted], step: u64) -> Result<Vec<Block<'_>>> {
        let (mut total, _stage) = (0, Stage::begin("load"));
        let mut place = |wanted| {
            let place = total..total + self.bytes(wanted);
            total = place.end.next_multiple_of(size_of::<u128>());
            place
        };
        let places: Vec<_> = boxes.iter().map(&mut place).collect();
        self.device = None;
        self.device =
            self.processor.gpu().filter(|_| total > 0).map(|gpu| gpu.take(total as u64)).transpose()?;

        // All that the host makes is uploaded at once, before the GPU makes the rest in between.
        let is_file = |index: usize| matches!(self.datasets[index].origin, Origin::File(_));
        let (on_host, on_gpu): (Vec<_>, Vec<_>) =
            boxes.iter().zip(&places).partition(|(wanted, _)| self.device.is_none() || is_file(wanted.0));
        let host = sized(&mut self.host, on_host.last().map_or(0, |last| last.1.end));
        for (&(index, region), place) in on_host {
            let (dataset, bytes) = (&self.datasets[index], &mut host[place.clone()]);
            let source = open(&mut self.source, (index, step), dataset, &self.arrays[index]);
            let loaded = source.and_then(|source| match (source, &self.processor) {
                (Source::File(input), _) => input.read(&region, bytes),
                (Source::Generated(_, field), Processor::Cpu(threads)) => {
                    threads.install(|| field.on_host(&region, bytes));
                    Ok(())
                }
                _ => Err(Error::internal("a field is generated on the GPU")),
            });
            loaded.map_err(|error| error.in_dataset(&dataset.name))?;
        }
        let mut base = host.as_ptr() as u64;
        if let Some((gpu, buffer)) = self.processor.gpu().zip(self.device.as_ref()) {
            if !host.is_empty() {
                gpu.stream.upload(host, buffer)?;
            }
            for (&(index, region), place) in on_gpu {
                let source =
                    open(&mut self.source, (index, step), &self.datasets[index], &self.arrays[index])?;
                if let Source::Generated(_, field) = source {
                    field.on_gpu(gpu, &region, buffer, place.start as u64)?;
                }
            }
            gpu.stream.synchronize()?;
            base = buffer.address();
        }
        let block = |((index, region), place): (&Wanted, &std::ops::Range<usize>)| {
            let first = (base + place.start as u64) as *const _;
            // SAFETY: the buffer holds the region here in this order, and the block borrows its owner.
            let block = unsafe { Block::from_pointer(first, &region.start, &region.shape) };
            block.strides(&self.arrays[*index].order.strides(&region.shape, 1))
        };
        Ok(boxes.iter().zip(&places).map(block).collect())
    }
}

fn sized(buffer: &mut Vec<u128>, bytes: usize) -> &mut [u8] {
    if size_of_val(&buffer[..]) < bytes {
        // Growing it would hold the old and the new together.
        *buffer = Vec::new();
        *buffer = vec![0; bytes.div_ceil(size_of::<u128>())];
    }
    &mut bytemuck::cast_slice_mut(buffer)[..bytes]
}
