//! The GPU's decoders. The CPU takes over any chunk that they decline, so right values alone prove little:
//! these tests also look at which decoder took each chunk.

/// Makes a test of each function for the two back ends that have kernels.
macro_rules! on_gpus {
    ($($test:ident),+ $(,)?) => {
        mod emulated {
            $(#[test] #[cfg_attr(not(cuda_kernels), ignore = "this build is CPU-only")]
            fn $test() { super::$test(crate::backend::Backend::Emulated) })+
        }
        mod gpu {
            $(#[test] #[ignore = "needs a GPU"] fn $test() { super::$test(crate::backend::Backend::Gpu) })+
        }
    };
}

mod fields;
mod fuzz;
mod predicted;
mod routes;
mod samples;

use cudarc::driver::result;
use gpuwrite::{Destination, Reader};

use crate::backend::{Array, Backend};
use crate::logs;
use crate::reading::assert_same;

/// The byte that a destination holds before a read.
const UNTOUCHED: u8 = 0xee;

/// How many chunks each decoder took.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Took {
    pub segments: usize,
    pub streams: usize,
    pub nvcomp: usize,
    pub cpu: usize,
}

impl Took {
    fn from_log(messages: &[String]) -> Self {
        let mut counts = [0; 4];
        for message in messages.iter().filter(|message| message.starts_with("chunks decoded by")) {
            let numbers = message.split([' ', ',']).filter_map(|word| word.parse::<usize>().ok());
            counts.iter_mut().zip(numbers).for_each(|(count, number)| *count += number);
        }
        let [segments, streams, nvcomp, cpu] = counts;
        Self { segments, streams, nvcomp, cpu }
    }
}

/// Returns a number of chunks at which the GPU beats the CPU's threads, on streams that have no segments.
fn many() -> usize {
    4 * std::thread::available_parallelism().map_or(1, usize::from)
}

/// Returns the first `bytes` bytes of the array, which must have that many.
fn download(array: &Array, bytes: usize) -> Vec<u8> {
    let mut found = vec![0; bytes];
    // SAFETY: the driver checks the size, and the copy ends before we return.
    unsafe {
        result::memcpy_dtoh_async(&mut found, array.at(0) as u64, std::ptr::null_mut()).unwrap();
        result::stream::synchronize(std::ptr::null_mut()).unwrap();
    }
    found
}

/// Reads `shape` elements from `offset` to the device, `skew` bytes past an aligned address. Returns what the
/// destination then holds, and checks that the bytes around it are untouched.
fn read_box(
    backend: Backend,
    reader: &Reader,
    name: &str,
    (offset, shape, every): (&[u64], &[u64], &[u64]),
    skew: usize,
) -> (gpuwrite::Result<Took>, Vec<u8>) {
    const MARGIN: usize = 256;
    let dataset = reader.dataset(name).unwrap();
    let bytes = shape.iter().product::<u64>() as usize * dataset.dtype().unwrap().size();
    let array = backend.array(&vec![UNTOUCHED; bytes + 2 * MARGIN]);
    // SAFETY: the array holds the box, and outlives the read.
    let destination = unsafe { Destination::from_pointer(array.at(MARGIN + skew).cast_mut(), offset, shape) };
    let (outcome, messages) = logs::of(|| reader.read(&dataset, &[destination.every(every)]));
    let mut found = download(&array, bytes + 2 * MARGIN);
    let values: Vec<u8> = found.drain(MARGIN + skew..MARGIN + skew + bytes).collect();
    assert!(found.iter().all(|&byte| byte == UNTOUCHED), "{name}: a read has gone beyond its destination");
    (outcome.map(|()| Took::from_log(&messages)), values)
}

pub fn read_all(backend: Backend, reader: &Reader, name: &str) -> (gpuwrite::Result<Took>, Vec<u8>) {
    let shape = reader.dataset(name).unwrap().shape().to_vec();
    read_box(backend, reader, name, (&vec![0; shape.len()], &shape, &vec![1; shape.len()]), 0)
}

/// Checks that a dataset of one chunk from the GPU's encoder is decoded by segments, to `expected`.
pub fn assert_decodes(backend: Backend, reader: &Reader, name: &str, expected: &[u8]) {
    let (took, found) = read_all(backend, reader, name);
    assert_eq!(took.unwrap(), Took { segments: 1, ..Took::default() }, "{name}");
    assert_same(&found, expected, name);
}
