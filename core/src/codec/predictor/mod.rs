//! Deflate behind a Lorenzo predictor, as docs/predictor-format.md specifies it. The codec loses nothing, and
//! gains most on values that have been rounded to a lattice.
//!
//! On the CPU this is the code of the filter plugin, which `host` calls. `kernels` launches the GPU's encoder.

#[allow(unsafe_code)]
mod host;
#[allow(unsafe_code)]
mod kernels;

use std::ops::RangeInclusive;

use super::byte_codec::{ByteCodec, Compress};
use super::decode::{check_length, resize};
use super::deflate::Deflate;
use super::gpu::GpuCodec;
use super::properties::{Hdf5Filter, InZarr, Properties};
use super::stage::{ArrayStage, Shuffle};
use super::{Checked, ChunkFormat, Effort};
use crate::cuda::abi::{GW_PREDICTOR_FILTER, GW_PREDICTOR_FILTER_NAME, GwChunkHead};
use crate::error::Result;

/// The size of the header of a chunk that is only shuffled.
const SHUFFLED_HEAD_BYTES: usize = size_of::<GwChunkHead>();

pub(super) struct Predictor;

impl ByteCodec for Predictor {
    fn properties(&self) -> &'static Properties {
        &Properties {
            name: "predictor",
            aliases: &[],
            has_effort: true,
            stage: None,
            hdf5: Some(Hdf5Filter {
                number: GW_PREDICTOR_FILTER as i32,
                parameters: host::filter_values,
                is_mandatory: true,
            }),
            has_fletcher32: false,
            zarr: InZarr::Own("gpuwrite.predictor"),
            must_be_prepared: false,
            // The kernels add several distances to an element's position, in 32 bits.
            most_chunk_bytes: 1 << 30,
            automatic_limit: None,
        }
    }

    fn name_in_hdf5(&self) -> &'static str {
        GW_PREDICTOR_FILTER_NAME.to_str().unwrap_or_default()
    }

    fn bound(&self, elements: u64, element_bytes: usize) -> u64 {
        let shuffled = SHUFFLED_HEAD_BYTES as u64 + Deflate.bound(elements, element_bytes);
        let predicted = host::bound(elements as usize * element_bytes) as u64;
        shuffled.max(predicted).max(kernels::bound(elements, element_bytes))
    }

    fn compressor(&self, effort: Effort) -> Compress {
        let mut unpredicted =
            Unpredicted { deflate: Deflate.compressor(effort), planes: Vec::new(), stream: Vec::new() };
        Box::new(move |format, elements, chunk| {
            let predicted =
                if host::can_predict(format) { host::encode(format, elements, chunk)? } else { usize::MAX };
            if !unpredicted.may_be_smaller(format, elements, predicted)? {
                return Ok(predicted);
            }
            let stream = unpredicted.compress(format, elements)?;
            if SHUFFLED_HEAD_BYTES + stream.len() >= predicted {
                return Ok(predicted);
            }
            host::write_shuffled_head(format, chunk);
            chunk[SHUFFLED_HEAD_BYTES..][..stream.len()].copy_from_slice(stream);
            Ok(SHUFFLED_HEAD_BYTES + stream.len())
        })
    }

    fn encode_as_plugin(&self, parameters: &[u32], input: &[u8]) -> Option<Vec<u8>> {
        host::encode_by_values(parameters, input)
    }

    fn decompress(&self, stream: &[u8], sizes: &RangeInclusive<u64>, output: &mut Vec<u8>) -> Checked {
        let head = host::parse(stream, stream.len())?.head;
        let bytes = u64::from(head.elements) * u64::from(head.element_bytes);
        check_length(bytes, sizes).and_then(|()| resize(output, bytes))?;
        host::decode(stream, output)
    }

    fn has_checksum(&self, _: &[u8]) -> bool {
        true
    }

    fn gpu(&self) -> &'static dyn GpuCodec {
        &kernels::PredictorKernels
    }
}

/// The compressor for the form of a chunk without prediction. That form is smaller where values repeat.
struct Unpredicted {
    deflate: Compress,
    planes: Vec<u8>,
    stream: Vec<u8>,
}

impl Unpredicted {
    fn compress(&mut self, format: &ChunkFormat, elements: &[u8]) -> Result<&[u8]> {
        Shuffle.apply(&format.shape, format.dtype, elements, &mut self.planes);
        let count = (elements.len() / format.element_bytes) as u64;
        self.stream.resize(Deflate.bound(count, format.element_bytes) as usize, 0);
        let size = (self.deflate)(format, &self.planes, &mut self.stream)?;
        Ok(&self.stream[..size])
    }

    /// Returns whether this form is worth trying beside one of `predicted` bytes. On a lattice it takes far
    /// longer than prediction and is seldom smaller, so there a sample from the chunk's middle decides.
    fn may_be_smaller(&mut self, format: &ChunkFormat, elements: &[u8], predicted: usize) -> Result<bool> {
        const SAMPLE: usize = 8192;
        let (count, width) = (format.elements() as usize, format.element_bytes);
        if format.lattice().is_none() || format.effort == Effort::High || count < 4 * SAMPLE {
            return Ok(true);
        }
        let sampled = self.compress(format, &elements[count / 2 * width..][..SAMPLE * width])?.len();
        Ok(sampled * (count / SAMPLE) < 2 * predicted)
    }
}
