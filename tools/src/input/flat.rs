//! Files that hold one array without gaps: `.npy` and raw.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileExt;

use npyz::{Endianness, NpyHeader, TypeChar};

use super::{ArrayLayout, unreadable};
use gpuwrite_core::dtype::{Class, DType};
use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::layout::{Order, Region, checked_shape, offset_of, volume};

/// Runs whose gap is smaller than this, a page, are read together. That costs the same I/O, and far fewer
/// calls.
const SMALL_GAP: u64 = 4096;
const MAX_JOINED_BYTES: u64 = 1 << 20;

pub(super) struct FlatInput {
    file: File,
    /// The offset of the first value in the file.
    start: u64,
    big_endian: bool,
}

fn damaged_header(cause: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "the .npy header is damaged or cut short: {}",
        cause.to_string().lines().next().unwrap_or_default()
    ))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "this holds {what}; only integers, floats of up to 64 bits and complex numbers can be stored, so convert it with astype"
    ))
}

/// Returns the `.npy` header, and its size in bytes.
fn read_header(mut file: &File) -> Result<(NpyHeader, u64)> {
    let mut start = Vec::new();
    file.rewind().and_then(|()| file.take(1 << 16).read_to_end(&mut start)).map_err(unreadable)?;
    let (before, length) = match start[..] {
        [_, _, _, _, _, _, 1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0])),
        [_, _, _, _, _, _, _, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err(damaged_header("it has no length")),
    };
    let end = before + length as usize;
    let text = start.get_mut(before..end).ok_or_else(|| damaged_header("it is shorter than it says"))?;
    // A plain array's header has one tuple in one dict. The parser is slow on deep nesting.
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(unsupported("records"));
    }
    // Python 2 wrote lengths as `24L`.
    for at in 1..text.len() {
        if text[at] == b'L' && text[at - 1].is_ascii_digit() {
            text[at] = b' ';
        }
    }
    Ok((NpyHeader::from_reader(&start[..end]).map_err(damaged_header)?, end as u64))
}

impl FlatInput {
    pub fn npy(file: File) -> Result<(ArrayLayout, Self)> {
        let (header, start) = read_header(&file)?;
        let npyz::DType::Plain(code) = header.dtype() else { return Err(unsupported("records")) };
        let class = match code.type_char() {
            TypeChar::Int => Some(Class::Signed),
            TypeChar::Uint => Some(Class::Unsigned),
            TypeChar::Float => Some(Class::Float),
            TypeChar::Complex => Some(Class::Complex),
            _ => None,
        };
        let dtype = class.and_then(|class| DType::of(class, code.size_field() as usize));
        let dtype = dtype.ok_or_else(|| unsupported(format!("values of type {code}")))?;
        let order = if header.order() == npyz::Order::C { Order::C } else { Order::Fortran };
        let array = ArrayLayout { shape: checked_shape(header.shape(), dtype.size())?, dtype, order };

        let input = Self { file, start, big_endian: code.endianness() == Endianness::Big };
        input.check_size(
            &array,
            "the file is truncated",
            "it holds more than one array, or its header is wrong",
        )?;
        Ok((array, input))
    }

    pub fn raw(file: File, shape: &[u64], dtype: DType) -> Result<(ArrayLayout, Self)> {
        let array = ArrayLayout { shape: checked_shape(shape, dtype.size())?, dtype, order: Order::C };
        let input = Self { file, start: 0, big_endian: false };
        input.check_size(
            &array,
            "the file is truncated, or `shape` or `dtype` is wrong",
            "`shape` or `dtype` is wrong, or the file has a header or Fortran's record marks",
        )?;
        Ok((array, input))
    }

    fn check_size(&self, array: &ArrayLayout, if_short: &str, if_long: &str) -> Result<()> {
        let found = self.file.metadata().map_err(unreadable)?.len().saturating_sub(self.start);
        let expected = volume(&array.shape) * array.dtype.size() as u64;
        if found == expected {
            return Ok(());
        }
        let why = if found < expected { if_short } else { if_long };
        Err(Error::input(format!(
            "{} of shape {:?} takes {expected} bytes, but there are {found}: {why}",
            array.dtype, array.shape
        )))
    }

    pub fn read(&self, array: &ArrayLayout, region: &Region, bytes: &mut [u8]) -> Result<()> {
        let (run, starts) = runs(array, region);
        let mut starts = starts.map(|start| self.start + start).peekable();
        let mut places = bytes.chunks_exact_mut(run as usize);
        let mut joined = Vec::new();
        let mut buffer = Vec::new();
        while let Some(first) = starts.next() {
            let mut end = first + run;
            joined.clear();
            joined.push(first);
            while let Some(next) =
                starts.next_if(|next| next - end < SMALL_GAP && next + run - first <= MAX_JOINED_BYTES)
            {
                joined.push(next);
                end = next + run;
            }
            if joined.len() > 1 {
                buffer.resize((end - first) as usize, 0);
                self.read_at(&mut buffer, first)?;
            }
            for (start, place) in joined.iter().zip(places.by_ref()) {
                match joined.len() {
                    1 => self.read_at(place, first)?,
                    _ => place.copy_from_slice(&buffer[(start - first) as usize..][..run as usize]),
                }
            }
        }
        if self.big_endian {
            bytes.chunks_exact_mut(array.dtype.part().size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    fn read_at(&self, bytes: &mut [u8], position: u64) -> Result<()> {
        self.file.read_exact_at(bytes, position).map_err(unreadable)
    }
}

/// Returns the contiguous runs of the array's bytes that make up `region`: their common length, and the
/// offset of each.
fn runs(array: &ArrayLayout, region: &Region) -> (u64, impl Iterator<Item = u64>) {
    // With its axes reversed, a Fortran array is a C array.
    let slowest_first =
        |values: &[u64]| array.order.axes(values.len()).rev().map(|axis| values[axis]).collect();
    let shape: gpuwrite_core::layout::Dims = slowest_first(&array.shape);
    let mut firsts = Region { start: slowest_first(&region.start), shape: slowest_first(&region.shape) };
    let mut run = array.dtype.size() as u64;
    for axis in (0..shape.len()).rev() {
        let length = std::mem::replace(&mut firsts.shape[axis], 1);
        run *= length;
        if length < shape[axis] {
            break;
        }
    }
    let strides = Order::C.strides(&shape, array.dtype.size());
    (run, firsts.points().map(move |first| offset_of(&first, &strides) as u64))
}
