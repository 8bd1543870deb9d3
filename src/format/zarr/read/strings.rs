//! Arrays of strings.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::array::{Array, Text};
use crate::codec::decode::{Checked, resize, undo_filter};
use crate::error::{Error, Result};
use crate::format::reading::Located;
use crate::layout::{Cells, Selection};
use crate::storage::Stored;

/// The most bytes that a chunk of strings may decode to.
const MOST_BYTES: u64 = 1 << 30;

fn text(bytes: &[u8], form: Text) -> Option<Vec<u8>> {
    let mut text = match form {
        Text::Variable => return Some(bytes.to_vec()),
        Text::Bytes => bytes.to_vec(),
        Text::Utf32 { is_big_endian } => {
            let number = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
            let letters = bytes.as_chunks().0.iter().map(|&bytes| char::from_u32(number(bytes)));
            letters.collect::<Option<String>>()?.into()
        }
    };
    text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Some(text)
}

/// Returns the bytes of a string array's `fill_value`, unless it is empty.
pub(super) fn fill_text(fill: &Value, form: Text) -> Option<Vec<u8>> {
    let fill = match fill.as_str()? {
        encoded if form == Text::Bytes => text(&BASE64_STANDARD.decode(encoded).ok()?, form)?,
        fill => fill.into(),
    };
    (!fill.is_empty()).then_some(fill)
}

/// Splits a chunk of variable-length strings. The chunk has the number of strings, and then each string's
/// length and bytes.
fn variable(bytes: &[u8], count: u64) -> Option<Vec<&[u8]>> {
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

impl Array {
    fn chunk_of_texts(&self, stored: Stored<'_>, form: Text) -> Checked<Vec<Vec<u8>>> {
        let (mut bytes, mut spare, description) = (Vec::new(), Vec::new(), &self.description);
        resize(
            &mut bytes,
            Some(stored.size()).filter(|&size| size <= MOST_BYTES).ok_or("it has over 1 GiB")?,
        )?;
        stored.read(&mut bytes)?;
        for filter in description.coding.applied(0).rev() {
            match undo_filter(filter, &bytes, 0..=MOST_BYTES, &mut spare)? {
                Some(kept) => bytes.truncate(kept),
                None => std::mem::swap(&mut bytes, &mut spare),
            }
        }
        let strings = match description.element.bytes {
            None => variable(&bytes, Selection::whole(&description.chunk).elements()),
            Some(size) => (description.bytes_of(&description.chunk) == Some(bytes.len() as u64))
                .then(|| bytes.chunks(size.max(1) as usize).collect()),
        };
        let strings = strings.ok_or("it does not have as many strings as it should")?;
        strings
            .iter()
            .map(|bytes| text(bytes, form))
            .collect::<Option<_>>()
            .ok_or("its strings are not Unicode".into())
    }

    /// Reads all strings of the array, in C order. `located` must have all of the array's stored chunks.
    pub fn texts(&self, grid: &Cells, located: &Located) -> Result<Vec<Vec<u8>>> {
        let (description, form) =
            (&self.description, self.text.ok_or_else(|| Error::internal("it has no strings"))?);
        let elements = Cells::new(&description.shape, &vec![1; description.shape.len()]);
        let mut texts = vec![description.fill.clone().unwrap_or_default(); elements.count() as usize];
        for found in &located.chunks {
            let origin = grid.origin(&grid.cell(found.number));
            let strings = self
                .chunk_of_texts(located.stored(found), form)
                .map_err(|fault| description.damaged(&origin, &fault))?;
            for (mut index, string) in (0..).zip(strings) {
                let mut position = origin.clone();
                for &axis in &description.order {
                    position[axis] += index % grid.chunk[axis];
                    index /= grid.chunk[axis];
                }
                if elements.contains(&position) {
                    texts[elements.number(&position) as usize] = string;
                }
            }
        }
        Ok(texts)
    }
}
