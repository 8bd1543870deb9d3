//! Seeded mutations of configs, `.npy` headers, Zarr's metadata, chunks and whole files. Each mutation must
//! be accepted or refused, quickly and without a panic. For a longer run:
//!
//! `GPUWRITE_FUZZ_SEED=7 GPUWRITE_FUZZ_SCALE=100 cargo test --release --test fuzz`

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpuwrite::job::Job;
use gpuwrite::{
    Context, ContextOptions, Destination, Device, ErrorKind, Reader, Result, SingleProcess, inspect,
};

const CONFIG: &str = r#"[output]
path = "out é.h5"
mode = "overwrite"
[run]
device = "cpu"
memory = "1.5 GiB"
[compression]
codec = "gzip"
[[dataset]]
name = "a/température"
generate = "turbulence"
shape = [40, 50]
dtype = "<f4"
chunks = [8, 50]
fill_value = -1e20
attrs = { units = "K", n = [1, 2.5], day = 2024-01-02, yes = true }
[[dataset]]
name = "raw"
input = "values.bin"
shape = [3, 4]
dtype = "c8"
fill_value = [1, nan]
compression = { codec = "none" }
"#;

/// The words that mutations insert, separated by spaces.
const WORDS: &str = "0 1 -1 255 4294967296 9223372036854775807 18446744073709551615 99999999999999999999999999999999999999999 \
    0x7fffffffffffffff 1e308 1e-320 inf nan true True [] [0] [[1]] {} () \"\" ' \" , . = # / .. ~/ \\ \\u0000 \n \r \0 \
    é e\u{301} İ \u{a0} \u{feff} 😀 EiB b i L j f2 u1 c16 V0 U9 M8[s] O > | [[dataset]] shape input variable";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn mutate(random: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let words: Vec<&str> = WORDS.split(' ').collect();
    let mut bytes = sample.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        let word_start =
            at - bytes[..at].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let word_end = at + bytes[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let word = words[random.usize(..words.len())].as_bytes();
        let (old, new) = match random.u8(..16) {
            0..8 => (word_start..word_end, word.to_vec()),
            8..10 => (at..at, word.to_vec()),
            10 => (at..at, word.repeat(random.usize(..300))),
            11 | 12 => (at..bytes.len().min(at + 1), vec![random.u8(..)]),
            13 => (at..bytes.len().min(at + random.usize(..30)), Vec::new()),
            14 => (at..at, sample[random.usize(..sample.len())..].iter().take(40).copied().collect()),
            _ => (at..bytes.len(), Vec::new()),
        };
        bytes.splice(old, new);
    }
    bytes
}

/// Puts each case in `path` and runs `attempt`. Some cases must be accepted and some refused.
fn fuzz(rounds: u64, path: &Path, case: impl Fn(&mut Rng) -> Vec<u8>, attempt: impl Fn(&[u8]) -> Result<()>) {
    let mut random = Rng::with_seed(setting("GPUWRITE_FUZZ_SEED", 0));
    let (rounds, mut taken) = (rounds * setting("GPUWRITE_FUZZ_SCALE", 1), 0);
    for _ in 0..rounds {
        let bytes = case(&mut random);
        // Each case gets a new file, since ext4 flushes a file that is truncated and written again.
        let _ = fs::remove_file(path);
        fs::write(path, &bytes).unwrap();
        let started = Instant::now();
        let fault = match catch_unwind(AssertUnwindSafe(|| attempt(&bytes))) {
            Err(_) => "a panic".into(),
            Ok(_) if started.elapsed() > Duration::from_secs(10) => "a long wait".into(),
            Ok(Err(error)) if error.kind() == ErrorKind::Internal => error.to_string(),
            Ok(outcome) => {
                taken += u64::from(outcome.is_ok());
                continue;
            }
        };
        panic!("{fault} from b\"{}\"", bytes.escape_ascii());
    }
    assert!(0 < taken && taken < rounds, "{taken} of {rounds} were taken");
}

fn preview(config: &Path) -> Result<()> {
    Job::open(SingleProcess, config, &Default::default())?.preview().map(|preview| drop(preview.to_string()))
}

#[test]
fn configs() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.toml");
    fs::write(folder.path().join("values.bin"), [0; 96]).unwrap();
    let utf16 = |text: &[u8]| -> Vec<u8> {
        let marked = format!("\u{feff}{}", String::from_utf8_lossy(text));
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let case = |random: &mut Rng| match random.u8(..10) {
        0 => mutate(random, &utf16(CONFIG.as_bytes())),
        1 => utf16(&mutate(random, CONFIG.as_bytes())),
        2 => CONFIG.replace("1.5 GiB", &String::from_utf8_lossy(&mutate(random, b"1.5 GiB"))).into(),
        _ => mutate(random, CONFIG.as_bytes()),
    };
    fuzz(10_000, &config, case, |_| preview(&config));
}

