//! The stored forms of strings, in both directions. Zarr's core has no strings, so these are the extensions
//! that zarr-python writes.

use base64::prelude::{BASE64_STANDARD, Engine};
use libdeflater::{CompressionLvl, Compressor};
use serde_json::Value;

use super::data_type::TextEncoding;
use crate::error::{Error, Result};

pub(super) const GZIP_LEVEL: i32 = 4;

/// Returns one stored string without its padding. UTF-32 becomes UTF-8, or `None` if it is not Unicode.
pub(super) fn decode(bytes: &[u8], form: TextEncoding) -> Option<Vec<u8>> {
    let mut text = match form {
        TextEncoding::Variable => return Some(bytes.to_vec()),
        TextEncoding::Bytes => bytes.to_vec(),
        TextEncoding::Utf32 { is_big_endian } => {
            let number = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
            let letters = bytes.as_chunks().0.iter().map(|&bytes| char::from_u32(number(bytes)));
            letters.collect::<Option<String>>()?.into()
        }
    };
    text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Some(text)
}

/// Returns the `fill_value` of an array of strings, which is in Base64 if the array holds bytes.
pub(super) fn fill_json(fill: &str, is_bytes: bool) -> Value {
    if is_bytes { BASE64_STANDARD.encode(fill).into() } else { fill.into() }
}

/// Returns the bytes of a string array's `fill_value`, unless it is empty.
pub(super) fn parse_fill(fill: &Value, form: TextEncoding) -> Option<Vec<u8>> {
    let fill = match fill.as_str()? {
        encoded if form == TextEncoding::Bytes => decode(&BASE64_STANDARD.decode(encoded).ok()?, form)?,
        fill => fill.into(),
    };
    (!fill.is_empty()).then_some(fill)
}

/// Splits a chunk of variable-length strings. The chunk has the number of strings, and then each string's
/// length and bytes.
pub(super) fn split_variable(bytes: &[u8], count: u64) -> Option<Vec<&[u8]>> {
    let (_, mut rest) =
        bytes.split_first_chunk().filter(|(found, _)| u64::from(u32::from_le_bytes(**found)) == count)?;
    let mut next = |_| {
        let (&length, after) = rest.split_first_chunk()?;
        let string;
        (string, rest) = after.split_at_checked(u32::from_le_bytes(length) as usize)?;
        Some(string)
    };
    (0..count).map(&mut next).collect()
}

/// Makes a chunk of `count` variable-length strings: first `texts`, and then empty ones.
pub(super) fn join_variable(texts: &[Vec<u8>], count: usize) -> Result<Vec<u8>> {
    let number =
        |number| u32::try_from(number).map_err(|_| Error::input("its strings are too large for Zarr"));
    let mut bytes = number(count)?.to_le_bytes().to_vec();
    for text in texts.iter().chain(std::iter::repeat(&Vec::new())).take(count) {
        bytes.extend(number(text.len())?.to_le_bytes().iter().chain(text));
    }
    Ok(bytes)
}

pub(super) fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut compressor = Compressor::new(CompressionLvl::new(GZIP_LEVEL).unwrap_or_default());
    let mut stream = vec![0; compressor.gzip_compress_bound(bytes.len())];
    let size = compressor.gzip_compress(bytes, &mut stream).map_err(Error::internal)?;
    Ok(stream[..size].to_vec())
}
