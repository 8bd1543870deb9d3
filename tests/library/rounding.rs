//! The bound holds for every value, and both back ends give the same bits.

use fastrand::Rng;
use gpuwrite::{Block, Codec, DType, DatasetSpec, File, Number, Rounding, SingleProcess};

use crate::backend::Backend;
use crate::reading::{self, assert_same};
use crate::steps::appending;

on_every_backend!(
    every_float16,
    float32_of_every_exponent,
    float64_of_every_exponent,
    complex_parts_spare_their_own_fill
);

/// A floating-point format, with values as `f64`, in which all of them are exact.
#[derive(Clone, Copy)]
struct Format {
    dtype: DType,
    mantissa: i32,
    smallest_normal: f64,
    largest: f64,
    coarsest_step: f64,
    value: fn(u64) -> f64,
}

const HALF: Format = Format {
    dtype: DType::Float16,
    mantissa: 10,
    smallest_normal: half::f16::MIN_POSITIVE.to_f64_const(),
    largest: 65504.0,
    coarsest_step: f64::MAX,
    value: |bits| half::f16::from_bits(bits as u16).to_f64(),
};
const SINGLE: Format = Format {
    dtype: DType::Float32,
    mantissa: 23,
    smallest_normal: f32::MIN_POSITIVE as f64,
    largest: f32::MAX as f64,
    coarsest_step: (1u128 << 103) as f64,
    value: |bits| f32::from_bits(bits as u32).into(),
};
const DOUBLE: Format = Format {
    dtype: DType::Float64,
    mantissa: 52,
    smallest_normal: f64::MIN_POSITIVE,
    largest: f64::MAX,
    coarsest_step: f64::from_bits((1023 + 970) << 52),
    value: f64::from_bits,
};

/// Returns the greatest power of two that is at most a positive `value`.
fn power_below(value: f64) -> f64 {
    let bits = value.to_bits();
    f64::from_bits(if bits >> 52 == 0 { 1 << bits.ilog2() } else { bits >> 52 << 52 })
}

