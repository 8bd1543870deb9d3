//! Gives the library's rule of rounding what it needs from the program's file, and records the result there.

use gpuwrite_core::codec::{ChunkFormat, NETCDF_DEFAULT_FILL};
use gpuwrite_core::comm::Communicator;
use gpuwrite_core::model::attribute::{DIMENSION_LIST, FILL_VALUE};
use gpuwrite_core::model::rounding::{Hosted, Labels, References, Subject, group_of, names_in};
use gpuwrite_core::{Error, Result};

use super::Target;
use super::files::Place;
use crate::call::Call;
use crate::hdf5::{Dataset, Hid, Library};

/// The attribute with which HDF5 marks a dimension scale, and its value there.
const SCALE: [&str; 2] = ["CLASS", "DIMENSION_SCALE"];

fn is_label(name: &str) -> bool {
    Labels::includes(name) || name == SCALE[0]
}

/// The attributes of an object that the rule reads.
struct Labelled {
    labels: Labels,
    is_scale: bool,
    /// Whether the object has dimensions, as a netCDF variable does, and no `_FillValue`.
    has_implied_fill: bool,
}

impl Labelled {
    fn read(hdf5: &Library, location: Hid, path: &str) -> Result<Self> {
        let all = hdf5.attributes(location, path, |name| is_label(name) || name == DIMENSION_LIST)?;
        let value = |wanted: &str| all.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        Ok(Self {
            labels: all.iter().map(|(name, value)| (&name[..], value)).collect(),
            is_scale: value(SCALE[0])
                .and_then(|class| class.texts())
                .is_some_and(|class| class == [SCALE[1]]),
            has_implied_fill: value(DIMENSION_LIST).is_some() && value(FILL_VALUE).is_none(),
        })
    }
}

/// Returns the names that an object lists as its coordinates, each after a group in which it may be meant. The
/// object is taken both for a dataset and for a group, which spares no less.
fn listed_names(hdf5: &Library, location: Hid, object: &str) -> Result<Vec<(String, String)>> {
    let naming = hdf5.attributes(location, &format!("/{object}"), |name| !names_in(name, "x").is_empty())?;
    let labels: Labels = naming.iter().map(|(name, value)| (&name[..], value)).collect();
    // A search from within a group also reaches the groups above it, but a relative path does not.
    let in_both = |name: &str| [false, true].map(|is_group| (group_of(object, is_group), name.to_owned()));
    Ok(labels.named().flat_map(in_both).collect())
}

/// Returns whether an attribute names the dataset at `path` as a coordinate. The attributes that count are those
/// written since the file was opened, and those of the dataset's group and its members.
fn is_named(hdf5: &Library, dataset: Hid, place: &Place, path: &str) -> Result<bool> {
    let group = group_of(path, false);
    if place.with_file(|file| file.scanned.insert(group.clone())) {
        let members = hdf5.members(dataset, &format!("/{group}"))?;
        let objects = members.iter().map(|member| format!("{group}{member}"));
        for object in objects.chain([group.trim_end_matches('/').to_owned()]) {
            let names = listed_names(hdf5, dataset, &object)?;
            place.with_file(|file| names.iter().for_each(|(group, name)| file.references.add(group, name)));
        }
    }
    Ok(place.with_file(|file| file.references.lead_to(path, |_| false)))
}

/// Collective. Returns the format with which a dataset is rounded. Its first write after the file has been opened
/// settles that.
pub(super) fn settled(
    target: &Target,
    comm: &Communicator,
    dataset: &Dataset<'_>,
    lossless: ChunkFormat,
) -> Result<ChunkFormat> {
    let (hdf5, path) = (dataset.library, &target.path[..]);
    let place = Place::of(hdf5, dataset.id)?;
    let (is_new, known) =
        place.with_dataset(path, |known| (known.is_new, known.rounding.as_ref().map(|known| known.format)));
    if let Some(format) = known {
        return Ok(format);
    }
    let settle = || {
        let Labelled { mut labels, is_scale, has_implied_fill } = Labelled::read(hdf5, dataset.id, ".")?;
        if has_implied_fill && !lossless.has_fill_value {
            labels.set(FILL_VALUE, &NETCDF_DEFAULT_FILL.into());
        }
        let is_named =
            is_scale || (target.choice.file_wide.is_some() && is_named(hdf5, dataset.id, &place, path)?);
        let shape = &hdf5.limits(dataset.space.id)?;
        let subject = Subject { path, shape, dtype: lossless.dtype, labels: &labels, is_named };
        Ok(Hosted::settle(target.choice, &subject, lossless, !is_new && hdf5.has_storage(dataset.id)))
    };
    let hosted = comm.all_succeed("settling the rounding", settle())?;
    let recorded =
        hosted.record.iter().try_for_each(|(name, value)| hdf5.add_number(dataset.id, name, value));
    comm.all_succeed("recording the rounding", recorded)?;
    match (hosted.format.rounding, hosted.exact) {
        _ if comm.rank() > 0 => {}
        (Some(rounding), _) => log::info!("{}: is rounded with {rounding}", target.names()),
        (None, Some(reason)) => log::info!("{}: is not rounded, because it is {reason}", target.names()),
        (None, None) => {}
    }
    let format = hosted.format;
    place.with_dataset(path, |known| known.rounding = Some(Box::new(hosted)));
    Ok(format)
}

/// Takes note of an attribute that the program has written. Fails if the attribute would have spared values that
/// have been rounded since the file was opened.
pub fn attribute_written(call: Call, attribute: Hid) -> Result<()> {
    let hdf5 = call.hdf5;
    let name = hdf5.attribute_name(attribute)?;
    if !is_label(&name) || hdf5.check_native(attribute).is_err() {
        return Ok(());
    }
    let path = hdf5.path_of(attribute)?;
    let file = hdf5.file_of(attribute)?;
    let Some(object) = path.strip_prefix('/').filter(|_| hdf5.exists(file.id, &path)) else { return Ok(()) };
    let place = Place::of(hdf5, file.id)?;
    let names = listed_names(hdf5, file.id, object)?;
    place.with_file(|file| names.iter().for_each(|(group, name)| file.references.add(group, name)));

    let exists = |path: &str| hdf5.exists(file.id, &format!("/{path}"));
    let named = names.iter().filter_map(|(group, name)| References::resolve(group, name, exists));
    for (dataset, is_named) in named.map(|dataset| (dataset, true)).chain([(object.to_owned(), false)]) {
        let hosted = place.with_file(|file| file.datasets.get(&dataset)?.rounding.clone());
        let Some((hosted, rounding)) = hosted.as_ref().and_then(|it| Some((it, it.format.rounding?))) else {
            continue;
        };
        let Ok(now) = Labelled::read(hdf5, file.id, &format!("/{dataset}")) else { continue };
        if !hosted.honours(&now.labels, is_named || now.is_scale) {
            return Err(Error::invalid(format!(
                "{}: attribute {name:?} of {path:?} comes too late to be honoured, since GPUWRITE_CONFIG has had \
                 \"/{dataset}\" written with {rounding}; set the attribute before that dataset's first write, or \
                 give the dataset a [[dataset]] with compression = {{ keep_bits = \"all\" }}",
                hdf5.file_name_of(attribute)?
            )));
        }
    }
    Ok(())
}
