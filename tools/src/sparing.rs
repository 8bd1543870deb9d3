//! Applies [the rule of rounding](gpuwrite_core::model::rounding) to a whole config or input before anything is
//! written.
//!
//! A tool defines a dataset only when it is about to write it, so the file would learn too late that a later
//! dataset names an earlier one as a coordinate. A dry run needs the answer too.

use std::ops::Range;

use gpuwrite_core::error::Result;
use gpuwrite_core::model::rounding::{Labels, Spared, Subject, Trend, candidates, long_axis};

/// The place in which an object names one of its coordinates.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NamedIn {
    Attribute,
    Dimension,
}

/// Returns the objects that the `labels` and `dimensions` of an object in `group` name as coordinates. `find`
/// returns the index of the object at a path.
pub(super) fn coordinates<'n>(
    group: &str,
    labels: &'n Labels,
    dimensions: impl Iterator<Item = &'n String>,
    find: impl Fn(&str, NamedIn) -> Option<usize>,
) -> Vec<usize> {
    let in_attributes = labels.named().map(|name| (name, NamedIn::Attribute));
    let names = in_attributes.chain(dimensions.map(|name| (&name[..], NamedIn::Dimension)));
    names
        .filter_map(|(name, place)| candidates(group, name).iter().find_map(|path| find(path, place)))
        .collect()
}

/// Returns why a file-wide rounding spares a dataset, if it does. A vector is read for as long as its values
/// are monotonic: `read` returns the bytes of a range of an axis, from the first step if there are steps.
pub(super) fn spared(
    subject: &Subject<'_>,
    mut read: impl FnMut(usize, Range<u64>) -> Result<Vec<u8>>,
) -> Result<Option<Spared>> {
    match (subject.spared(), long_axis(subject.shape, subject.dtype)) {
        (None, Some(axis)) => {
            let trend = Trend::scan(subject.dtype, subject.shape[axis], |range| read(axis, range))?;
            Ok(trend.is_monotonic().then_some(Spared::Monotonic))
        }
        (reason, _) => Ok(reason),
    }
}
