//! The two virtual datasets through which any HDF5 reader reaches a dataset's chunks in the parts.
//!
//! The dataset in the main file shows a *map* in part 0, and the map shows the boxes of each part. HDF5 gives a
//! growing virtual dataset the length of its longest source, so a main file that named the parts itself would
//! show a step as soon as one part had it. The length of a source is taken as it is stored, though, so the map
//! decides how many steps readers see. The map can also wait for the first write, which shows how the ranks
//! divide the dataset.

use h5::{Creating, Dataspace, Extent, Properties, UNLIMITED};

use super::folder::part_name;
use crate::format::hdf5::objects::creation::object_properties;
use crate::layout::{Assignment, Grid, Region};
use crate::model::definition::Role;

const CHUNKS: &str = "chunks/";
const MAPS: &str = "maps/";

/// The attribute of a map that holds its [`Assignment`], as bytes in the `postcard` encoding.
pub(crate) const ASSIGNMENT: &str = "assignment";

/// Returns the path at which a part keeps its chunks of the dataset `name`.
pub(crate) fn chunks_path(name: &str) -> String {
    format!("{CHUNKS}{name}")
}

/// Returns the path of a dataset's map in part 0. Until the dataset is first written, that is a soft link to
/// the part's own dataset without chunks.
pub(crate) fn map_path(name: &str) -> String {
    format!("{MAPS}{name}")
}

/// Returns the name of the dataset whose map has this `path`, if the path is that of a map.
pub(crate) fn mapped_name(path: &str) -> Option<&str> {
    path.strip_prefix(MAPS)
}

fn first_part(folder: &str) -> String {
    format!("{folder}/{}", part_name(0))
}

/// Selects the box of `shape` at `start`. With a `period`, the box repeats for ever along the first axis.
fn select(extent: &Extent, start: &[u64], shape: &[u64], period: Option<u64>) -> h5::Result<Dataspace> {
    Dataspace::with_limits(&extent.shape, &extent.limits)?.select_repeating(start, shape, period)
}

/// Returns the creation properties of the main file's dataset `name`, in a set with this `folder`.
pub(crate) fn in_main_file(folder: &str, name: &str, role: Role, extent: &Extent) -> h5::Result<Properties> {
    let mut shape = extent.shape.clone();
    if role.grows() {
        shape[0] = 1;
    }
    let all = select(extent, &vec![0; shape.len()], &shape, role.grows().then_some(1))?;
    let mut properties = object_properties(Creating::Dataset)?;
    properties.add_virtual(
        &all,
        first_part(folder).as_bytes(),
        format!("/{}", map_path(name)).as_bytes(),
        &all,
    )?;
    Ok(properties)
}

/// Returns the name under which the parts in `folder` hold a main file's `dataset`, if they do.
pub(crate) fn name_in_parts(dataset: &h5::Dataset, folder: &str) -> h5::Result<Option<String>> {
    let Some([file, path]) = dataset.properties()?.sole_source()? else { return Ok(None) };
    let name = str::from_utf8(&path).ok().and_then(|path| mapped_name(path.strip_prefix('/')?));
    Ok(name.filter(|_| file == first_part(folder).as_bytes()).map(str::to_owned))
}

/// Returns the creation properties of the map of the dataset `name`. `grid` has no axis of steps.
pub(crate) fn for_map(
    name: &str,
    role: Role,
    extent: &Extent,
    grid: &Grid,
    assignment: &Assignment,
) -> h5::Result<Properties> {
    let mut properties = object_properties(Creating::Dataset)?;
    let path = format!("/{}", chunks_path(name));
    let mut add = |part: u32, selection: Dataspace| {
        // HDF5 looks for a source beside the file that names it, and a dot stands for that file itself.
        let file = if part == 0 { ".".into() } else { part_name(part) };
        properties.add_virtual(&selection, file.as_bytes(), path.as_bytes(), &selection)
    };
    if let &Assignment::Stripes { length, parts } = assignment {
        let rows = length * grid.chunk[0];
        for part in 0..parts {
            let first = u64::from(part) * rows;
            let stripe = Region::whole(grid.shape).along(0, first..first + rows);
            add(part, select(extent, &stripe.start, &stripe.shape, Some(rows * u64::from(parts)))?)?;
        }
        return Ok(properties);
    }
    for (part, chunks) in assignment.pieces(&Region::whole(grid.counts)) {
        let Region { start, shape } = grid.elements_in(&chunks);
        let selection = match role {
            Role::Steps => {
                select(extent, &[&[0], &start[..]].concat(), &[&[1], &shape[..]].concat(), Some(1))
            }
            _ => select(extent, &start, &shape, None),
        };
        add(part, selection?)?;
    }
    Ok(properties)
}

/// Returns the extent of a virtual dataset of this `shape`, whose first axis is unlimited if its `role` grows.
pub(crate) fn extent_for(role: Role, shape: Vec<u64>) -> Extent {
    let mut limits = shape.clone();
    if role.grows() {
        limits[0] = UNLIMITED;
    }
    Extent { shape, limits }
}