#[test]
fn npy_headers() {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.toml");
    fs::write(&config, "output.path = 'out.h5'\n[[dataset]]\nname = 'x'\ninput = 'x.npy'").unwrap();
    let file = |header: &[u8], version: u8| {
        let length = (header.len() as u32 + 1).to_le_bytes();
        [
            b"\x93NUMPY",
            &[version, 0][..],
            &length[..if version == 1 { 2 } else { 4 }],
            header,
            b"\n",
            &[0; 48],
        ]
        .concat()
    };
    let header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }";
    let case = |random: &mut Rng| match random.u8(1..=4) {
        4 => mutate(random, &file(header, 1)),
        version => file(&mutate(random, header), version),
    };
    fuzz(10_000, &folder.path().join("x.npy"), case, |_| preview(&config));
}

/// Returns the checksum of each shuffled chunk of the first dataset.
fn checksums(values: &[f32]) -> Vec<u32> {
    let planes = |chunk: &[f32]| -> Vec<u8> {
        (0..4).flat_map(|byte| chunk.iter().map(move |value| value.to_le_bytes()[byte])).collect()
    };
    values.chunks(8 * 50).map(|chunk| libdeflater::adler32(&planes(chunk))).collect()
}

fn on_the_cpu(memory: u64) -> Context {
    let mut options = ContextOptions::default();
    (options.device, options.memory) = (Device::Cpu, memory);
    Context::new(SingleProcess, &options).unwrap()
}

/// Flips bits in a file. A read that succeeds must give the values that were written, as far as Adler-32 can
/// tell: that checksum misses the rare flip that changes consecutive bytes by +1, -1, -1, +1. If the file
/// passes verification, the read must succeed.
fn flip_bits(output: &str, victim: &str) {
    let (folder, context) = (tempfile::tempdir().unwrap(), on_the_cpu(1 << 30));
    let (config, path) = (folder.path().join("config.toml"), folder.path().join(output));
    fs::write(&config, CONFIG[..CONFIG.rfind("[[dataset]]").unwrap()].replace("out é.h5", output)).unwrap();
    Job::open(SingleProcess, &config, &Default::default()).unwrap().run(|_| ()).unwrap();
    let read = || {
        let reader = Reader::open(&context, &path)?;
        reader.read_all(&reader.dataset("a/température")?).map(|values| checksums(&values))
    };
    let victim = folder.path().join(victim);
    let (whole, expected) = (fs::read(&victim).unwrap(), read().unwrap());
    let case = |random: &mut Rng| {
        let mut bytes = whole.clone();
        // The framing of a shard is at its ends.
        let near_an_end = [random.usize(..48), whole.len() - 1 - random.usize(..400)][random.usize(..2)];
        match random.u8(..20) {
            0 => {}
            1 | 2 => bytes.truncate(random.usize(..whole.len())),
            3..8 => bytes[near_an_end] ^= 1 << random.u8(..8),
            _ => bytes[random.usize(..whole.len())] ^= 1 << random.u8(..8),
        }
        bytes
    };
    fuzz(200, &victim, case, |bytes| {
        let found = read();
        assert!(
            found.as_ref().map_or_else(|error| error.kind() == ErrorKind::Input, |found| *found == expected)
        );
        if inspect::verify(&SingleProcess, &path)?.is_damaged() {
            assert!(bytes != whole);
            return Err(gpuwrite::Error::new(ErrorKind::Input, "damaged"));
        }
        found.unwrap();
        if path.is_file() {
            let by_hdf5 = hdf5::File::open(&path).unwrap().dataset("a/température").unwrap().read_raw();
            assert_eq!(checksums(&by_hdf5.unwrap()), expected);
        }
        inspect::info(&SingleProcess, &path).map(drop)
    });
}

#[test]
fn flipped_bits_anywhere_in_a_file() {
    flip_bits("out é.h5", "out é.h5");
}

#[test]
fn flipped_bits_anywhere_in_a_shard() {
    flip_bits("out.zarr", "out.zarr/a/température/c.0.0");
}

const ARRAYS: [&str; 2] = [
    r#"{"zarr_format": 3, "node_type": "array", "shape": [3, 4], "data_type": "float32", "fill_value": "NaN",
    "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2, 4]}}, "dimension_names": ["y", null],
    "chunk_key_encoding": {"name": "v2"}, "attributes": {"_FillValue": "AAAAAAAA+H8=", "a": [[1, NaN]]},
    "codecs": [{"name": "transpose", "configuration": {"order": [1, 0]}}, {"name": "sharding_indexed", "configuration":
    {"chunk_shape": [2, 2], "codecs": [{"name": "bytes"}], "index_codecs": ["bytes"], "index_location": "start"}}]}"#,
    r#"{"zarr_format": 2, "node_type": "array", "shape": [3, 4], "chunks": [2, 4], "dtype": ">f8", "fill_value": 1,
    "order": "F", "compressor": null, "filters": [{"id": "shuffle", "elementsize": 8}], "dimension_separator": "."}"#,
];

