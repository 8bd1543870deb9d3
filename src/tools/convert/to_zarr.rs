//! Gives a Zarr output its groups, attributes, dimension names and arrays of strings.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use libdeflater::{CompressionLvl, Compressor};
use serde_json::{Map, Value, json};

use super::ConversionPlan;
use super::choices::SMALL;
use super::survey::{Object, Survey};
use super::translation::{BOOL, CHAR, STRING, characters, time_type};
use crate::codec::{Codec, real_numbers};
use crate::dtype::{Class, DType};
use crate::error::{Error, Result};
use crate::format::zarr::write::Tree;
use crate::format::zarr::{attribute_json, fill_attribute, parse_json};
use crate::layout::{Dims, Region, checked_shape, volume};
use crate::model::attribute::{Attribute, FILL_VALUE};
use crate::model::names::UNNAMED;
use crate::read::{Container, DatasetInfo, StoredAttribute};

type NodeMetadata = Map<String, Value>;

/// The approximate number of strings in one chunk.
const CHUNK_STRINGS: u64 = 1 << 16;
const GZIP_LEVEL: i32 = 4;

/// Turns a flat list into lists within lists, of this `shape`.
fn nested(flat: Value, shape: &[u64]) -> Value {
    let Value::Array(mut items) = flat else { return flat };
    for &length in shape.iter().skip(1).rev() {
        items = items.chunks(length.max(1) as usize).map(Value::from).collect();
    }
    items.into()
}

/// Returns a `_FillValue` as xarray writes it in Zarr v3, where its form depends on the array's type.
fn fill_json(value: &Attribute, object: &Object) -> Option<Value> {
    if let Some([text]) = value.texts() {
        return Some(text.clone().into());
    }
    let (dtype, bytes) = value.numbers().filter(|_| value.len() == 1)?;
    Some(match object.info.as_ref()?.dtype()?.class() {
        Class::Float => fill_attribute(DType::Float64, &real_numbers(dtype, bytes).next()?.to_le_bytes()),
        Class::Complex => fill_attribute(dtype, bytes),
        _ => attribute_json(&Attribute::from_bytes(dtype, bytes)),
    })
}

/// Pads `texts`, an array of `shape`, with `fill` to the `larger` shape.
fn padded(texts: Vec<Vec<u8>>, shape: &[u64], larger: &[u64], fill: &str) -> Result<Vec<Vec<u8>>> {
    let (stored, mut texts) = (Region::whole(checked_shape(shape, 1)?), texts.into_iter());
    let mut next =
        |at: Dims| stored.contains(&at).then(|| texts.next()).flatten().unwrap_or_else(|| fill.into());
    Ok(Region::whole(checked_shape(larger, 1)?).points().map(&mut next).collect())
}

/// Returns an array's `dimension_names`. xarray needs a name for every axis, so an axis without one is named
/// after its length, as in any store that gpuwrite writes.
fn dimension_names(dimensions: &[Option<String>], shape: &[u64]) -> Value {
    let name = |(axis, name): (usize, &Option<String>)| {
        let alike =
            (0..=axis).filter(|&other| dimensions[other].is_none() && shape[other] == shape[axis]).count();
        let suffix = if alike > 1 { format!("_{alike}") } else { String::new() };
        name.clone().unwrap_or_else(|| format!("{UNNAMED}{}{suffix}", shape[axis]))
    };
    dimensions.iter().enumerate().map(name).collect()
}

/// Gives an array of booleans or times its real data type, since the pipeline wrote it as integers.
fn retype(node: &mut NodeMetadata, info: &DatasetInfo) {
    if info.type_name() == BOOL {
        node.insert("data_type".into(), BOOL.into());
        node.insert("fill_value".into(), info.fill_value().is_some_and(|fill| fill != [0]).into());
    } else if let Some((kind, step)) = time_type(info) {
        let unit = step.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let factor: u64 = step[..step.len() - unit.len()].parse().unwrap_or(1);
        let configuration = json!({ "unit": unit, "scale_factor": factor });
        node.insert(
            "data_type".into(),
            json!({ "name": format!("numpy.{kind}"), "configuration": configuration }),
        );
    }
}

/// Encodes a chunk of `count` strings: first `texts`, and then empty ones.
fn encode(texts: &[Vec<u8>], count: usize, is_char: bool) -> Result<Vec<u8>> {
    if is_char {
        return Ok(characters(texts).chain(std::iter::repeat(0)).take(count).collect());
    }
    let number =
        |number| u32::try_from(number).map_err(|_| Error::input("its strings are too large for Zarr"));
    let mut bytes = number(count)?.to_le_bytes().to_vec();
    for text in texts.iter().chain(std::iter::repeat(&Vec::new())).take(count) {
        bytes.extend(number(text.len())?.to_le_bytes().iter().chain(text));
    }
    Ok(bytes)
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::new(GZIP_LEVEL).unwrap_or_default());
    let mut stream = vec![0; compressor.gzip_compress_bound(bytes.len())];
    let size = compressor.gzip_compress(bytes, &mut stream).map_err(Error::internal)?;
    Ok(stream[..size].to_vec())
}

