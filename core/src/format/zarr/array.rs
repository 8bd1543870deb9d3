//! An array's metadata, in both directions. gpuwrite builds
//! [version 3](https://zarr-specs.readthedocs.io/en/latest/v3/core/) of Zarr, and also parses
//! [version 2](https://zarr-specs.readthedocs.io/en/latest/v2/v2.0.html).

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zarrs_metadata::v3::ArrayMetadataV3;

use super::codecs::CodecChain;
use super::data_type::{DataType, TextEncoding};
use super::json::{Parsed, chunk_shape, list, name_and_settings, named};
use super::keys::KeyEncoding;
use super::metadata::NodeMetadata;
use super::shard::IndexFormat;
use super::{codecs, fill_value, metadata, strings};
use crate::codec::decode::FilterPipeline;
use crate::codec::{Codec, Rounding};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::reading::{Description, StorageLayout};
use crate::layout::Dims;
use crate::model::attribute::FILL_VALUE;
use crate::model::definition::{Definition, Existing, Kind, Role};

/// The chunk length of a dataset with one number for each step.
pub(super) const SERIES_CHUNK: u64 = 1024;

/// The metadata fields that gpuwrite knows. Any other field must have `must_understand` set to false.
const FIELDS: &str = "zarr_format node_type shape data_type chunk_grid chunk_key_encoding fill_value codecs \
    attributes storage_transformers dimension_names";

fn regular_grid(per_file: &[u64]) -> Value {
    named("regular", json!({ "chunk_shape": per_file }))
}

/// Builds an array's metadata. `per_file` is the shape of the part of the array that one file holds.
fn build(dtype: DType, shape: Vec<u64>, per_file: &[u64], fill: &[u8], codec: Value) -> Result<NodeMetadata> {
    fn typed<T: DeserializeOwned>(part: Value) -> Result<T> {
        serde_json::from_value(part).map_err(Error::internal)
    }
    let array = ArrayMetadataV3::new(
        shape,
        typed(regular_grid(per_file))?,
        typed(dtype.to_string().into())?,
        typed(fill_value::fill_json(dtype, &fill[..dtype.size()]))?,
        vec![typed(codec)?],
    );
    Ok(metadata::new_node(array.with_chunk_key_encoding(typed(KeyEncoding::OURS.to_json())?)))
}

/// Returns the metadata of an uncompressed array that holds one number or, if `has_steps`, one number for
/// each step.
pub(super) fn plain(dtype: DType, has_steps: bool, fill: &[u8]) -> Result<NodeMetadata> {
    match has_steps {
        true => build(dtype, vec![0], &[SERIES_CHUNK], fill, codecs::little_endian()),
        false => build(dtype, Vec::new(), &[], fill, codecs::little_endian()),
    }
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
    let per_file: Dims = shard.iter().zip(grid.chunk).map(|(chunks, length)| chunks * length).collect();
    let codec = codecs::sharding(&format, &stored(1, &grid.chunk));
    build(dtype, stored(0, &shape), &stored(1, &per_file), &format.fill, codec)
}

