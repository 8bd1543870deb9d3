//! The description of an HDF5 dataset, and the reads that only HDF5 itself can make.

use h5::{Dataset, Hyperslab};

use crate::codec::Codec;
use crate::codec::decode::{Filter, FilterPipeline};
use crate::format::hdf5::objects::comment::role_of;
use crate::format::hdf5::objects::datatype::{Numbers, element_type};
use crate::format::hdf5::objects::scale_attributes::is_bare_dimension;
use crate::format::hdf5::objects::{filters, rounding};
use crate::format::hdf5::vfd::reading::file_sought_by;
use crate::format::reading::{Description, StorageLayout};
use crate::layout::{Run, Selection};

/// The filters that the bundled HDF5 has and gpuwrite's decoders lack: N-bit and scale-offset.
const BUILT_IN: [i32; 2] = [5, 6];

/// Returns the dataset's shape, which is `[0]` if its dataspace is null.
pub(super) fn shape_of(dataset: &Dataset) -> h5::Result<Vec<u64>> {
    Ok(dataset.extent()?.map_or(vec![0], |extent| extent.shape))
}

pub(super) fn describe(dataset: &Dataset, name: &str) -> h5::Result<Description> {
    let properties = dataset.properties()?;
    let datatype = dataset.datatype()?;
    let role = role_of(dataset)?;
    // A virtual dataset with one of gpuwrite's roles belongs to a set, whose commits store its length.
    let stored_extent = if role.grows() { properties.virtual_extent()? } else { None };
    let extent = stored_extent.map_or_else(|| dataset.extent(), |extent| Ok(Some(extent)))?;
    let is_null = extent.is_none();
    let h5::Extent { shape, limits } = extent.unwrap_or(h5::Extent { shape: vec![0], limits: vec![0] });
    let numbers = Numbers::of(&datatype)?;
    let element = element_type(&datatype, numbers.as_ref().map(|numbers| numbers.dtype))?;
    let layout = match properties.layout()? {
        h5::Layout::Compact => StorageLayout::Compact,
        h5::Layout::Contiguous => StorageLayout::Contiguous,
        h5::Layout::Chunked => StorageLayout::Chunked,
        h5::Layout::External => StorageLayout::External,
        h5::Layout::Virtual => StorageLayout::Virtual,
    };
    let (chunk, stored_filters) = match properties.chunk()? {
        Some(chunk) => (chunk, properties.filters()?),
        None => (shape.iter().map(|&length| length.max(1)).collect(), Vec::new()),
    };
    if chunk.len() != shape.len() || chunk.contains(&0) {
        return Err(format!("chunks of {chunk:?} do not suit shape {shape:?}").into());
    }
    let filters: Vec<Filter> = stored_filters.iter().map(filters::identify).collect();
    let lacking =
        || stored_filters.iter().zip(&filters).filter(|(_, filter)| matches!(filter, Filter::Lacking(_)));
    let needs_library = !matches!(layout, StorageLayout::Chunked | StorageLayout::Contiguous)
        || numbers.as_ref().is_some_and(|numbers| !numbers.is_plain)
        || lacking().count() > 0 && lacking().all(|(stored, _)| BUILT_IN.contains(&stored.number));
    let fill = match &numbers {
        Some(numbers) => properties.fill_value(&numbers.in_memory)?.map(|fill| numbers.little_endian(fill)),
        None => None,
    };
    Ok(Description {
        name: name.to_owned(),
        role,
        is_null,
        unlimited: limits.iter().map(|&limit| limit == h5::UNLIMITED).collect(),
        layout,
        chunk,
        shards: None,
        order: (0..shape.len()).rev().collect(),
        codec: Codec::of_filters(filters.iter()),
        pipeline: FilterPipeline {
            filters,
            element_bytes: element.bytes.unwrap_or(0) as usize,
            swap: numbers.as_ref().map_or(0, |numbers| numbers.swap),
            ours: false,
        },
        needs_library,
        fill,
        rounding: rounding::recorded(dataset),
        is_bare_dimension: is_bare_dimension(dataset),
        shape,
        element,
    })
}

fn hyperslab(selection: &Selection) -> Hyperslab {
    let each = |part: fn(&Run) -> u64| selection.0.iter().map(part).collect();
    Hyperslab { start: each(|run| run.start), step: each(|run| run.step), count: each(|run| run.count) }
}

/// Reads the selected elements, little-endian and in C order.
pub(super) fn read_numbers(dataset: &Dataset, selection: &Selection) -> h5::Result<Vec<u8>> {
    let numbers = Numbers::of(&dataset.datatype()?)?.ok_or("it no longer holds numbers")?;
    let slab = hyperslab(selection);
    let read = || {
        let (values, sought) = file_sought_by(|| dataset.read(&numbers.in_memory, Some(&slab)));
        values.map(|values| sought.map_or_else(|| Ok(numbers.little_endian(values)), Err))
    };
    // HDF5 gives the fill value for a virtual dataset's missing sources. It keeps the other sources open, so a
    // file that it looks for again in a second read is missing.
    if let Ok(bytes) = read()? {
        return Ok(bytes);
    }
    read()?.map_err(|missing| {
        format!(
            "its source in {missing:?} is missing or cannot be opened; put that back, or set HDF5_VDS_PREFIX"
        )
        .into()
    })
}

/// Reads the strings in `part` of a dataset that had `shape` when it was described.
pub(super) fn read_texts(dataset: &Dataset, shape: &[u64], part: &Selection) -> h5::Result<Vec<Vec<u8>>> {
    if dataset.datatype()?.class() != h5::Class::String {
        return Err("it no longer holds strings".into());
    }
    if shape_of(dataset)? != shape {
        return Err("its shape has changed".into());
    }
    dataset.read_strings((*part != Selection::whole(shape)).then(|| hyperslab(part)).as_ref())
}
