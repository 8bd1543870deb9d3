//! An array's metadata, in [version 2](https://zarr-specs.readthedocs.io/en/latest/v2/v2.0.html) and
//! [version 3](https://zarr-specs.readthedocs.io/en/latest/v3/core/) of Zarr.

use serde_json::Value;

use super::json;
use super::keys::Keys;
use super::strings::fill_text;
use crate::codec::decode::{Filter, FilterPipeline};
use crate::dtype::DType;
use crate::format::reading::description::codec_of;
use crate::format::reading::{Description, ElementType, Layout};
use crate::model::definition::Role;

/// The result of parsing metadata. The error says what is wrong with the metadata.
type Parsed<T> = Result<T, String>;

/// The metadata fields that gpuwrite knows. Any other field must have `must_understand` set to false.
const FIELDS: &str = "zarr_format node_type shape data_type chunk_grid chunk_key_encoding fill_value codecs \
    attributes storage_transformers dimension_names";

/// The form in which strings are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Text {
    Bytes,
    Utf32 {
        is_big_endian: bool,
    },
    /// Strings of variable length: the number of strings, and then each string's length and bytes.
    Variable,
}

#[derive(Clone, Debug)]
pub(super) struct Sharding {
    /// The axes of the index, the fastest first.
    pub order: Vec<usize>,
    pub is_at_start: bool,
    pub index: FilterPipeline,
}

#[derive(Clone, Debug)]
pub(super) struct Array {
    pub description: Description,
    pub keys: Keys,
    pub sharding: Option<Sharding>,
    pub text: Option<Text>,
}

/// Returns the name and the settings of a codec, a type or a grid.
fn named(value: &Value) -> (&str, &Value) {
    match value["id"].as_str() {
        Some(id) => (id, value),
        None => (value.as_str().or(value["name"].as_str()).unwrap_or("?"), &value["configuration"]),
    }
}

fn lengths(value: &Value, what: &str) -> Parsed<Vec<u64>> {
    let lengths = value.as_array().and_then(|lengths| lengths.iter().map(Value::as_u64).collect());
    lengths.ok_or_else(|| format!("{what} is {value}, not a list of lengths"))
}

