//! Times the decoder's kernels by themselves, and nvCOMP's deflate decoder, with all input on the device.

use std::ptr::null_mut;

use cudarc::driver::{CudaSlice, result};
use gpuwrite::Codec;
use gpuwrite_core::cuda::abi;
use nvcomp_sys::{Nullable, NvcCompress, NvcDecompress, NvcOptions, NvcScratchBytes, Nvcomp};

use self::abi::{
    GW_BLOCK_THREADS, GW_SCATTER_GRAINS, GW_SEGMENT_BYTES, GwInflation, GwScatter, GwSlice, GwStream,
};
use crate::common::{Array, MIB, Result, shuffled};
use crate::{Bench, address};

pub const COLUMNS: [&str; 5] =
    ["Ours", "nvCOMP, our chunks", "nvCOMP, our segments", "nvCOMP, its own 64 KiB", "Ours over its best"];
const SEGMENT: usize = GW_SEGMENT_BYTES as usize;

/// Returns each segment of a stream as a deflate stream of its own.
fn segments_of(stream: &[u8]) -> Vec<Vec<u8>> {
    const FINAL_BLOCK: [u8; 2] = [3, 0];
    let mut rest = &stream[16..];
    let next = |_| {
        let units =
            usize::from(rest[0] >> 3) | usize::from(rest[6] >> 5) << 5 | usize::from(rest[11] >> 3) << 8;
        [rest.split_off(..16 * units).unwrap(), &FINAL_BLOCK].concat()
    };
    (0..MIB / SEGMENT).map(next).collect()
}

/// Streams on the device, with the address and the size of each.
struct Streams {
    _bytes: CudaSlice<u8>,
    addresses: Vec<u64>,
    sizes: Vec<u64>,
}

impl Bench {
    fn upload<T: Copy>(&self, values: &[T]) -> Result<CudaSlice<u8>> {
        // SAFETY: none of the tables has padding.
        let bytes: &[u8] = unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Ok(self.stream.clone_htod(bytes)?)
    }

    fn series(&self, first: u64, step: usize, count: usize) -> Result<CudaSlice<u8>> {
        self.upload(&(0..count).map(|i| first + (i * step) as u64).collect::<Vec<u64>>())
    }

