//! Chunks that one process compresses and another writes, as under a task scheduler.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec::cpu::SharedBytes;
use crate::codec::{ChunkFormat, Codec, Rounding};
use crate::comm::to_bytes;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::format::writing::ChunkList;
use crate::layout::{Dims, Grid, Region};
use crate::model::definition::Definition;

/// The version that a recipe or a compressed block must have. These travel between processes of one job, so
/// their format need not outlast a release.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Appends gpuwrite's version and `description` to `bytes`, followed by the length and the checksum of
/// those two.
fn append(bytes: &mut Vec<u8>, description: &impl Serialize) -> Result<()> {
    let text = to_bytes(&(VERSION, description))?;
    let numbers = [text.len() as u64, crc32c::crc32c(&text).into()];
    bytes.extend([&text, bytemuck::cast_slice(&numbers)].concat());
    Ok(())
}

/// Reverses `append`. Returns the description, and the number of bytes that come before it.
fn split<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<(T, usize)> {
    let damaged = || Error::invalid(format!("these are not the bytes of {what}, or they are damaged"));
    let (rest, numbers) = bytes.split_last_chunk::<16>().ok_or_else(damaged)?;
    let [length, checksum]: [u64; 2] = bytemuck::cast(*numbers);
    let start = rest.len().checked_sub(length as usize);
    let start =
        start.filter(|&start| u64::from(crc32c::crc32c(&rest[start..])) == checksum).ok_or_else(damaged)?;
    match postcard::take_from_bytes::<&str>(&rest[start..]).map_err(|_| damaged())? {
        (VERSION, text) => Ok((postcard::from_bytes(text).map_err(|_| damaged())?, start)),
        (other, _) => Err(Error::invalid(format!(
            "the bytes of {what} are from gpuwrite {other}, and this is {VERSION}; install the same everywhere"
        ))),
    }
}

/// The facts about a dataset that [`Context::compress`](crate::Context::compress) needs. A recipe comes
/// from [`File::recipe`](crate::File::recipe), and can be sent to any process with this version of
/// gpuwrite.
#[derive(Clone, Debug)]
pub struct Recipe(pub(crate) Definition);

impl Recipe {
    /// Returns the recipe as bytes, for sending to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        append(&mut bytes, &("recipe", &self.0)).map(|()| bytes).unwrap_or_default()
    }

    /// Makes a recipe from the bytes that [`to_bytes`](Self::to_bytes) returned.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match split::<(String, Definition)>(bytes, "a recipe")? {
            ((kind, definition), 0) if kind == "recipe" => Ok(Self(definition)),
            _ => Err(Error::invalid("these are not the bytes of a recipe")),
        }
    }

    /// Returns the shape of the dataset, or of one step if the dataset has steps.
    pub fn shape(&self) -> Vec<u64> {
        self.0.grid.shape.to_vec()
    }

    /// Returns the chunk shape. Blocks whose borders are multiples of it need no more work from the writer.
    pub fn chunks(&self) -> Vec<u64> {
        self.0.grid.chunk.to_vec()
    }

    /// Returns the type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Returns whether the dataset has a relative bound, for which no range has been
    /// [given](crate::File::set_range). Each block is then rounded within its own range, so the values depend
    /// on the blocks' borders.
    pub fn needs_range(&self) -> bool {
        self.0.format.rounding.is_some_and(Rounding::is_relative)
    }
}

/// Returns, as bytes, all that a dataset must have in common with the dataset that a block was compressed
/// for.
pub(crate) fn fingerprint(definition: &Definition) -> Result<Vec<u8>> {
    to_bytes(&(&definition.name, definition.kind, definition.grid, definition.format))
}

/// Returns the format of a piece: the part of a chunk that one block has. A piece is not rounded until the
/// writer joins it with the rest of its chunk.
pub(crate) fn piece_format(format: &ChunkFormat, shape: Dims) -> ChunkFormat {
    ChunkFormat { shape, codec: Codec::Deflate, rounding: None, statistics: false, ..*format }
}

/// Returns the parts of `block` that lie in chunks which it covers only in part.
pub(crate) fn pieces(grid: &Grid, block: &Region) -> Vec<Region> {
    let (touched, covered) = (grid.touched(block), grid.covered(block));
    let cut = (touched != covered && !block.is_empty()).then(|| touched.points()).into_iter().flatten();
    cut.filter(|coords| !covered.contains(coords))
        .filter_map(|coords| grid.chunk_region(&coords).intersection(block))
        .collect()
}

/// The description of a compressed block's bytes. The whole chunks come first, and then the pieces.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub fingerprint: Vec<u8>,
    pub block: Region,
    /// The chunks that the block covers. Their dataset index is given as 0.
    pub whole: Vec<ChunkList>,
    /// The compressed size of each region that [`pieces`] returns.
    pub pieces: Vec<u32>,
}

/// A block that [`Context::compress`](crate::Context::compress) has made ready for
/// [`File::write_compressed`](crate::File::write_compressed). A clone shares the bytes.
#[derive(Clone)]
pub struct Compressed {
    pub(crate) bytes: SharedBytes,
    pub(crate) manifest: Arc<Manifest>,
}

impl std::fmt::Debug for Compressed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Compressed({} in {} bytes)", self.manifest.block, self.as_bytes().len())
    }
}

impl Compressed {
    pub(crate) fn new(mut bytes: Vec<u8>, manifest: Manifest) -> Result<Self> {
        append(&mut bytes, &manifest).map(|()| Self { bytes: Arc::new(bytes), manifest: Arc::new(manifest) })
    }

    /// Returns the block's bytes, for sending to a process with this version of gpuwrite.
    pub fn as_bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Makes a block from the bytes that [`as_bytes`](Self::as_bytes) returned, with no copy. The bytes
    /// must not change. They are dropped on another thread, once they are in the file.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let (manifest, length): (Manifest, _) = split(bytes.as_ref(), "a compressed block")?;
        let pieces = manifest.pieces.iter().copied().map(u64::from);
        if manifest.whole.iter().map(ChunkList::bytes).chain(pieces).sum::<u64>() != length as u64 {
            return Err(Error::invalid("a compressed block has lost or gained bytes on its way"));
        }
        Ok(Self { bytes: Arc::new(bytes), manifest: Arc::new(manifest) })
    }
}
