//! Reads values of variable length only to find damage in the global heap that holds them.

use h5::{Class, Dataset, Datatype, Hyperslab, Object, Values};

use crate::codec::decode::Filter;
use crate::format::hdf5::objects::datatype::points_to_heap;
use crate::format::reading::{Description, StorageLayout};
use crate::layout::WideGrid;

/// A dataset without chunks is read in pieces of at most this many elements, which bounds the memory.
const PIECE_ELEMENTS: u64 = 1024;

/// Returns the shape of the pieces in which a dataset without chunks is read.
fn piece_shape(shape: &[u64]) -> Vec<u64> {
    let mut piece = shape.to_vec();
    let mut capacity = PIECE_ELEMENTS;
    for length in piece.iter_mut().rev() {
        *length = (*length).clamp(1, capacity);
        capacity /= *length;
    }
    piece
}

/// Has `read` fetch values that are stored as the type `stored`, and drops them.
fn read_and_drop(stored: &Datatype, read: impl FnOnce(&Datatype) -> h5::Result<Values>) -> h5::Result<()> {
    match stored.class() {
        Class::String => Values::read_strings(stored, read).map(drop),
        _ => read(&stored.copy()?).map(drop),
    }
}

/// Has HDF5 check all of an object's attributes, and reads those that point into the heap.
pub(super) fn check_attributes(object: &Object, is_skipped: impl Fn(&str) -> bool) -> h5::Result<()> {
    let check = |name: &[u8]| {
        let attribute = object.open_attribute(name)?;
        let stored = attribute.datatype()?;
        if points_to_heap(&stored)? {
            read_and_drop(&stored, |datatype| attribute.read(datatype))
        } else {
            Ok(())
        }
    };
    for name in object.attribute_names()? {
        let text = String::from_utf8_lossy(&name);
        if !is_skipped(&text) {
            check(&name).map_err(|cause| cause.at(format!("{text:?}")))?;
        }
    }
    Ok(())
}

/// Reads all stored values of a dataset, if they lie in the heap and HDF5 has the filters for them.
pub(super) fn check_values(dataset: &Dataset, description: &Description) -> h5::Result<()> {
    let Description { shape, chunk, element, layout, .. } = description;
    let lacks_filter = description.pipeline.filters.iter().any(|filter| matches!(filter, Filter::Lacking(_)));
    if element.bytes.is_some() || lacks_filter {
        return Ok(());
    }
    let stored = dataset.datatype()?;
    let check = |origin: &[u64], piece: &[u64]| {
        let inside = |axis: usize| piece[axis].min(shape[axis].saturating_sub(origin[axis]));
        let slab = Hyperslab::block(origin, &Vec::from_iter((0..shape.len()).map(inside)));
        read_and_drop(&stored, |datatype| dataset.read(datatype, Some(&slab)))
            .map_err(|cause| cause.at(format!("in its values from {origin:?} on")))
    };
    match layout {
        StorageLayout::Chunked => {
            dataset.chunk_index()?.origins()?.iter().try_for_each(|origin| check(origin, chunk))
        }
        StorageLayout::Contiguous | StorageLayout::Compact if dataset.stored_bytes() > 0 => {
            let piece = piece_shape(shape);
            let grid = WideGrid::new(shape, &piece);
            (0..grid.chunk_count()).try_for_each(|number| check(&grid.chunk_origin(number), &piece))
        }
        _ => Ok(()),
    }
}