/// Writes `bytes`, and returns what the file holds and the largest error that was reported.
fn round_trip(
    backend: Backend,
    spec: impl Fn(&[u64]) -> DatasetSpec,
    size: usize,
    bytes: &[u8],
) -> (Vec<u8>, f64) {
    let directory = tempfile::tempdir().unwrap();
    let (path, shape) = (directory.path().join("rounded.h5"), [(bytes.len() / size) as u64]);
    let mut file = File::create(&backend.context(SingleProcess, 1 << 29), &path, &appending()).unwrap();
    let (dataset, array) = (file.create_dataset(&spec(&shape)).unwrap(), backend.array(bytes));
    // SAFETY: the array has this shape, and outlives the write.
    file.write(dataset, &[unsafe { Block::from_pointer(array.at(0), &[0], &shape) }]).unwrap();
    let error = file.close().unwrap().datasets[0].max_error;
    (reading::values(&path, "x"), error)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Checks one value against arithmetic, and returns its error.
fn check_value(format: Format, rounding: Rounding, fill: Option<u64>, before: u64, after: u64) -> f64 {
    let (x, y) = ((format.value)(before), (format.value)(after));
    let case = || format!("{} {rounding:?}, fill {fill:x?}: {x:e} ({before:x}) became {y:e}", format.dtype);
    if !x.is_finite() || x == 0.0 || Some(before) == fill {
        assert_eq!(before, after, "{}", case());
        return 0.0;
    }
    let (step, bound) = match rounding {
        Rounding::KeepBits(bits) => {
            (power_below(x.abs()) / (1u64 << bits) as f64, x.abs() / (2u64 << bits) as f64)
        }
        Rounding::AbsError(error) => (f64::min(2.0 * power_below(error), format.coarsest_step), error),
        _ => unreachable!(),
    };
    let error = (y - x).abs();
    assert!(y.is_finite() && error <= bound && (y == x || Some(y) != fill.map(format.value)), "{}", case());

    // The value must also really be rounded, unless there is a reason to keep it.
    let nearest = if (x / step).is_finite() { (x / step).round_ties_even() * step } else { x };
    let is_subnormal = matches!(rounding, Rounding::KeepBits(_)) && x.abs() < format.smallest_normal;
    let is_spared = is_subnormal || nearest.abs() > format.largest || Some(nearest) == fill.map(format.value);
    assert!(y == if is_spared { x } else { nearest }, "{}", case());
    error
}

fn check(
    backend: Backend,
    format: Format,
    rounding: Rounding,
    fill: Option<u64>,
    codec: Codec,
    bytes: &[u8],
) {
    let size = format.dtype.size();
    let spec = |shape: &[u64]| {
        let spec = DatasetSpec::new("x", shape, format.dtype).rounding(rounding).codec(codec);
        fill.into_iter()
            .fold(spec, |spec, bits| spec.fill_value(Number::from_bytes(format.dtype, &bits.to_le_bytes())))
    };
    let (stored, reported) = round_trip(backend, spec, size, bytes);
    let pairs = bytes.chunks(size).zip(stored.chunks(size));
    let errors =
        pairs.map(|(before, after)| check_value(format, rounding, fill, number(before), number(after)));
    assert_eq!(errors.fold(0.0, f64::max), reported, "{rounding:?}");
    if matches!(backend, Backend::Emulated | Backend::Gpu) {
        assert_same(&stored, &round_trip(Backend::CpuBesideGpu, spec, size, bytes).0, "the CPU's values");
    }
}

/// Checks each setting without a fill value, and with the next of `fills`.
fn check_settings(backend: Backend, format: Format, settings: &[Rounding], fills: &[u64], bytes: &[u8]) {
    for (index, (&rounding, &fill)) in settings.iter().zip(fills.iter().cycle()).enumerate() {
        let codecs =
            if index % 2 == 0 { [Codec::Deflate, Codec::None] } else { [Codec::None, Codec::Deflate] };
        check(backend, format, rounding, None, codecs[0], bytes);
        check(backend, format, rounding, Some(fill), codecs[1], bytes);
    }
}

fn every_float16(backend: Backend) {
    use Rounding::{AbsError, KeepBits};
    let all: Vec<u16> = (0..=u16::MAX).collect();
    let settings = [
        KeepBits(1),
        AbsError(0.3),
        KeepBits(5),
        AbsError(1e-7),
        KeepBits(9),
        AbsError(5000.0),
        AbsError(1e-3),
        AbsError(1e9),
    ];
    check_settings(
        backend,
        HALF,
        &settings,
        &[0x3c00, 0x8000, 0x3c01, 0, 0xfe00],
        bytemuck::cast_slice(&all),
    );
}

/// Returns, for each exponent and sign, random mantissas that end in ties, in near ties, and in all ones.
fn hard_cases(format: Format) -> Vec<u8> {
    let (mut random, size) = (Rng::with_seed(5), format.dtype.size());
    let mut bytes = Vec::new();
    for top in 0..1u64 << (8 * size as i32 - format.mantissa) {
        for _ in 0..(1 << 15) >> (8 * size as i32 - format.mantissa) {
            let tie = (random.u64(..) | 1) << random.i32(0..format.mantissa);
            let mantissa =
                [tie, tie.wrapping_add(1), tie.wrapping_sub(1), !0, 0, random.u64(..)][random.usize(..6)];
            let bits = top << format.mantissa | mantissa & ((1 << format.mantissa) - 1);
            bytes.extend(&bits.to_le_bytes()[..size]);
        }
    }
    bytes
}

const SINGLE_SETTINGS: [Rounding; 6] = [
    Rounding::KeepBits(10),
    Rounding::AbsError(0.01),
    Rounding::KeepBits(1),
    Rounding::AbsError(1e-42),
    Rounding::KeepBits(22),
    Rounding::AbsError(3e37),
];

fn float32_of_every_exponent(backend: Backend) {
    check_settings(
        backend,
        SINGLE,
        &SINGLE_SETTINGS,
        &[0x4000_0000, 0x8000_0000, 0x7f7f_ffff],
        &hard_cases(SINGLE),
    );
}

fn float64_of_every_exponent(backend: Backend) {
    use Rounding::{AbsError, KeepBits};
    let settings = [
        KeepBits(5),
        AbsError(1e-6),
        KeepBits(31),
        AbsError(1e-320),
        KeepBits(51),
        AbsError(1e307),
        KeepBits(20),
    ];
    check_settings(backend, DOUBLE, &settings, &[2f64.to_bits(), 0, f64::MAX.to_bits()], &hard_cases(DOUBLE));
}

fn complex_parts_spare_their_own_fill(backend: Backend) {
    let values = [[1.001, 2.001], [2.001, 1.001], [1.0, 2.0]].repeat(3000);
    let expected = [[1.001, 2.001], [2.0, 1.0], [1.0, 2.0]].repeat(3000);
    let narrow =
        |values: &[[f64; 2]]| values.iter().flatten().flat_map(|&x| (x as f32).to_le_bytes()).collect();
    let cases: [(DType, Vec<u8>, Vec<u8>); 2] = [
        (DType::Complex64, narrow(&values), narrow(&expected)),
        (DType::Complex128, bytemuck::cast_slice(&values).to_vec(), bytemuck::cast_slice(&expected).to_vec()),
    ];
    for (dtype, values, expected) in cases {
        let spec = |shape: &[u64]| {
            DatasetSpec::new("x", shape, dtype).rounding(Rounding::KeepBits(4)).fill_value([1.0, 2.0])
        };
        assert_same(&round_trip(backend, spec, dtype.size(), &values).0, &expected, "complex");
    }
}

/// Checks all 2^32 values, of which each thread takes one part at a time.
fn every_float32(backend: Backend) {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first: usize| {
        for part in (first as u32..1024).step_by(threads) {
            let values: Vec<u32> = (0..1 << 22).map(|low| part << 22 | low).collect();
            for (&rounding, fill) in SINGLE_SETTINGS.iter().zip([None, Some(0), Some(0x4000_0000)]) {
                check(backend, SINGLE, rounding, fill, Codec::None, bytemuck::cast_slice(&values));
            }
        }
    };
    std::thread::scope(|scope| (0..threads).for_each(|first| drop(scope.spawn(move || share(first)))));
}

mod exhaustive {
    use crate::backend::Backend;

    #[test]
    #[ignore = "takes minutes"]
    fn every_float32_on_the_cpu() {
        super::every_float32(Backend::CpuBesideGpu);
    }

    #[test]
    #[ignore = "needs a GPU, and takes minutes"]
    fn every_float32_on_a_device() {
        super::every_float32(Backend::Gpu);
    }
}