/// Writes an array of strings. Zarr's core has no strings, so this uses the extensions that zarr-python
/// writes.
fn put_strings(tree: &mut Tree, object: &Object, is_char: bool, texts: &[Vec<u8>], fill: &str) -> Result<()> {
    let (name, shape) = (&object.name, &object.shape[..]);
    let mut chunk = Vec::from_iter(shape.iter().map(|&length| length.max(1)));
    if let [rows, rest @ ..] = &mut chunk[..] {
        *rows = (CHUNK_STRINGS / volume(rest)).clamp(1, *rows);
    }
    let count = volume(&chunk) as usize;
    let is_compressed =
        object.codec != Codec::None && texts.iter().map(Vec::len).sum::<usize>() as u64 >= SMALL;
    for (index, texts) in texts.chunks(count).enumerate() {
        // `cell` spells the chunk coordinates, as the chunk's key has them.
        let cell = (0..shape.len()).map(|axis| format!(".{}", if axis == 0 { index } else { 0 }));
        let bytes = encode(texts, count, is_char)?;
        tree.put(
            &format!("{name}/c{}", String::from_iter(cell)),
            if is_compressed { gzip(&bytes)? } else { bytes },
        );
    }
    let (data_type, codec) = match is_char {
        true => (json!({ "name": "null_terminated_bytes", "configuration": { "length_bytes": 1 } }), "bytes"),
        false => (STRING.into(), "vlen-utf8"),
    };
    let mut codecs = vec![json!({ "name": codec, "configuration": {} })];
    codecs.extend(is_compressed.then(|| json!({ "name": "gzip", "configuration": { "level": GZIP_LEVEL } })));
    let array = [
        ("node_type", "array".into()),
        ("shape", shape.into()),
        ("data_type", data_type),
        ("chunk_grid", json!({ "name": "regular", "configuration": { "chunk_shape": chunk } })),
        ("chunk_key_encoding", json!({ "name": "default", "configuration": { "separator": "." } })),
        ("fill_value", if is_char { BASE64_STANDARD.encode(fill).into() } else { fill.into() }),
        ("codecs", codecs.into()),
    ];
    tree.node(name).extend(array.map(|(key, value)| (key.to_owned(), value)));
    Ok(())
}

impl Survey {
    /// Returns an attribute as JSON. With `is_netcdf`, a list of one value becomes that value: netCDF stores
    /// every number as a list, but shows a single one as a scalar.
    fn json(&self, object: &Object, attribute: &StoredAttribute, is_netcdf: bool) -> Result<Value> {
        let is_fill = attribute.name() == FILL_VALUE && self.reader.container() != Container::Zarr3;
        let fill = attribute.value().ok().filter(|_| is_fill).and_then(|value| fill_json(value, object));
        if let Some(json) = fill.or_else(|| parse_json(attribute.json()?.as_bytes()).ok()) {
            return Ok(json);
        }
        let value = attribute.value()?;
        let is_list = value.is_list && !(is_netcdf && value.len() == 1);
        Ok(nested(attribute_json(&Attribute { is_list, ..value.clone() }), attribute.shape()))
    }

    fn put_node(&self, object: &Object, is_netcdf: bool, tree: &mut Tree) -> Result<()> {
        let implied = self.implied_fill_value(object).and_then(|value| fill_json(&value, object));
        let mut attributes = NodeMetadata::from_iter(implied.map(|fill| (FILL_VALUE.to_owned(), fill)));
        for attribute in self.attributes(object) {
            attributes.insert(attribute.name().to_owned(), self.json(object, attribute, is_netcdf)?);
        }
        if let Some(info) = object.info.as_ref().filter(|info| info.dtype().is_none()) {
            // xarray cannot open a store in which strings have a `_FillValue` attribute, so the attribute
            // becomes the array's fill value.
            let fill = attributes.get(FILL_VALUE).and_then(Value::as_str).map(str::to_owned);
            let fill = fill.inspect(|_| drop(attributes.shift_remove(FILL_VALUE))).unwrap_or_default();
            let texts = padded(self.reader.bytes_of_texts(info)?, info.shape(), &object.shape, &fill)?;
            put_strings(tree, object, info.type_name() == CHAR, &texts, &fill)?;
        }
        let node = tree.node(&object.name);
        node.insert("attributes".into(), attributes.into());
        if !object.shape.is_empty() {
            node.insert("dimension_names".into(), dimension_names(&object.dimensions, &object.shape));
        }
        object.info.iter().for_each(|info| retype(node, info));
        Ok(())
    }

    /// Writes the metadata of all objects, and the arrays of strings. The arrays of the transfers must exist
    /// already.
    pub(super) fn make_in_zarr(&self, plan: &ConversionPlan, tree: &mut Tree) -> Result<()> {
        let has_scales = || self.objects.iter().any(|object| object.dimensions.iter().any(Option::is_some));
        let is_netcdf = self.links.as_ref().is_some_and(|links| links.is_netcdf() || has_scales());
        let transfers = plan.by_name();
        for object in self.kept() {
            self.put_node(object, is_netcdf, tree).map_err(|error| error.in_dataset(&object.name))?;
            if let Some(rounding) = transfers.get(&object.name[..]).and_then(|transfer| transfer.rounding) {
                tree.record_rounding(&object.name, rounding);
            }
        }
        if plan.adds_quantization { tree.create_quantization() } else { Ok(()) }
    }
}
