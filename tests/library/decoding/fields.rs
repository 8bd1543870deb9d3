//! Random arrays of the kinds that a predictor meets, and of those that trouble it.

use fastrand::Rng;
use gpuwrite::{DType, DatasetSpec, Rounding};

const FILL: f64 = 99.0;

pub struct Field {
    pub name: String,
    pub spec: DatasetSpec,
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub rounding: Option<Rounding>,
    pub bytes: Vec<u8>,
}

/// Returns the bytes of the number of `dtype` that is near `value`.
fn number(dtype: DType, value: f64) -> Vec<u8> {
    match dtype {
        DType::Float16 => half::f16::from_f64(value).to_le_bytes().to_vec(),
        DType::Float32 | DType::Complex64 => (value as f32).to_le_bytes().to_vec(),
        DType::Float64 | DType::Complex128 => value.to_le_bytes().to_vec(),
        _ => (value as i64).to_le_bytes()[..dtype.size()].to_vec(),
    }
}

/// Returns the numbers of an array of floats.
pub fn floats(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    let value = |bytes: &[u8]| match bytes.len() {
        2 => half::f16::from_le_bytes(bytes.try_into().unwrap()).to_f64(),
        4 => f32::from_le_bytes(bytes.try_into().unwrap()).into(),
        _ => f64::from_le_bytes(bytes.try_into().unwrap()),
    };
    bytes.chunks(dtype.part().size()).map(value).collect()
}

/// Returns waves with some noise, in which one kind of trouble may be mixed.
fn values(random: &mut Rng, dtype: DType, shape: &[u64]) -> Vec<u8> {
    let waves: Vec<f64> = shape.iter().map(|_| [0.0, 0.02, 0.1, 2.0][random.usize(..4)]).collect();
    let noise = [0.0, 0.0, 0.05, 3.0, 100.0][random.usize(..5)];
    let offset = [0.0, 0.0, 300.0, 3e5][random.usize(..4)];
    let odd = [f64::NAN, FILL, f64::INFINITY, -0.0, 0.0, 1e30, 1e-42][random.usize(..7)];
    let trouble = random.u8(..8);
    let count: u64 = shape.iter().product();
    let mut bytes = Vec::new();
    for index in 0..count {
        let (mut rest, mut value) = (index, 50.0);
        for (length, wave) in shape.iter().zip(&waves).rev() {
            value *= ((rest % length) as f64 * wave).cos();
            rest /= length;
        }
        let is_odd = match trouble {
            0 => value > 20.0,
            1 => random.u32(..200) == 0,
            2 => index < count / 2,
            3 => random.u32(..50) > 0,
            _ => false,
        };
        for _ in 0..dtype.size() / dtype.part().size() {
            let mut own = number(dtype, if is_odd { odd } else { offset + value + noise * random.f64() });
            if trouble == 4 && random.u32(..3) == 0 {
                random.fill(&mut own);
            }
            bytes.extend(own);
        }
    }
    bytes
}

/// Returns a field of at most about `most` elements.
pub fn any(random: &mut Rng, index: usize, most: u64) -> Field {
    use DType::*;
    let dtypes = [UInt8, Int16, Int32, Int64, Float16, Complex64, Complex128, Float64, Float64];
    let dtype = dtypes.get(random.usize(..14)).copied().unwrap_or(Float32);
    let mut left = if random.u8(..3) == 0 { most } else { most / 16 };
    let mut shape = Vec::new();
    for _ in 0..random.usize(..5) {
        let usual = [1, 2, 3, 4, 17, 32, 64, 100, 1100, 5000][random.usize(..10)];
        shape.insert(0, usual.min(left));
        left /= shape[0];
    }
    shape.insert(0, random.u64(left.div_ceil(2)..=left));
    let chunk_length =
        |&length: &u64| if random.u8(..3) == 0 { random.u64(length.div_ceil(2)..=length) } else { length };
    let chunks: Vec<u64> = shape.iter().map(chunk_length).collect();

    let name = format!("v{index}");
    let mut spec = DatasetSpec::new(&name, &shape, dtype).chunks(&chunks);
    if random.bool() {
        spec = spec.fill_value(FILL);
    }
    let bounds = [1e-44, 1e-4, 0.013, 0.25, 0.7, 40.0, 1e35].map(Rounding::AbsError);
    let rounding = [&bounds[..], &[Rounding::KeepBits(6)]].concat().get(random.usize(..10)).copied();
    let rounding = rounding.filter(|_| Rounding::applies_to(dtype));
    let bytes = values(random, dtype, &shape);
    Field { name, spec: spec.rounding(rounding), dtype, shape, rounding, bytes }
}