fn chunk_shape(value: &Value, shape: &[u64]) -> Parsed<Vec<u64>> {
    let chunk = lengths(value, "the shape of a chunk")?;
    match chunk.len() == shape.len()
        && chunk.iter().zip(shape).all(|(&chunk, &length)| chunk > 0 || length == 0)
    {
        true => Ok(chunk.iter().map(|&length| length.max(1)).collect()),
        false => Err(format!("chunks of {chunk:?} do not suit shape {shape:?}")),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Parses a type as NumPy writes it, such as `<f4`. Also returns the form of its strings, if it has
/// strings, and whether it is big-endian.
fn numpy_type(code: &str) -> (ElementType, Option<Text>, bool) {
    let (is_big_endian, code) = (code.starts_with('>'), code.trim_start_matches(['<', '>', '|', '=']));
    let (letter, rest) = code.split_at_checked(1).unwrap_or(("", ""));
    let count: Option<u64> = rest.parse().ok().filter(|&count| count < 1 << 28);
    let (name, dtype, bytes, text) = match (letter, rest.strip_prefix('8')) {
        ("b", _) if count == Some(1) => ("bool".into(), Some(DType::UInt8), None, None),
        ("M", Some(unit)) => (format!("datetime64{unit}"), Some(DType::Int64), None, None),
        ("m", Some(unit)) => (format!("timedelta64{unit}"), Some(DType::Int64), None, None),
        ("S", _) if count == Some(1) => ("char".into(), None, count, Some(Text::Bytes)),
        ("S", _) if count.is_some() => ("string".into(), None, count, Some(Text::Bytes)),
        ("U", _) if count.is_some() => {
            ("string".into(), None, count.map(|count| 4 * count), Some(Text::Utf32 { is_big_endian }))
        }
        ("O", _) => ("object".into(), None, None, None),
        ("i" | "u" | "f" | "c", _) if count.is_some() => {
            let dtype = code.parse::<DType>().ok();
            (dtype.map_or(code.to_owned(), |dtype| dtype.to_string()), dtype, count, None)
        }
        _ => (code.to_owned(), None, count, None),
    };
    (
        ElementType { name, dtype, bytes: dtype.map(|dtype| dtype.size() as u64).or(bytes) },
        text,
        is_big_endian,
    )
}

/// Returns NumPy's code for a data type of Zarr's version 3.
fn numpy_code(data_type: &Value, is_big_endian: bool) -> Option<String> {
    let ((name, settings), end) = (named(data_type), if is_big_endian { '>' } else { '<' });
    let unit = || {
        let scale = settings["scale_factor"].as_u64().filter(|&scale| scale != 1);
        let unit = settings["unit"].as_str()?;
        Some(if unit == "generic" {
            String::new()
        } else {
            format!("[{}{unit}]", scale.map(|scale| scale.to_string()).unwrap_or_default())
        })
    };
    Some(match name {
        "bool" => "b1".into(),
        "numpy.datetime64" => format!("{end}M8{}", unit()?),
        "numpy.timedelta64" => format!("{end}m8{}", unit()?),
        "fixed_length_utf32" => format!("{end}U{}", settings["length_bytes"].as_u64()? / 4),
        "null_terminated_bytes" => format!("S{}", settings["length_bytes"].as_u64()?),
        _ => {
            let dtype = name.parse::<DType>().ok().filter(|dtype| dtype.to_string() == name)?;
            format!("{end}{}{}", &name[..1], dtype.size())
        }
    })
}

/// The combined effect of a list of codecs.
#[derive(Default)]
struct Codecs {
    /// The axes as they are stored, the slowest first.
    axes: Vec<usize>,
    filters: Vec<Filter>,
    /// A copy of `filters` in which Blosc is replaced by its inner compressor, if that is zlib, zstd or
    /// LZ4.
    compressors: Vec<Filter>,
    is_big_endian: bool,
    has_strings: bool,
    /// The shape of the chunks in a shard, and how the shard's index is stored.
    inner: Option<(Vec<u64>, Sharding)>,
}

impl Codecs {
    fn add(&mut self, codecs: &[Value], chunk: &[u64]) -> Parsed<()> {
        for (place, codec) in codecs.iter().enumerate() {
            let (name, settings) = named(codec);
            let filter = match name.trim_start_matches("numcodecs.") {
                "bytes" | "endian" => {
                    self.is_big_endian = settings["endian"] == "big";
                    continue;
                }
                "vlen-utf8" => {
                    self.has_strings = true;
                    continue;
                }
                // This codec only drops bits, so a reader has nothing to undo.
                "bitround" => continue,
                "transpose" => {
                    self.transpose(&settings["order"])?;
                    continue;
                }
                "sharding_indexed"
                    if self.inner.is_none() && self.filters.is_empty() && place + 1 == codecs.len() =>
                {
                    return self.shard(settings, chunk);
                }
                "sharding_indexed" => {
                    Filter::Lacking("sharding_indexed within or before another codec".into())
                }
                "zlib" => Filter::Deflate,
                "gzip" => Filter::Gzip,
                "zstd" => Filter::Zstd,
                "lz4" => Filter::Lz4Block,
                "blosc" if settings["cname"] == "snappy" => Filter::Lacking("blosc with snappy".into()),
                "blosc" => Filter::Blosc,
                "shuffle" => Filter::Shuffle(settings["elementsize"].as_u64().unwrap_or(4) as u32),
                "fletcher32" => Filter::Fletcher32,
                "crc32c" if settings["location"] != "start" => Filter::Crc32c,
                _ => Filter::Lacking(name.to_owned()),
            };
            self.compressors.push(match settings["cname"].as_str() {
                Some("zlib") => Filter::Deflate,
                Some("zstd") => Filter::Zstd,
                Some("lz4") => Filter::Lz4,
                _ => filter.clone(),
            });
            self.filters.push(filter);
        }
        Ok(())
    }

    fn transpose(&mut self, order: &Value) -> Parsed<()> {
        let rank = self.axes.len() as u64;
        let order = match order.as_str() {
            Some("C") => (0..rank).collect(),
            Some("F") => (0..rank).rev().collect(),
            _ => lengths(order, "the order of the axes")?,
        };
        if order.len() as u64 != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return Err(format!("{order:?} is not an order of {rank} axes"));
        }
        self.axes = order.iter().map(|&place| self.axes[place as usize]).collect();
        Ok(())
    }

    fn shard(&mut self, settings: &Value, shard: &[u64]) -> Parsed<()> {
        // The lengths of `chunk_shape` are in the order of axes that earlier codecs have left.
        let (stored, mut chunk) = (chunk_shape(&settings["chunk_shape"], shard)?, shard.to_vec());
        self.axes.iter().zip(stored).for_each(|(&axis, length)| chunk[axis] = length);
        if shard.iter().zip(&chunk).any(|(shard, chunk)| shard % chunk != 0) {
            return Err(format!("chunks of {chunk:?} do not divide shards of {shard:?}"));
        }
        let mut index = Self::default();
        let is_plain = index.add(list(&settings["index_codecs"]), &[]).is_ok() && index.inner.is_none();
        if !is_plain || index.filters.iter().any(Filter::compresses) {
            return Err(format!(
                "gpuwrite cannot read a shard's index with codecs {}",
                settings["index_codecs"]
            ));
        }
        let sharding = Sharding {
            order: self.axes.iter().rev().copied().collect(),
            is_at_start: settings["index_location"] == "start",
            index: FilterPipeline {
                filters: index.filters,
                element_bytes: 8,
                swap: if index.is_big_endian { 8 } else { 0 },
                ours: false,
            },
        };
        self.inner = Some((chunk.clone(), sharding));
        self.add(list(&settings["codecs"]), &chunk)
    }
}

impl Array {
    pub fn parse(name: &str, metadata: &Value) -> Parsed<Self> {
        let shape = lengths(&metadata["shape"], "its shape")?;
        let mut codecs = Codecs { axes: (0..shape.len()).collect(), ..Codecs::default() };
        let (outer, keys, code, other_name);
        if metadata["zarr_format"] == 2 {
            outer = chunk_shape(&metadata["chunks"], &shape)?;
            keys = Keys::new("v2", &metadata["dimension_separator"])?;
            codecs.transpose(&metadata["order"])?;
            codecs.add(list(&metadata["filters"]), &outer)?;
            codecs.add(
                Some(&metadata["compressor"]).filter(|codec| !codec.is_null()).cloned().as_slice(),
                &outer,
            )?;
            (code, other_name) = (metadata["dtype"].as_str().map(str::to_owned), "compound");
        } else {
            let mut fields = metadata.as_object().into_iter().flatten();
            let is_unknown = |field: &(&String, &Value)| {
                !FIELDS.split(' ').any(|known| known == field.0) && field.1["must_understand"] != false
            };
            let extension = fields.find(is_unknown).map(|field| field.0.as_str());
            let ((grid, grid_settings), (encoding, key_settings)) =
                (named(&metadata["chunk_grid"]), named(&metadata["chunk_key_encoding"]));
            let transformer = list(&metadata["storage_transformers"]).first().map(|first| named(first).0);
            if let Some(name) = extension.or(transformer).or((grid != "regular").then_some(grid)) {
                return Err(format!("gpuwrite lacks the extension \"{name}\""));
            }
            outer = chunk_shape(&grid_settings["chunk_shape"], &shape)?;
            keys = Keys::new(encoding, &key_settings["separator"])?;
            codecs.add(metadata["codecs"].as_array().ok_or("it has no list of codecs")?, &outer)?;
            (code, other_name) =
                (numpy_code(&metadata["data_type"], codecs.is_big_endian), named(&metadata["data_type"]).0);
        }
        let other = |name: &str| ElementType { name: name.to_owned(), dtype: None, bytes: None };
        let (element, text, is_big_endian) = match code {
            _ if codecs.has_strings => (other("string"), Some(Text::Variable), false),
            Some(code) => numpy_type(&code),
            None => (other(other_name), None, false),
        };
        let fill = metadata["fill_value"].clone();
        let of_type = |dtype| {
            json::element(dtype, &fill).ok_or_else(|| format!("{dtype} cannot hold its fill value {fill}"))
        };
        let number = element.dtype.filter(|_| !fill.is_null()).map(of_type).transpose()?;
        let number_bytes = element.dtype.map_or(0, |dtype| dtype.part().size());
        let (chunk, sharding) = codecs.inner.unzip();
        let description = Description {
            name: name.to_owned(),
            role: Role::Fixed,
            is_null: false,
            unlimited: vec![false; shape.len()],
            layout: Layout::Chunked,
            shards: sharding.as_ref().map(|_| outer.clone()),
            chunk: chunk.unwrap_or(outer),
            order: codecs.axes.into_iter().rev().collect(),
            codec: codec_of(codecs.compressors.iter()),
            coding: FilterPipeline {
                filters: codecs.filters,
                element_bytes: element.bytes.unwrap_or(0) as usize,
                swap: if is_big_endian && number_bytes > 1 { number_bytes } else { 0 },
                ours: false,
            },
            needs_library: false,
            fill: number.or_else(|| fill_text(&fill, text?)),
            rounding: None,
            is_bare_dimension: false,
            shape,
            element,
        };
        Ok(Self { description, keys, sharding, text })
    }
}