/// Returns the fields that turn a node into an array of variable-length strings, or of single bytes if
/// `is_char`. `is_compressed` says whether its chunks have been through [`strings::gzip`].
pub(super) fn of_strings(
    shape: &[u64],
    chunk: &[u64],
    is_char: bool,
    fill: &str,
    is_compressed: bool,
) -> NodeMetadata {
    let (data_type, codec) = match is_char {
        true => (named("null_terminated_bytes", json!({ "length_bytes": 1 })), "bytes"),
        false => ("string".into(), "vlen-utf8"),
    };
    let mut codecs = vec![named(codec, json!({}))];
    if is_compressed {
        codecs.push(named("gzip", json!({ "level": strings::GZIP_LEVEL })));
    }
    let array = [
        ("node_type", "array".into()),
        ("shape", shape.into()),
        ("data_type", data_type),
        ("chunk_grid", regular_grid(chunk)),
        ("chunk_key_encoding", KeyEncoding::OURS.to_json()),
        ("fill_value", strings::fill_json(fill, is_char)),
        ("codecs", codecs.into()),
    ];
    array.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Returns the element type, the description and the shard shape (in chunks) of an array that gpuwrite has
/// made, in order to continue it. Returns `None` if another program has changed how the array is stored.
pub(super) fn describe(node: &NodeMetadata, kind: Kind) -> Option<(DType, Existing, Dims)> {
    let array = ParsedArray::parse("", node, true).ok().filter(|array| array.keys == KeyEncoding::OURS)?;
    let dtype = array.number_type()?;
    let stored = array.description;
    let rank = stored.shape.len();
    let codec = stored.codec.filter(|&codec| codecs::are_ours(codec, &stored.pipeline))?;
    if !stored.order.iter().copied().eq((0..rank).rev()) || metadata::field(node, "fill_value").is_null() {
        return None;
    }
    // The axis of steps is no part of the description.
    let first = usize::from(kind == Kind::Steps);
    let shape = stored.shape.get(first..)?.to_vec();
    let mut existing = Existing { kind, shape, chunk: None, codec, fill: stored.fill };
    let Some((per_file, index)) = stored.shards.zip(array.index) else {
        let is_plain =
            rank == first && stored.pipeline.filters.is_empty() && stored.chunk == [SERIES_CHUNK][..first];
        return is_plain.then_some((dtype, existing, Dims::new()));
    };
    if rank == first || !index.is_ours() || per_file[..first].iter().any(|&steps| steps != 1) {
        return None;
    }
    let shard = Vec::from_iter((first..rank).map(|axis| per_file[axis] / stored.chunk[axis]));
    existing.chunk = Some(stored.chunk[first..].to_vec());
    Some((dtype, existing, Dims::try_from(&shard[..]).ok()?))
}

/// An array's parsed metadata.
#[derive(Clone, Debug)]
pub(super) struct ParsedArray {
    pub description: Description,
    pub keys: KeyEncoding,
    /// How each shard's index is stored, if the array has shards.
    pub index: Option<IndexFormat>,
    /// The form of the strings, if the elements are strings.
    pub text: Option<TextEncoding>,
}

/// Fails if the metadata of a v3 array uses an extension that gpuwrite must understand, and does not.
fn check_extensions(node: &NodeMetadata) -> Parsed<()> {
    let is_unknown = |(name, value): &(&String, &Value)| {
        !FIELDS.split(' ').any(|known| known == *name) && value["must_understand"] != false
    };
    let unknown = node.iter().find(is_unknown).map(|(name, _)| name.as_str());
    let transformer = list(metadata::field(node, "storage_transformers")).first();
    let grid = name_and_settings(metadata::field(node, "chunk_grid")).0;
    match unknown
        .or(transformer.map(|first| name_and_settings(first).0))
        .or((grid != "regular").then_some(grid))
    {
        Some(name) => Err(format!("gpuwrite lacks the extension \"{name}\"")),
        None => Ok(()),
    }
}

impl ParsedArray {
    /// Parses the metadata of the array at `path`. `is_marked` says whether gpuwrite has made the array.
    pub fn parse(path: &str, node: &NodeMetadata, is_marked: bool) -> Parsed<Self> {
        let field = |name| metadata::field(node, name);
        let shape = metadata::shape(node)?;
        let mut chain = CodecChain { axes: (0..shape.len()).collect(), ..CodecChain::default() };
        let (per_file, keys, data_type);
        if *field("zarr_format") == 2 {
            per_file = chunk_shape(field("chunks"), &shape)?;
            keys = KeyEncoding::parse("v2", field("dimension_separator"))?;
            chain.transpose(field("order"))?;
            chain.add(list(field("filters")), &per_file)?;
            if !field("compressor").is_null() {
                chain.add(std::slice::from_ref(field("compressor")), &per_file)?;
            }
            data_type = DataType::of_v2(field("dtype"));
        } else {
            check_extensions(node)?;
            per_file = chunk_shape(&name_and_settings(field("chunk_grid")).1["chunk_shape"], &shape)?;
            let (encoding, settings) = name_and_settings(field("chunk_key_encoding"));
            keys = KeyEncoding::parse(encoding, &settings["separator"])?;
            chain.add(field("codecs").as_array().ok_or("it has no list of codecs")?, &per_file)?;
            data_type = DataType::of_v3(field("data_type"), chain.is_big_endian);
        }
        let DataType { element, text, is_big_endian } =
            if chain.has_strings { DataType::variable_strings() } else { data_type };

        let attributes = field("attributes");
        let mut fill = match (field("fill_value"), element.dtype) {
            (Value::Null, _) => None,
            (fill, Some(dtype)) => Some(
                fill_value::parse_fill(dtype, fill)
                    .ok_or_else(|| format!("{dtype} cannot hold its fill value {fill}"))?,
            ),
            (fill, None) => text.and_then(|text| strings::parse_fill(fill, text)),
        };
        // Zarr needs a fill value, so gpuwrite's arrays have 0 where none was set.
        fill.take_if(|fill| {
            is_marked && attributes[FILL_VALUE].is_null() && fill.iter().all(|&byte| byte == 0)
        });

        let number_bytes = element.dtype.map_or(0, |dtype| dtype.part().size());
        let (chunk, index) = chain.inner.unzip();
        let description = Description {
            name: path.to_owned(),
            role: Role::Fixed,
            is_null: false,
            unlimited: vec![false; shape.len()],
            layout: StorageLayout::Chunked,
            shards: index.is_some().then(|| per_file.clone()),
            chunk: chunk.unwrap_or(per_file),
            order: chain.axes.into_iter().rev().collect(),
            codec: Codec::of_filters(chain.compressors.iter()),
            pipeline: FilterPipeline {
                filters: chain.filters,
                element_bytes: element.bytes.unwrap_or(0) as usize,
                swap: if is_big_endian && number_bytes > 1 { number_bytes } else { 0 },
                ours: false,
            },
            needs_library: false,
            fill,
            rounding: Rounding::recorded(|name| attributes[name].as_f64().or(attributes[name][0].as_f64())),
            is_bare_dimension: false,
            shape,
            element,
        };
        Ok(Self { description, keys, index, text })
    }

    /// Returns the type of the elements if they are plain numbers, and not booleans or times.
    pub fn number_type(&self) -> Option<DType> {
        let element = &self.description.element;
        element.dtype.filter(|dtype| dtype.to_string() == element.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::Budget;
    use crate::model::definition::DatasetSpec;

    fn changed(node: &NodeMetadata, pointer: &str, value: Value) -> NodeMetadata {
        let mut node = Value::from(node.clone());
        *node.pointer_mut(pointer).unwrap() = value;
        serde_json::from_value(node).unwrap()
    }

    #[test]
    fn an_array_is_continued_only_as_it_was_made() {
        for codec in [Codec::None, Codec::Deflate, Codec::Zstd] {
            let spec = DatasetSpec::new("x", &[40, 40], DType::Float32).codec(codec);
            let definition = Definition::new(&spec, &[], Budget(1 << 30)).unwrap();
            let node = dataset(&definition, [2, 3].into_iter().collect()).unwrap();
            let (dtype, existing, shard) = describe(&node, Kind::Fixed).unwrap();
            assert_eq!((dtype, existing.codec, &shard[..]), (DType::Float32, codec, &[2, 3][..]));
            for (pointer, value) in [
                ("/codecs/0/configuration/index_location", json!("start")),
                ("/codecs/0/configuration/index_codecs", json!([codecs::little_endian()])),
                ("/codecs/0/configuration/codecs/0/configuration/endian", json!("big")),
                ("/codecs/0/configuration/codecs", json!([codecs::little_endian(), { "name": "zlib" }])),
                ("/chunk_key_encoding/configuration/separator", json!("/")),
                ("/data_type", json!("bool")),
            ] {
                assert!(describe(&changed(&node, pointer, value), Kind::Fixed).is_none(), "{pointer}");
            }
        }
    }

    #[test]
    fn a_series_that_has_become_big_endian_is_not_continued() {
        let node = plain(DType::Float64, true, &[0; 8]).unwrap();
        assert!(describe(&node, Kind::Steps).is_some());
        assert!(
            describe(&changed(&node, "/codecs/0/configuration/endian", json!("big")), Kind::Steps).is_none()
        );
    }
}
