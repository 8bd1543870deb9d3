//! Brings one box of a slab to where it is compressed.

use super::config::Origin;
use super::field::Turbulence;
use super::input::{Array, Input};
use crate::block::Block;
use crate::context::{Context, Processor};
use crate::cuda::DeviceBuffer;
use crate::error::Result;
use crate::layout::{Order, Region, checked_shape};
use crate::pool::Lease;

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

/// Holds the box that was loaded last.
pub(super) struct Loader {
    processor: Processor,
    /// Words, so that it is aligned for any number.
    host: Vec<u64>,
    device: Option<Lease<DeviceBuffer>>,
}

impl Loader {
    pub fn new(context: &Context) -> Self {
        Self { processor: context.engine().processor.clone(), host: Vec::new(), device: None }
    }

    pub fn load(&mut self, source: &Source, region: &Region) -> Result<Block<'_>> {
        let array = source.array();
        let bytes = region.volume() as usize * array.dtype.size();
        self.device = None;
        let first = match (source, &self.processor) {
            (Source::Generated(_, field), Processor::Gpu(gpu)) => {
                self.device.insert(field.on_gpu(gpu, region)?).address()
            }
            (Source::Generated(_, field), Processor::Cpu(threads)) => {
                let host = sized(&mut self.host, bytes);
                threads.install(|| field.on_host(region, host));
                host.as_ptr() as u64
            }
            (Source::File(input), processor) => {
                let host = sized(&mut self.host, bytes);
                input.read(region, host)?;
                match processor.gpu() {
                    Some(gpu) => self.device.insert(gpu.upload(host)?).address(),
                    None => host.as_ptr() as u64,
                }
            }
        };
        // SAFETY: the buffer holds the region in this order, and the block borrows its owner.
        let block = unsafe { Block::from_pointer(first as *const _, &region.start, &region.shape) };
        Ok(block.strides(&array.order.strides(&region.shape, 1)))
    }
}

fn sized(buffer: &mut Vec<u64>, bytes: usize) -> &mut [u8] {
    if size_of_val(&buffer[..]) < bytes {
        // Growing it would hold the old and the new together.
        *buffer = Vec::new();
        *buffer = vec![0; bytes.div_ceil(size_of::<u64>())];
    }
    &mut bytemuck::cast_slice_mut(buffer)[..bytes]
}
