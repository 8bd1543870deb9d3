//! Builds and parses the `zarr.json` of a group or an array.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use zarrs_metadata::v3::{ArrayMetadataV3, GroupMetadataV3, MetadataV3};

use crate::codec::Codec;
use crate::dtype::{Class, DType};
use crate::error::{Error, Result};
use crate::layout::Dims;
use crate::model::attribute::{Attribute, FILL_VALUE, Values};
use crate::model::definition::{Definition, Existing, Kind};

/// The whole contents of a `zarr.json`, including whatever other programs have put there.
pub(crate) type NodeMetadata = Map<String, Value>;

/// The chunk length of a dataset with one number for each step.
pub(super) const SERIES_CHUNK: u64 = 1024;

fn node(metadata: impl serde::Serialize) -> NodeMetadata {
    match serde_json::to_value(metadata) {
        Ok(Value::Object(node)) => node,
        _ => NodeMetadata::new(),
    }
}

pub(super) fn group() -> NodeMetadata {
    let mut group = node(GroupMetadataV3::new());
    attributes(&mut group);
    group
}

pub(super) fn is_group(node: &NodeMetadata) -> bool {
    node.get("node_type").is_some_and(|kind| kind == "group")
}

pub(super) fn attributes(node: &mut NodeMetadata) -> &mut NodeMetadata {
    let attributes = node.entry("attributes").or_insert(Value::Null);
    if !attributes.is_object() {
        *attributes = NodeMetadata::new().into();
    }
    attributes.as_object_mut().expect("it has just been made an object")
}

pub(super) fn numbers(list: Option<&Value>) -> Option<Vec<u64>> {
    list?.as_array()?.iter().map(Value::as_u64).collect()
}

fn named(name: &str, configuration: Value) -> MetadataV3 {
    MetadataV3::new_with_configuration(name, node(configuration))
}

fn little_endian() -> MetadataV3 {
    named("bytes", json!({ "endian": "little" }))
}

/// Returns the CRC-32C codec as an object. Zarr 3.0 allows a codec in no other form, and some readers still
/// insist on that.
fn crc32c() -> Value {
    json!({ "name": "crc32c" })
}

fn sharding(definition: &Definition, chunk: &[u64]) -> MetadataV3 {
    let blosc = |name: &str| {
        let size = definition.dtype.size();
        named(
            "blosc",
            json!({ "cname": name, "clevel": 1, "shuffle": "shuffle", "typesize": size, "blocksize": 0 }),
        )
    };
    let codecs = match definition.format.codec {
        Codec::Deflate => json!([little_endian(), blosc("zlib")]),
        Codec::Zstd => json!([little_endian(), blosc("zstd"), crc32c()]),
        Codec::None | Codec::Lz4 => json!([little_endian()]),
    };
    let index = json!([little_endian(), crc32c()]);
    let configuration =
        json!({ "chunk_shape": chunk, "codecs": codecs, "index_codecs": index, "index_location": "end" });
    named("sharding_indexed", configuration)
}

fn array(
    dtype: DType,
    shape: Vec<u64>,
    files: &[u64],
    fill: &[u8],
    codec: MetadataV3,
) -> Result<NodeMetadata> {
    let grid = named("regular", json!({ "chunk_shape": files }));
    let fill = serde_json::from_value(element(dtype, fill, fill_json)).map_err(Error::internal)?;
    let array = ArrayMetadataV3::new(shape, grid, MetadataV3::new(dtype.to_string()), fill, vec![codec]);
    let mut array = node(array.with_chunk_key_encoding(named("default", json!({ "separator": "." }))));
    attributes(&mut array);
    Ok(array)
}

/// Returns the metadata of an uncompressed array that holds one number or, if `has_steps`, one number for
/// each step.
pub(super) fn plain(dtype: DType, has_steps: bool, fill: &[u8]) -> Result<NodeMetadata> {
    let (shape, files) = if has_steps { (vec![0], &[SERIES_CHUNK][..]) } else { (Vec::new(), &[][..]) };
    array(dtype, shape, files, &fill[..dtype.size()], little_endian())
}

