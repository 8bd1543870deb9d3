//! Reads an array of strings.

use crate::codec::decode::{Checked, Decoder, resize};
use crate::error::{Error, Result};
use crate::format::reading::{Description, Located};
use crate::format::zarr::array::ParsedArray;
use crate::format::zarr::data_type::TextEncoding;
use crate::format::zarr::strings;
use crate::layout::{Selection, WideGrid};
use crate::storage::Stored;

/// The most bytes that a chunk of strings may decode to.
const MOST_BYTES: u64 = 1 << 30;

fn read_chunk(description: &Description, stored: Stored<'_>, form: TextEncoding) -> Checked<Vec<Vec<u8>>> {
    let mut bytes = Vec::new();
    resize(&mut bytes, Some(stored.size()).filter(|&size| size <= MOST_BYTES).ok_or("it has over 1 GiB")?)?;
    stored.read(&mut bytes)?;
    let mut decoder = Decoder::default();
    let bytes = decoder.decode_unsized(&description.pipeline, &bytes, MOST_BYTES)?;
    let strings = match description.element.bytes {
        None => strings::split_variable(bytes, Selection::whole(&description.chunk).elements()),
        Some(size) => (description.bytes_of(&description.chunk) == Some(bytes.len() as u64))
            .then(|| bytes.chunks(size.max(1) as usize).collect()),
    };
    let strings = strings.ok_or("it does not have as many strings as it should")?;
    strings
        .iter()
        .map(|bytes| strings::decode(bytes, form))
        .collect::<Option<_>>()
        .ok_or("its strings are not Unicode".into())
}

/// Reads the strings in `part`, in C order. `located` must have all stored chunks that `part` touches.
pub(super) fn read(array: &ParsedArray, part: &Selection, located: &Located) -> Result<Vec<Vec<u8>>> {
    let description = &array.description;
    let grid = description.grid()?;
    let form = array.text.ok_or_else(|| Error::internal("it has no strings"))?;
    let counts = Vec::from_iter(part.0.iter().map(|run| run.count));
    let elements = WideGrid::new(&counts, &vec![1; counts.len()]);
    let mut texts = vec![description.fill.clone().unwrap_or_default(); elements.chunk_count() as usize];
    for found in &located.chunks {
        let origin = grid.chunk_origin(found.number);
        let strings = read_chunk(description, located.stored(found), form)
            .map_err(|fault| description.damaged(&origin, &fault))?;
        for (mut index, string) in (0..).zip(strings) {
            let mut position = origin.clone();
            for &axis in &description.order {
                position[axis] += index % grid.chunk[axis];
                index /= grid.chunk[axis];
            }
            if part.touches(&position, &elements.chunk) {
                position.iter_mut().zip(&part.0).for_each(|(at, run)| *at = (*at - run.start) / run.step);
                texts[elements.number(&position) as usize] = string;
            }
        }
    }
    Ok(texts)
}
