//! The part of a chunk that one destination takes.

use std::ops::Range;

use crate::layout::view::{CopyAxes, CopyAxis};

/// Elements that go from a decoded chunk to a destination. The read pipeline has checked that they lie within
/// both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    /// The offset of the first element in the decoded chunk, in bytes.
    pub from: u64,
    /// The address of the first element in the destination.
    pub to: u64,
    /// The axes, with strides in bytes, the chunk's fastest first. No axis has a length below 2, and axes
    /// that can be joined have been. Each `from` stride is positive, and exceeds the reach of the axes before
    /// it. A `to` stride may be negative.
    pub axes: CopyAxes,
}

/// What [`Cut::divide`] does with a part.
pub(crate) enum Fate {
    Keep,
    Drop,
    Halve,
}

impl Cut {
    /// Makes a cut from the chunk's `axes`, the fastest first, and joins those that can be joined.
    pub fn new(from: u64, to: u64, axes: impl IntoIterator<Item = CopyAxis>) -> Self {
        let mut joined = CopyAxes::new();
        for outer in axes.into_iter().filter(|axis| axis.length > 1) {
            let follows = |inner: &CopyAxis| {
                let length = inner.length as i64;
                (outer.from, outer.to) == (inner.from * length, inner.to * length)
            };
            match joined.last_mut() {
                Some(inner) if follows(inner) => inner.length *= outer.length,
                _ => joined.push(outer),
            }
        }
        Self { from, to, axes: joined }
    }

    pub fn elements(&self) -> u64 {
        self.axes.iter().map(|axis| axis.length).product()
    }

    /// Returns the range of the chunk's bytes from the cut's first element to its last.
    pub fn span(&self, element_bytes: usize) -> Range<u64> {
        let last: u64 = self.axes.iter().map(|axis| (axis.length - 1) * axis.from as u64).sum();
        self.from..self.from + last + element_bytes as u64
    }

    /// Returns the most bytes of the chunk that lie between one element of the cut and the next.
    pub fn widest_gap(&self, element_bytes: usize) -> u64 {
        let (mut reach, mut widest) = (element_bytes as u64, 0);
        for axis in &self.axes {
            widest = widest.max((axis.from as u64).saturating_sub(reach));
            reach += (axis.length - 1) * axis.from as u64;
        }
        widest
    }

    /// Halves the cut along its slowest axis for as long as `fate` says so, and returns the parts that are
    /// kept, in order. A single element cannot be halved, and is kept.
    pub fn divide(self, fate: impl Fn(&Self) -> Fate) -> impl Iterator<Item = Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                let cut = pending.pop()?;
                match (fate(&cut), cut.axes.split_last()) {
                    (Fate::Drop, _) => {}
                    (Fate::Halve, Some((slowest, inner))) => {
                        let part = |first: u64, length: u64| {
                            Self::new(
                                cut.from + first * slowest.from as u64,
                                cut.to.wrapping_add_signed(first as i64 * slowest.to),
                                inner.iter().copied().chain([CopyAxis { length, ..*slowest }]),
                            )
                        };
                        let half = slowest.length / 2;
                        pending.extend([part(half, slowest.length - half), part(0, half)]);
                    }
                    _ => return Some(cut),
                }
            }
        })
    }

    /// Returns the parts of the cut that lie within the chunk's range `bytes`, which holds whole elements.
    /// Their offsets count from the start of that range.
    pub fn within(self, bytes: Range<u64>, element_bytes: usize) -> impl Iterator<Item = Self> {
        let parts = self.divide(move |cut| match cut.span(element_bytes) {
            span if span.end <= bytes.start || bytes.end <= span.start => Fate::Drop,
            span if bytes.start <= span.start && span.end <= bytes.end => Fate::Keep,
            _ => Fate::Halve,
        });
        parts.map(move |cut| Self { from: cut.from - bytes.start, ..cut })
    }
}
