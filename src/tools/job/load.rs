//! Loads boxes of a rank's slabs into the memory of the GPU or CPU that compresses them.

use std::ops::Range;

use super::field::Turbulence;
use super::input::{Array, Input};
use crate::buffer::Block;
use crate::context::{Context, Processor};
use crate::cuda::{DeviceBuffer, Gpu};
use crate::error::{Error, Result};
use crate::format::writing::Io;
use crate::layout::{Order, Region, checked_shape};
use crate::read::Destination;
use crate::system::pool::Lease;
use crate::system::profile::ProfileRange;
use crate::tools::config::{DatasetConfig, Origin};

pub(super) enum Source {
    File(Input),
    Generated(Array, Box<Turbulence>),
}

impl Source {
    /// Opens a dataset's source at `step`. Only a generated field changes from step to step.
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

/// A box to load: the index of its dataset in the config, and its region.
pub(super) type Wanted = (usize, Region);

/// The loader of a job's boxes. It holds the boxes that were loaded last, in one buffer.
pub(super) struct Loader<'j> {
    context: Context,
    io: Io,
    processor: Processor,
    datasets: &'j [DatasetConfig],
    arrays: &'j [Array],
    /// The source that was used last, with its dataset's index and its step. Only one is kept, since a job
    /// may have more inputs than a process can hold open.
    source: Option<((usize, u64), Source)>,
    /// The host buffer. Its `u128` elements give it the alignment that the encoder prefers.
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
        Self {
            context: context.clone(),
            io: Io::default(),
            processor,
            datasets,
            arrays,
            source: None,
            host: Vec::new(),
            device: None,
        }
    }

    /// Sets the I/O method by which an input's stored chunks reach a GPU.
    pub fn with_io(self, io: Io) -> Self {
        Self { io, ..self }
    }

    pub fn bytes(&self, (index, region): &Wanted) -> usize {
        region.volume() as usize * self.arrays[*index].dtype.size()
    }

    pub fn load(&mut self, boxes: &[Wanted], step: u64) -> Result<Vec<Block<'_>>> {
        let (mut total, _stage) = (0, ProfileRange::begin("load"));
        let mut place = |wanted| {
            let place = total..total + self.bytes(wanted);
            total = place.end.next_multiple_of(size_of::<u128>());
            place
        };
        let places: Vec<_> = boxes.iter().map(&mut place).collect();
        self.device = None;
        self.device =
            self.processor.gpu().filter(|_| total > 0).map(|gpu| gpu.take(total as u64)).transpose()?;

        if size_of_val(&self.host[..]) < total {
            // Growing the buffer would hold the old and the new allocation at once. Pages that are never used
            // take no memory.
            self.host = Vec::new();
            self.host = vec![0; total.div_ceil(size_of::<u128>())];
        }
        let all: Vec<(&Wanted, &Range<usize>)> = boxes.iter().zip(&places).collect();
        for run in all.chunk_by(|a, b| a.0.0 == b.0.0) {
            let dataset = &self.datasets[run[0].0.0];
            self.load_run(run, step).map_err(|error| error.in_dataset(&dataset.name))?;
        }
        self.processor.gpu().map_or(Ok(()), |gpu| gpu.stream.synchronize())?;
        let base = self.device.as_ref().map_or(self.host.as_ptr() as u64, |buffer| buffer.address());
        let block = |((index, region), place): (&Wanted, &Range<usize>)| {
            let first = (base + place.start as u64) as *const _;
            // SAFETY: the buffer holds the region at this address and in the array's order, and the block
            // borrows the loader that owns the buffer.
            let block = unsafe { Block::from_pointer(first, &region.start, &region.shape) };
            block.strides(&self.arrays[*index].order.strides(&region.shape, 1))
        };
        Ok(boxes.iter().zip(&places).map(block).collect())
    }

    /// Loads boxes of one dataset, each into its place in the device buffer, or without a GPU in the host
    /// buffer.
    fn load_run(&mut self, run: &[(&Wanted, &Range<usize>)], step: u64) -> Result<()> {
        let index = run[0].0.0;
        let source = open(&mut self.source, (index, step), &self.datasets[index], &self.arrays[index])?;
        let (host, device) =
            (bytemuck::cast_slice_mut(&mut self.host), self.processor.gpu().zip(self.device.as_ref()));
        if let Source::File(input) = source
            && let Some(variable) = input.variable()
        {
            // Earlier work on the GPU's stream may still be using a buffer from the pool.
            device.map_or(Ok(()), |(gpu, _)| gpu.stream.synchronize())?;
            let base = device.map_or(host.as_mut_ptr() as u64, |(_, buffer)| buffer.address());
            let destinations = run.iter().map(|((_, region), place)| {
                // SAFETY: the buffer has space for the region at this address, and nothing else uses that
                // space.
                unsafe {
                    Destination::from_pointer(
                        (base + place.start as u64) as *mut _,
                        &region.start,
                        &region.shape,
                    )
                }
            });
            return variable.read((&self.context, self.io), destinations);
        }
        run.iter().try_for_each(|&((_, region), place)| match (source, device, &self.processor) {
            (Source::File(input), ..) => {
                input.read(region, &mut host[place.clone()])?;
                let upload = |(gpu, buffer): (&Gpu, &Lease<_>)| {
                    gpu.stream.upload_at(&host[place.clone()], buffer, place.start as u64)
                };
                device.filter(|_| !place.is_empty()).map_or(Ok(()), upload)
            }
            (Source::Generated(_, field), Some((gpu, buffer)), _) => {
                field.on_gpu(gpu, region, buffer, place.start as u64)
            }
            (Source::Generated(_, field), None, Processor::Cpu(threads)) => {
                threads.install(|| field.on_host(region, &mut host[place.clone()]));
                Ok(())
            }
            // A GPU has no buffer if no box has elements, and then there is nothing to generate.
            _ => Ok(()),
        })
    }
}
