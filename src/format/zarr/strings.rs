//! The stored forms of strings.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::data_type::TextEncoding;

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