/// Returns the metadata of a dataset that has no steps, rows or attributes yet. `shard` is the shard's shape
/// in chunks.
pub(super) fn dataset(definition: &Definition, shard: Dims) -> Result<NodeMetadata> {
    let Definition { dtype, kind, grid, format, .. } = *definition;
    if grid.ndim() == 0 {
        return plain(dtype, kind == Kind::Steps, &format.fill);
    }
    let stored = |step: u64, lengths: &[u64]| match kind {
        Kind::Steps => [&[step], lengths].concat(),
        _ => lengths.to_vec(),
    };
    let shape = if kind == Kind::Particles { grid.with_length(0).shape } else { grid.shape };
    let files: Dims = shard.iter().zip(grid.chunk).map(|(chunks, length)| chunks * length).collect();
    let codec = sharding(definition, &stored(1, &grid.chunk));
    array(dtype, stored(0, &shape), &stored(1, &files), &format.fill[..dtype.size()], codec)
}

/// Returns the element type, the description and the shard shape (in chunks) of one of our arrays. Returns
/// `None` if another program has changed how the array is stored.
pub(super) fn describe(node: &NodeMetadata, kind: Kind) -> Option<(DType, Existing, Dims)> {
    let array: ArrayMetadataV3 = serde_json::from_value(node.clone().into()).ok()?;
    let dtype: DType = array.data_type.name().parse().ok()?;
    let setting = |part: &MetadataV3, name: &str| part.configuration()?.get(name).cloned();
    let (first, [codec]) = (usize::from(kind == Kind::Steps), &array.codecs[..]) else { return None };
    let (shape, files) =
        (array.shape.get(first..)?, numbers(setting(&array.chunk_grid, "chunk_shape").as_ref())?);
    if setting(&array.chunk_key_encoding, "separator")? != "." || array.chunk_key_encoding.name() != "default"
    {
        return None;
    }
    let (codec, chunk, shard) = if shape.is_empty() {
        let is_ours = codec.name() == "bytes" && (first == 0 || files == [SERIES_CHUNK]);
        is_ours.then_some((Codec::None, None, Dims::new()))?
    } else {
        let names = |key: &str| -> Option<Vec<String>> {
            let name = |codec: &Value| {
                let name = codec["configuration"]["cname"].as_str().or(codec["name"].as_str());
                name.filter(|_| codec["configuration"]["endian"] != "big").map(str::to_owned)
            };
            setting(codec, key)?.as_array()?.iter().map(name).collect()
        };
        let chunk = numbers(setting(codec, "chunk_shape").as_ref())?;
        let is_ours = names("index_codecs")? == ["bytes", "crc32c"]
            && setting(codec, "index_location").is_none_or(|location| location == "end")
            && (chunk.len(), files.len()) == (array.shape.len(), array.shape.len())
            && files.iter().zip(&chunk).all(|(&file, &chunk)| file.checked_rem(chunk) == Some(0) && file > 0)
            && files[..first].iter().all(|&steps| steps == 1);
        let codec = match Vec::from_iter(names("codecs").filter(|_| is_ours)?.iter().map(String::as_str))[..]
        {
            ["bytes"] => Codec::None,
            ["bytes", "zlib"] => Codec::Deflate,
            ["bytes", "zstd", "crc32c"] => Codec::Zstd,
            _ => return None,
        };
        let shard: Vec<u64> =
            files.iter().zip(&chunk).skip(first).map(|(file, chunk)| file / chunk).collect();
        (codec, Some(chunk[first..].to_vec()), Dims::try_from(&shard[..]).ok()?)
    };
    let fill = parse_fill(dtype, node.get("fill_value")?)?;
    let is_set = array.attributes.contains_key(FILL_VALUE) || fill.iter().any(|&byte| byte != 0);
    let found = Existing { kind, shape: shape.to_vec(), chunk, codec, fill: is_set.then_some(fill) };
    Some((dtype, found, shard))
}

