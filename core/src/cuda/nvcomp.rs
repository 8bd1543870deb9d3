//! Checked calls into nvCOMP, in our context and on our streams.

use std::ops::Range;

use nvcomp_sys::{NVC_MAJOR, NvcAlignments, NvcOptions, NvcStatus, Nvcomp, VARIABLE};

use super::abi::GwItems;
use super::{DeviceBuffer, Gpu, Stream, device_error};
use crate::error::{Error, Result};

fn how_to_get(fault: &str) -> String {
    format!(
        "{fault}; get it with `pip install 'nvidia-libnvcomp-cu13=={NVC_MAJOR}.*'`, or set {VARIABLE} to the path of its library"
    )
}

/// Returns nvCOMP's version and path, or how to get it.
pub(crate) fn describe_nvcomp() -> String {
    match Nvcomp::get() {
        Ok(library) => format!("{}, from {}", library.version, library.path.display()),
        Err(fault) => format!("none, and only zstd and lz4 on a GPU need it: {}", how_to_get(fault)),
    }
}

fn check(library: &Nvcomp, status: NvcStatus) -> Result<()> {
    library.check(status).map_err(|fault| device_error(format!("nvCOMP: {fault}")))
}

/// The number and sizes of the items in one call. The sizes count uncompressed bytes.
#[derive(Clone, Copy)]
pub(crate) struct ItemSizes {
    pub count: usize,
    pub largest: usize,
    pub total: usize,
}

/// The compressor of one of nvCOMP's algorithms, with its default options.
#[derive(Clone, Copy)]
pub(crate) struct Compressor {
    library: &'static Nvcomp,
    functions: &'static nvcomp_sys::Compressor,
}

impl Compressor {
    pub fn load(choose: impl FnOnce(&Nvcomp) -> &nvcomp_sys::Compressor) -> Result<Self> {
        let library = Nvcomp::get().map_err(|fault| {
            Error::invalid(format!(
                "on a GPU this codec needs NVIDIA's nvCOMP: {}. Neither codec = \"deflate\" nor device = \"cpu\" needs it",
                how_to_get(fault)
            ))
        })?;
        Ok(Self { library, functions: choose(library) })
    }

    fn check(self, status: NvcStatus) -> Result<()> {
        check(self.library, status)
    }

    /// Returns the space that the output needs for an input of `bytes`.
    pub fn output_bound(self, bytes: u64) -> Result<u64> {
        let mut bound = 0;
        // SAFETY: the call only writes `bound`.
        self.check(unsafe {
            (self.functions.output_bound)(bytes as usize, NvcOptions::default(), &mut bound)
        })?;
        Ok(bound as u64)
    }

    pub fn scratch_bytes(self, gpu: &Gpu, ItemSizes { count, largest, total }: ItemSizes) -> Result<u64> {
        let (mut bytes, options, stream) = (0, NvcOptions::default(), gpu.stream.raw.cast());
        gpu.context.run(|| {
            // SAFETY: the call only writes `bytes`, and the stream is live and of the current context.
            self.check(unsafe {
                (self.functions.scratch_bytes)(count, largest, options, &mut bytes, total, stream)
            })
        })?;
        Ok(bytes as u64)
    }

    /// Queues the compression of the items from `first` on.
    ///
    /// # Safety
    /// From `first` on, the arrays of `items` must describe `sizes`, with inputs aligned to 4 bytes and
    /// outputs of `output_bound`. All that memory must stay valid until the stream has done this work.
    pub unsafe fn compress(
        self,
        gpu: &Gpu,
        items: &GwItems,
        first: usize,
        sizes: ItemSizes,
        scratch: &DeviceBuffer,
    ) -> Result<()> {
        fn from<T>(array: u64, first: usize) -> *mut T {
            (array as *mut T).wrapping_add(first)
        }
        let scratch_bytes = self.scratch_bytes(gpu, sizes)? as usize;
        gpu.context.run(|| {
            // SAFETY: the caller vouches for the arrays, and `span` checks the size of the scratch.
            self.check(unsafe {
                (self.functions.compress)(
                    from(items.inputs_dev, first),
                    from(items.input_bytes_dev, first),
                    sizes.largest,
                    sizes.count,
                    from(scratch.span(0, scratch_bytes), 0),
                    scratch_bytes,
                    from(items.outputs_dev, first),
                    from(items.output_bytes_dev, first),
                    NvcOptions::default(),
                    from(items.statuses_dev, first),
                    gpu.stream.raw.cast(),
                )
            })
        })
    }
}

/// The decompressor of one of nvCOMP's algorithms.
#[derive(Clone, Copy)]
pub(crate) struct Decompressor {
    library: &'static Nvcomp,
    functions: &'static nvcomp_sys::Decompressor,
}

impl Decompressor {
    /// Returns the decompressor, if nvCOMP is installed and accepts inputs and outputs at any alignment. A
    /// stream may start anywhere in a chunk.
    pub fn load(choose: impl FnOnce(&Nvcomp) -> &nvcomp_sys::Decompressor) -> Option<Self> {
        let library = Nvcomp::get().ok()?;
        let (functions, mut needs) = (choose(library), NvcAlignments::default());
        // SAFETY: the call only writes `needs`.
        check(library, unsafe { (functions.alignments)(NvcOptions::default(), &mut needs) }).ok()?;
        (needs.input == 1 && needs.output == 1 && needs.scratch <= 16).then_some(Self { library, functions })
    }

    pub fn scratch_bytes(
        self,
        gpu: &Gpu,
        stream: &Stream,
        ItemSizes { count, largest, total }: ItemSizes,
    ) -> Result<u64> {
        let (mut bytes, options, stream) = (0, NvcOptions::default(), stream.raw.cast());
        gpu.context.run(|| {
            // SAFETY: the call only writes `bytes`, and the stream is live and of the current context.
            check(self.library, unsafe {
                (self.functions.scratch_bytes)(count, largest, options, &mut bytes, total, stream)
            })
        })?;
        Ok(bytes as u64)
    }

    /// Queues the decompression of `count` items. The array at `capacities_dev` has the size of each output
    /// buffer.
    ///
    /// # Safety
    /// The inputs must be undamaged, and the scratch space aligned to 16 and as large as `scratch_bytes`
    /// says. All that memory must stay valid until the stream has done this work.
    pub unsafe fn decompress(
        self,
        gpu: &Gpu,
        stream: &Stream,
        items: &GwItems,
        capacities_dev: u64,
        count: usize,
        scratch: Range<u64>,
    ) -> Result<()> {
        gpu.context.run(|| {
            // SAFETY: passed on from the caller.
            check(self.library, unsafe {
                (self.functions.decompress)(
                    items.inputs_dev as *const _,
                    items.input_bytes_dev as *const _,
                    capacities_dev as *const _,
                    items.output_bytes_dev as *mut _,
                    count,
                    scratch.start as *mut _,
                    (scratch.end - scratch.start) as usize,
                    items.outputs_dev as *const _,
                    NvcOptions::default(),
                    items.statuses_dev as *mut _,
                    stream.raw.cast(),
                )
            })
        })
    }
}
