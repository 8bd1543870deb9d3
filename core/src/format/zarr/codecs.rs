//! An array's list of codecs, in both directions: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/>.

use serde_json::{Value, json};

use super::json::{Parsed, chunk_shape, lengths, list, name_and_settings, named};
use super::shard::IndexFormat;
use crate::codec::decode::{Filter, FilterPipeline};
use crate::codec::{ChunkFormat, Codec};

pub(super) fn little_endian() -> Value {
    named("bytes", json!({ "endian": "little" }))
}

/// Returns the CRC-32C codec as an object. Zarr 3.0 allows a codec in no other form, and some readers still
/// insist on that.
fn crc32c() -> Value {
    json!({ "name": "crc32c" })
}

/// Returns the codecs of the chunks that gpuwrite compresses with `codec`.
fn of_chunks(codec: Codec, element_bytes: usize, lattice: Option<i32>) -> Vec<Value> {
    if let Some(own) = codec.own_in_zarr() {
        let mut settings = json!({ "version": own.version });
        if let Some(lattice) = lattice {
            settings["lattice"] = lattice.into();
        }
        return vec![named(own.name, settings)];
    }
    let mut codecs = vec![little_endian()];
    if let Some(form) = codec.blosc() {
        codecs.push(named(
            "blosc",
            json!({ "cname": form.name, "clevel": 1, "shuffle": "shuffle", "typesize": element_bytes, "blocksize": 0 }),
        ));
        if form.has_crc32c {
            codecs.push(crc32c());
        }
    }
    codecs
}

/// Returns the one codec of a sharded array that gpuwrite writes.
pub(super) fn sharding(format: &ChunkFormat, chunk: &[u64]) -> Value {
    let codecs = of_chunks(format.codec, format.element_bytes, format.lattice_hint());
    let index = [little_endian(), crc32c()];
    let settings =
        json!({ "chunk_shape": chunk, "codecs": codecs, "index_codecs": index, "index_location": "end" });
    named("sharding_indexed", settings)
}

/// Returns whether gpuwrite stores the chunks that it compresses with `codec` through exactly these filters.
pub(super) fn are_ours(codec: Codec, pipeline: &FilterPipeline) -> bool {
    let mut ours = CodecChain::default();
    ours.add(&of_chunks(codec, pipeline.element_bytes, None), &[]).is_ok()
        && ours.filters == pipeline.filters
        && pipeline.swap == 0
}

/// Returns the filter of one of gpuwrite's own codecs, or `None` if `name` is not the name of one.
fn own_filter(name: &str, settings: &Value) -> Option<Filter> {
    let (codec, own) = Codec::with_own_zarr_name(name)?;
    Some(match &settings["version"] {
        version if *version == own.version => Filter::Codec(codec),
        version => Filter::Lacking(format!("{name} of version {version} (it has version {})", own.version)),
    })
}

/// The combined effect of a list of codecs.
#[derive(Default)]
pub(super) struct CodecChain {
    /// The axes as they are stored, the slowest first.
    pub axes: Vec<usize>,
    pub filters: Vec<Filter>,
    /// A copy of `filters` in which Blosc is replaced by its inner compressor, if gpuwrite has that one.
    pub compressors: Vec<Filter>,
    pub is_big_endian: bool,
    pub has_strings: bool,
    /// The shape of the chunks in a shard, and how the shard's index is stored.
    pub inner: Option<(Vec<u64>, IndexFormat)>,
}

impl CodecChain {
    /// Adds `codecs`, which are applied to boxes of the shape `chunk`.
    pub fn add(&mut self, codecs: &[Value], chunk: &[u64]) -> Parsed<()> {
        for (place, codec) in codecs.iter().enumerate() {
            let (name, settings) = name_and_settings(codec);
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
                "gzip" => Filter::Gzip,
                "lz4" => Filter::Lz4Block,
                "blosc" if settings["cname"] == "snappy" => Filter::Lacking("blosc with snappy".into()),
                "blosc" => Filter::Blosc,
                "shuffle" => Filter::Shuffle(settings["elementsize"].as_u64().unwrap_or(4) as u32),
                "fletcher32" => Filter::Fletcher32,
                "crc32c" if settings["location"] != "start" => Filter::Crc32c,
                other => own_filter(name, settings)
                    .or_else(|| Filter::from_zarr(other))
                    .unwrap_or_else(|| Filter::Lacking(name.to_owned())),
            };
            self.compressors.push(match settings["cname"].as_str() {
                Some("lz4") => Filter::Lz4Block,
                inner => inner.and_then(Filter::from_zarr).unwrap_or_else(|| filter.clone()),
            });
            self.filters.push(filter);
        }
        Ok(())
    }

    pub fn transpose(&mut self, order: &Value) -> Parsed<()> {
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
        let mut chunk = shard.to_vec();
        for (&axis, length) in self.axes.iter().zip(chunk_shape(&settings["chunk_shape"], shard)?) {
            chunk[axis] = length;
        }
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
        let index = IndexFormat {
            order: self.axes.iter().rev().copied().collect(),
            is_at_start: settings["index_location"] == "start",
            pipeline: FilterPipeline {
                filters: index.filters,
                element_bytes: 8,
                swap: if index.is_big_endian { 8 } else { 0 },
                ours: false,
            },
        };
        self.inner = Some((chunk.clone(), index));
        self.add(list(&settings["codecs"]), &chunk)
    }
}