fn bits(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn float(bytes: &[u8]) -> f64 {
    match bytes.len() {
        2 => half::f16::from_bits(bits(bytes) as u16).to_f64(),
        4 => f32::from_bits(bits(bytes) as u32).into(),
        _ => f64::from_bits(bits(bytes)),
    }
}

/// Converts one element to JSON. `of_float` converts a float, or each part of a complex number.
fn element(dtype: DType, bytes: &[u8], of_float: fn(&[u8]) -> Value) -> Value {
    let unused = 64usize.saturating_sub(8 * bytes.len());
    match dtype.class() {
        Class::Unsigned => bits(bytes).into(),
        Class::Signed => ((bits(bytes) << unused) as i64 >> unused).into(),
        Class::Float => of_float(bytes),
        Class::Complex => bytes.chunks(bytes.len() / 2).map(of_float).collect(),
    }
}

/// Converts a float to JSON. JSON has only finite numbers, so the others become the strings that Zarr
/// specifies.
fn float_json(bytes: &[u8]) -> Value {
    match float(bytes) {
        x if x.is_nan() => "NaN".into(),
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        x => x.into(),
    }
}

/// Returns the bits that "NaN" stands for in a float of `size` bytes.
fn usual_nan(size: usize) -> u64 {
    match size {
        2 => 0x7e00,
        4 => 0x7fc0_0000,
        _ => 0x7ff8 << 48,
    }
}

fn fill_json(bytes: &[u8]) -> Value {
    match float(bytes).is_nan() && bits(bytes) != usual_nan(bytes.len()) {
        true => format!("0x{:01$x}", bits(bytes), 2 * bytes.len()).into(),
        false => float_json(bytes),
    }
}

pub(crate) fn parse_fill(dtype: DType, value: &Value) -> Option<Vec<u8>> {
    let of_bits = |bits: u64| bits.to_le_bytes().get(..dtype.size()).map(<[u8]>::to_vec);
    let number = match (value, value.as_str()) {
        (Value::Array(parts), _) if dtype.class() == Class::Complex && parts.len() == 2 => {
            return Some(
                [parse_fill(dtype.part(), &parts[0])?, parse_fill(dtype.part(), &parts[1])?].concat(),
            );
        }
        (_, Some("NaN")) => return of_bits(usual_nan(dtype.size())),
        (_, Some("Infinity")) => f64::INFINITY.into(),
        (_, Some("-Infinity")) => f64::NEG_INFINITY.into(),
        (_, Some(text)) => return of_bits(u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()?),
        _ => (value.as_u64().map(Into::into).or(value.as_i64().map(Into::into)))
            .or(value.as_f64().map(Into::into))?,
    };
    Some(dtype.pattern(number).ok()?[..dtype.size()].to_vec())
}

/// Returns `_FillValue` as xarray encodes it in Zarr v3: a float is the bytes of a double, in Base64.
pub(crate) fn fill_attribute(dtype: DType, bytes: &[u8]) -> Value {
    element(dtype, bytes, |part| BASE64_STANDARD.encode(float(part).to_le_bytes()).into())
}

pub(crate) fn attribute_json(attribute: &Attribute) -> Value {
    let mut values: Vec<Value> = match &attribute.values {
        Values::Texts(texts) => texts.iter().map(|text| text.as_str().into()).collect(),
        Values::Flags(flags) => flags.iter().map(|&flag| flag.into()).collect(),
        Values::Numbers(dtype, bytes) => {
            bytes.chunks_exact(dtype.size()).map(|bytes| element(*dtype, bytes, float_json)).collect()
        }
    };
    if attribute.is_list { values.into() } else { values.pop().unwrap_or_default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fill_value_comes_back_bit_for_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        for name in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split(' ') {
            let dtype: DType = name.parse().unwrap();
            for _ in 0..2000 {
                let byte = |_| [0, 0x7f, 0x80, 0xf0, 0xf8, 0xff, random.u8(..)][random.usize(..7)];
                let bytes: Vec<u8> = (0..dtype.size()).map(byte).collect();
                let text = element(dtype, &bytes, fill_json).to_string();
                assert_eq!(parse_fill(dtype, &serde_json::from_str(&text).unwrap()), Some(bytes), "{text}");
            }
        }
    }
}
