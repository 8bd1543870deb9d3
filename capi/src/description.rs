//! Describes a dataset's shape and stored chunks, for one step or for the whole dataset.

use std::ffi::c_char;
use std::ops::Range;

use gpuwrite::read::DatasetInfo;
use gpuwrite::{Kind, MAX_DIMS, Reader, Result, Rounding};

use crate::arguments::{self, KINDS, TYPES, blame, constant, invalid, text};
use crate::contents::give_struct;
use crate::header::*;
use crate::reader::CReader;

/// A dataset, or one step of it.
struct View {
    dataset: DatasetInfo,
    /// The step's part of the first axis in the file.
    rows: Option<Range<u64>>,
    /// The first axis of the file that the view has: 1 if the axis of steps is left out, and otherwise 0.
    first_axis: usize,
}

impl View {
    fn new(reader: &Reader, name: &str, step: i64) -> Result<Self> {
        let dataset = reader.dataset(name)?;
        let refuse = |fault: String| Err(blame(name, invalid(fault)));
        let (rows, first_axis) = match (arguments::step(step)?, dataset.kind()) {
            (None, _) => (None, 0),
            (Some(step), Kind::Particles) => (Some(reader.particles(&dataset, step)?), 0),
            (Some(step), Kind::Steps) if step < dataset.shape()[0] => (Some(step..step + 1), 1),
            (Some(step), Kind::Steps) => {
                return refuse(format!("there is no step {step}; it has {}", dataset.shape()[0]));
            }
            _ => return refuse("it has no steps; give GPUWRITE_NO_STEP".into()),
        };
        match &dataset.shape()[first_axis..] {
            shape if shape.len() > MAX_DIMS => {
                let fix = if dataset.kind() == Kind::Steps { "; give a step" } else { "" };
                refuse(format!("it has {} axes, and a block at most {MAX_DIMS}{fix}", shape.len()))
            }
            shape if shape.iter().any(|&length| i64::try_from(length).is_err()) => {
                refuse(format!("its shape {shape:?} is beyond int64_t"))
            }
            _ => Ok(Self { dataset, rows, first_axis }),
        }
    }

    /// Converts a box in the file to its offset and shape in this view. Returns None if the box lies
    /// outside the step.
    fn cut(&self, offset: &[u64], shape: &[u64]) -> Option<[Vec<i64>; 2]> {
        let mut cut = [offset, shape].map(|values| values.iter().map(|&n| n as i64).collect::<Vec<_>>());
        if let Some(rows) = &self.rows {
            let (start, end) = (offset[0].max(rows.start), (offset[0] + shape[0]).min(rows.end));
            (cut[0][0], cut[1][0]) =
                ((start - rows.start) as i64, (start < end).then(|| end - start)? as i64);
        }
        Some(cut.map(|values| values[self.first_axis..].to_vec()))
    }

    /// Returns the view's offset and shape in the file.
    fn extent(&self) -> (Vec<u64>, Vec<u64>) {
        let mut shape = self.dataset.shape().to_vec();
        let mut offset = vec![0; shape.len()];
        if let Some(rows) = &self.rows {
            (offset[0], shape[0]) = (rows.start, rows.end - rows.start);
        }
        (offset, shape)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_describe(
    reader: *mut CReader,
    name: *const c_char,
    step: i64,
    description: *mut gpuwrite_description,
) -> gpuwrite_status {
    let describe = |owner: &mut CReader| {
        // SAFETY: the header has the caller vouch for the pointer.
        let view = View::new(&owner.reader, unsafe { text(name, "name") }?, step)?;
        let (dataset, shape, dims) = (&view.dataset, view.extent().1, view.dataset.dimensions()?);
        let mut found = gpuwrite_description {
            kind: constant(dataset.kind(), &KINDS) as i32,
            dtype: dataset.dtype().map_or(0, |dtype| constant(dtype, &TYPES) as i32),
            ndim: (shape.len() - view.first_axis) as i64,
            fill_value: dataset.fill_value().map_or(std::ptr::null(), |bytes| owner.kept.bytes(bytes)),
            predictor: dataset.predictor().into(),
            ..Default::default()
        };
        for (here, axis) in (view.first_axis..shape.len()).enumerate() {
            found.shape[here] = shape[axis] as i64;
            found.chunks[here] = dataset.chunks().map_or(0, |chunks| chunks[axis] as i64);
            found.dims[here] = owner.kept.text(dims[axis].as_deref().unwrap_or_default());
        }
        match dataset.rounding() {
            Some(Rounding::KeepBits(bits)) => found.keep_bits = bits.into(),
            Some(Rounding::AbsError(error)) => found.abs_error = error,
            Some(Rounding::RelError(share)) => found.rel_error = share,
            _ => {}
        }
        Ok(found)
    };
    // SAFETY: the header has the caller vouch for both pointers.
    unsafe { give_struct(reader, description, describe) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpuwrite_list_chunks(
    reader: *mut CReader,
    name: *const c_char,
    step: i64,
    range: *const [f64; 2],
    chunks: *mut gpuwrite_chunks,
) -> gpuwrite_status {
    let list = |owner: &mut CReader| {
        // SAFETY: the header has the caller vouch for both pointers.
        let (name, range) = unsafe { (text(name, "name")?, range.as_ref()) };
        let view = View::new(&owner.reader, name, step)?;
        let (offset, shape) = view.extent();
        let stored = match range {
            None => owner.reader.chunks_in(&view.dataset, &offset, &shape)?,
            Some(&[low, high]) if low <= high => owner.reader.chunks_matching(&view.dataset, low..=high)?,
            Some(range) => return Err(invalid(format!("`range` is {range:?}; give the lowest value first"))),
        };
        owner.chunks = Default::default();
        let [offsets, shapes, bytes] = &mut owner.chunks;
        for chunk in stored {
            let Some([offset, shape]) = view.cut(chunk.offset(), chunk.shape()) else { continue };
            offsets.extend(offset);
            shapes.extend(shape);
            bytes.push(chunk.stored_bytes() as i64);
        }
        Ok(gpuwrite_chunks {
            size: 0,
            count: bytes.len() as i64,
            ndim: (shape.len() - view.first_axis) as i64,
            offsets: offsets.as_ptr(),
            shapes: shapes.as_ptr(),
            stored_bytes: bytes.as_ptr(),
        })
    };
    // SAFETY: the header has the caller vouch for both pointers.
    unsafe { give_struct(reader, chunks, list) }
}