    fn upload_streams(&self, streams: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Streams> {
        let (mut all, mut offsets, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for stream in streams {
            offsets.push(all.len() as u64);
            sizes.push(stream.as_ref().len() as u64);
            all.extend_from_slice(stream.as_ref());
            all.resize(all.len().next_multiple_of(16), 0);
        }
        let bytes = self.upload(&all)?;
        Ok(Streams {
            addresses: offsets.iter().map(|offset| address(&bytes) + offset).collect(),
            sizes,
            _bytes: bytes,
        })
    }

    /// Times all four of our kernels, which includes the checksum and the unshuffling.
    fn ours(&mut self, array: &Array, input: &Streams) -> Result<f64> {
        let (count, size) = (input.sizes.len(), array.dtype.size());
        let (elements, segments) = ((MIB / size) as u32, MIB / SEGMENT);
        let planes = self.stream.alloc_zeros::<u8>(count * MIB)?;
        let slices = self.stream.alloc_zeros::<u8>(count * segments * size_of::<GwSlice>())?;
        let stream = |i: usize| GwStream {
            stream_dev: input.addresses[i],
            output_dev: address(&planes) + (i * MIB) as u64,
            stream_bytes: input.sizes[i] as u32,
            output_bytes: MIB as u32,
            planes: size as u32,
            first_slice: (i * segments) as u32,
            ..GwStream::default()
        };
        let streams: Vec<GwStream> = (0..count).map(stream).collect();
        let table = self.upload(&streams)?;
        let scatter = |i: usize| {
            let mut scatter =
                GwScatter { byte_stride: elements as i32, grains: elements, ndim: 1, ..GwScatter::default() };
            (scatter.from_dev, scatter.to_dev) =
                (streams[i].output_dev, address(&self.output) + (i * MIB) as u64);
            (scatter.grain_bytes, scatter.axes[0].from, scatter.axes[0].to) = (size as u32, 1, size as i64);
            scatter.route_dev =
                address(&table) + (i * size_of::<GwStream>() + std::mem::offset_of!(GwStream, route)) as u64;
            scatter
        };
        let (scatters, blocks_each) =
            (self.upload(&(0..count).map(scatter).collect::<Vec<_>>())?, elements / GW_SCATTER_GRAINS);
        let first_blocks = self.upload(&(0..count as u32).map(|i| i * blocks_each).collect::<Vec<u32>>())?;
        let (mut count, mut tables) = (count as u32, [address(&scatters), address(&first_blocks)]);
        let mut inflation =
            GwInflation { streams_dev: address(&table), slices_dev: address(&slices), stream_count: count };

        // SAFETY: the image is a fatbin, and every table is as `kernels/decode.h` says.
        unsafe {
            let (module, queue) = (
                result::module::load_data(gpuwrite_kernels::FATBIN.as_ptr().cast())?,
                self.stream.cu_stream(),
            );
            let launch = |name: &std::ffi::CStr, blocks, arguments: &mut [*mut _]| {
                let kernel = result::module::get_function(module, name.into())?;
                result::launch_kernel(kernel, (blocks, 1, 1), (GW_BLOCK_THREADS, 1, 1), 0, queue, arguments)
            };
            let rate = self.rate(&array.bytes, |_| {
                result::memcpy_htod_async(address(&table), &streams, queue)?;
                let argument = &mut [(&raw mut inflation).cast()];
                launch(c"gw_find_segments", count.div_ceil(GW_BLOCK_THREADS), argument)?;
                launch(c"gw_decode_segments", count * segments as u32, argument)?;
                launch(c"gw_inflate", count, argument)?;
                let arguments =
                    &mut [(&raw mut tables[0]).cast(), (&raw mut tables[1]).cast(), (&raw mut count).cast()];
                Ok(launch(c"gw_scatter", count * blocks_each, arguments)?)
            });
            result::module::unload(module)?;
            rate
        }
    }

    /// Compresses `planes` with nvCOMP's own deflate encoder, at its default settings.
    fn nvcomp_streams(&self, planes: &[u8]) -> Result<Streams> {
        const PIECE: usize = 64 << 10;
        const ROOM: usize = 3 * PIECE;
        let (nvcomp, count, mut options) = (Nvcomp::get()?, planes.len() / PIECE, NvcOptions::default());
        options.zeros[0] = 1;
        let (input, bytes) = (self.upload(planes)?, self.stream.alloc_zeros::<u8>(count * ROOM)?);
        let (inputs, outputs) =
            (self.series(address(&input), PIECE, count)?, self.series(address(&bytes), ROOM, count)?);
        let (pieces, sizes) = (self.series(PIECE as u64, 0, count)?, self.stream.alloc_zeros::<u64>(count)?);
        // SAFETY: all of nvCOMP's codecs have these types, and the arrays have `count` entries.
        unsafe {
            let (library, mut needed) = (libloading::Library::new(&nvcomp.path)?, 0);
            let scratch_bytes: <NvcScratchBytes as Nullable>::Function =
                *library.get("nvcompBatchedDeflateCompressGetTempSize")?;
            let compress: <NvcCompress as Nullable>::Function =
                *library.get("nvcompBatchedDeflateCompressAsync")?;
            nvcomp.check(scratch_bytes(count, PIECE, options, &mut needed, planes.len(), null_mut()))?;
            let scratch = self.stream.alloc::<u8>(needed)?;
            let [inputs, pieces, scratch, outputs] = [&inputs, &pieces, &scratch, &outputs].map(address);
            nvcomp.check(compress(
                inputs as _,
                pieces as _,
                PIECE,
                count,
                scratch as _,
                needed,
                outputs as _,
                address(&sizes) as _,
                options,
                null_mut(),
                null_mut(),
            ))?;
            self.stream.synchronize()?;
        }
        let addresses = (0..count).map(|i| address(&bytes) + (i * ROOM) as u64).collect();
        Ok(Streams { addresses, sizes: self.stream.clone_dtoh(&sizes)?, _bytes: bytes })
    }

    /// Times nvCOMP's decoder, which neither unshuffles the byte planes nor checks a checksum.
    fn nvcomp(&mut self, planes: &[u8], input: &Streams) -> Result<f64> {
        let (nvcomp, count) = (Nvcomp::get()?, input.sizes.len());
        let tables = [
            self.upload(&input.addresses)?,
            self.upload(&input.sizes)?,
            self.series((planes.len() / count) as u64, 0, count)?,
            self.series(0, 0, count)?,
            self.series(address(&self.output), planes.len() / count, count)?,
            self.series(0, 0, count)?,
        ];
        let [inputs, sizes, rooms, made, outputs, statuses] = tables.each_ref().map(address);
        // SAFETY: as in `nvcomp_streams`. This codec takes no scratch space.
        unsafe {
            let (library, options) = (libloading::Library::new(&nvcomp.path)?, NvcOptions::default());
            let decompress: <NvcDecompress as Nullable>::Function =
                *library.get("nvcompBatchedDeflateDecompressAsync")?;
            self.rate(planes, |_| {
                Ok(nvcomp.check(decompress(
                    inputs as _,
                    sizes as _,
                    rooms as _,
                    made as _,
                    count,
                    null_mut(),
                    0,
                    outputs as _,
                    options,
                    statuses as _,
                    null_mut(),
                ))?)
            })
        }
    }

    pub fn kernels(&mut self, array: &Array) -> Result<[f64; COLUMNS.len()]> {
        let path = self.scratch.join("kernels.h5");
        Self::write(&self.context, array, Codec::Deflate, &path)?;
        // Chunks that hold only the fill value are not stored, so they are left out for every decoder.
        let (file, mut chunks, mut bytes) = (std::fs::read(&path)?, Vec::new(), Vec::new());
        hdf5::File::open(&path)?.dataset("array")?.chunks_visit(|chunk| {
            chunks.push(&file[chunk.addr as usize..][..chunk.size as usize]);
            bytes.extend_from_slice(&array.bytes[chunk.offset[0] as usize * array.dtype.size()..][..MIB]);
            0
        })?;
        std::fs::remove_file(path)?;
        let array =
            &Array { dtype: array.dtype, shape: vec![(bytes.len() / array.dtype.size()) as u64], bytes };

        let (ours, planes) = (self.ours(array, &self.upload_streams(&chunks)?)?, shuffled(array, MIB));
        let whole = self
            .nvcomp(&planes, &self.upload_streams(chunks.iter().map(|chunk| &chunk[2..chunk.len() - 4]))?)?;
        let segments =
            self.nvcomp(&planes, &self.upload_streams(chunks.iter().flat_map(|chunk| segments_of(chunk)))?)?;
        let its_own = self.nvcomp(&planes, &self.nvcomp_streams(&planes)?)?;
        Ok([ours, whole, segments, its_own, ours / whole.max(segments).max(its_own)])
    }
}
