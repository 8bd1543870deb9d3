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

/// Its version and place, or how to get it.
pub(crate) fn describe_nvcomp() -> String {
    match Nvcomp::get() {
        Ok(library) => format!("{}, from {}", library.version, library.path.display()),
        Err(fault) => format!("none, and only zstd and lz4 on a GPU need it: {}", how_to_get(fault)),
    }
}

fn check(library: &Nvcomp, status: NvcStatus) -> Result<()> {
    library.check(status).map_err(|fault| device_error(format!("nvCOMP: {fault}")))
}

/// The inputs of one call. Its sizes are of bytes that are not compressed.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub count: usize,
    pub largest: usize,
    pub total: usize,
}

/// One of nvCOMP's algorithms, with its default options.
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

    /// The room that the output of `bytes` needs.
    pub fn output_bound(self, bytes: u64) -> Result<u64> {
        let mut bound = 0;
        // SAFETY: it only writes `bound`.
        self.check(unsafe {
            (self.functions.output_bound)(bytes as usize, NvcOptions::default(), &mut bound)
        })?;
        Ok(bound as u64)
    }

    pub fn scratch_bytes(self, gpu: &Gpu, Load { count, largest, total }: Load) -> Result<u64> {
        let (mut bytes, options, stream) = (0, NvcOptions::default(), gpu.stream.raw.cast());
        gpu.context.run(|| {
            // SAFETY: it only writes `bytes`, and the stream is live and of the current context.
            self.check(unsafe {
                (self.functions.scratch_bytes)(count, largest, options, &mut bytes, total, stream)
            })
        })?;
        Ok(bytes as u64)
    }

    /// Queues the compression of the items from `first` on.
    ///
    /// # Safety
    /// The arrays of `items` must describe `load` there, with inputs aligned to 4 bytes and outputs
    /// of `output_bound`. All must stay valid until the stream has passed this.
    pub unsafe fn compress(
        self,
        gpu: &Gpu,
        items: &GwItems,
        first: usize,
        load: Load,
        scratch: &DeviceBuffer,
    ) -> Result<()> {
        fn from<T>(array: u64, first: usize) -> *mut T {
            (array as *mut T).wrapping_add(first)
        }
        let scratch_bytes = self.scratch_bytes(gpu, load)? as usize;
        gpu.context.run(|| {
            // SAFETY: the caller vouches for the arrays, and `span` checks the size of the scratch.
            self.check(unsafe {
                (self.functions.compress)(
                    from(items.inputs_dev, first),
                    from(items.input_bytes_dev, first),
                    load.largest,
                    load.count,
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

/// The other direction of one of nvCOMP's algorithms.
#[derive(Clone, Copy)]
pub(crate) struct Decompressor {
    library: &'static Nvcomp,
    functions: &'static nvcomp_sys::Decompressor,
}

impl Decompressor {
    /// If nvCOMP is installed, and takes streams wherever a chunk has them.
    pub fn load(choose: impl FnOnce(&Nvcomp) -> &nvcomp_sys::Decompressor) -> Option<Self> {
        let library = Nvcomp::get().ok()?;
        let (functions, mut needs) = (choose(library), NvcAlignments::default());
        // SAFETY: it only writes `needs`.
        check(library, unsafe { (functions.alignments)(NvcOptions::default(), &mut needs) }).ok()?;
        (needs.input == 1 && needs.output == 1 && needs.scratch <= 16).then_some(Self { library, functions })
    }

    pub fn scratch_bytes(
        self,
        gpu: &Gpu,
        stream: &Stream,
        Load { count, largest, total }: Load,
    ) -> Result<u64> {
        let (mut bytes, options, stream) = (0, NvcOptions::default(), stream.raw.cast());
        gpu.context.run(|| {
            // SAFETY: it only writes `bytes`, and the stream is live and of the current context.
            check(self.library, unsafe {
                (self.functions.scratch_bytes)(count, largest, options, &mut bytes, total, stream)
            })
        })?;
        Ok(bytes as u64)
    }

    /// Queues the decompression of `count` items, whose outputs have the sizes at `rooms_dev`.
    ///
    /// # Safety
    /// The inputs must be undamaged, and the scratch space aligned to 16 and as large as `scratch_bytes`
    /// says. All must stay valid until the stream has passed this.
    pub unsafe fn decompress(
        self,
        gpu: &Gpu,
        stream: &Stream,
        items: &GwItems,
        rooms_dev: u64,
        count: usize,
        scratch: Range<u64>,
    ) -> Result<()> {
        gpu.context.run(|| {
            // SAFETY: passed on from the caller.
            check(self.library, unsafe {
                (self.functions.decompress)(
                    items.inputs_dev as *const _,
                    items.input_bytes_dev as *const _,
                    rooms_dev as *const _,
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