#[test]
fn zarr_metadata() {
    let (folder, context) = (tempfile::tempdir().unwrap(), on_the_cpu(1 << 20));
    fs::write(folder.path().join("0.0"), bytemuck::cast_slice(&[32u64, 16, 48, 16, 1, 2, 3, 4])).unwrap();
    let case = |random: &mut Rng| {
        let sample = ARRAYS[random.usize(..2)];
        mutate(random, sample.as_bytes())
    };
    fuzz(5000, &folder.path().join("zarr.json"), case, |_| {
        let reader = Reader::open(&context, folder.path())?;
        let dataset = reader.dataset("")?;
        reader.attributes("").and(dataset.dimensions()).and(reader.chunks(&dataset))?;
        inspect::verify(&SingleProcess, folder.path()).and(inspect::info(&SingleProcess, folder.path()))?;
        let corner: Vec<u64> = dataset.shape().iter().map(|&length| length.min(3)).collect();
        let Some(dtype) = dataset.dtype().filter(|_| corner.len() < 5) else { return Ok(()) };
        let mut bytes = vec![0; corner.iter().product::<u64>() as usize * dtype.size()];
        reader.read(&dataset, &[Destination::from_bytes(&mut bytes, &vec![0; corner.len()], &corner)])
    });
}

/// Returns a chunk in each of numcodecs' compressors, and whether that compressor has a checksum.
fn compressed(bytes: &[u8]) -> Vec<(&'static str, Vec<u8>, bool)> {
    let level = flate2::Compression::fast();
    let all = |mut stream: Box<dyn std::io::Read + '_>| {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).map(|_| all).unwrap()
    };
    let blosc = |name: &std::ffi::CStr, shuffle| {
        let mut stored = vec![0u8; bytes.len() + 16];
        let (from, to, room) = (bytes.as_ptr().cast(), stored.as_mut_ptr().cast(), stored.len());
        // SAFETY: both buffers are as long as Blosc is told.
        let size = unsafe {
            blosc_src::blosc_compress_ctx(5, shuffle, 4, bytes.len(), from, to, room, name.as_ptr(), 0, 1)
        };
        ("blosc", stored[..size as usize].to_vec(), false)
    };
    vec![
        ("zlib", all(Box::new(flate2::read::ZlibEncoder::new(bytes, level))), true),
        ("gzip", all(Box::new(flate2::read::GzEncoder::new(bytes, level))), true),
        ("zstd", zstd::bulk::compress(bytes, 1).unwrap(), false),
        ("lz4", lz4_flex::compress_prepend_size(bytes), false),
        blosc(c"blosclz", 1),
        blosc(c"lz4", 2),
        blosc(c"zlib", 1),
        blosc(c"zstd", 0),
    ]
}

/// The larger chunks are read piece by piece.
#[test]
fn chunks_of_every_compressor() {
    let (folder, context) = (tempfile::tempdir().unwrap(), on_the_cpu(1 << 20));
    for (rounds, count) in [(400, 2000), (20, 100_000)] {
        let values: Vec<u32> = (0..count).map(|at| at / 9 * 1001 % 4099).collect();
        for (name, stored, has_checksum) in compressed(bytemuck::cast_slice(&values)) {
            let metadata = serde_json::json!({"zarr_format": 2, "shape": [count], "chunks": [count], "dtype": "<u4",
                "order": "C", "compressor": {"id": name}});
            fs::write(folder.path().join(".zarray"), metadata.to_string()).unwrap();
            let reader = Reader::open(&context, folder.path()).unwrap();
            let case = |random: &mut Rng| match random.u8(..8) {
                0 | 1 => stored.clone(),
                2 | 3 => mutate(random, &stored),
                choice => {
                    let mut bytes = stored.clone();
                    bytes[random.usize(..if choice == 4 { 32 } else { stored.len() })] = random.u8(..);
                    bytes
                }
            };
            fuzz(rounds, &folder.path().join("0"), case, |bytes| {
                let found = reader.read_all::<u32>(&reader.dataset("")?);
                let is_right = found.as_ref().map_or_else(
                    |error| bytes != stored && error.to_string().contains("the chunk at [0]"),
                    |found| *found == values || bytes != stored && !has_checksum,
                );
                assert!(is_right, "{name}");
                found.map(drop)
            });
        }
    }
}
