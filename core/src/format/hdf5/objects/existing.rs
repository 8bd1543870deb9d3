//! Lists the objects of a file that a job is about to continue, with what the rules of names, dimensions and steps
//! need to know of each dataset.

use h5::{Kind, Order, Target};

use super::comment::role_of;
use super::file::Hdf5File;
use super::outline::{Outline, OutlineReader};
use super::scale_attributes as scale;
use super::scale_attributes::Reference;
use crate::error::{Error, Result};
use crate::model::attribute::{OF_DIMENSIONS, OF_SCALES};
use crate::model::definition::{Geometry, Role};
use crate::model::names::Length;
use crate::model::rounding::NAMING;

/// Every path in a file but the root's, by the kind of object that it leads to.
#[derive(Default)]
pub(crate) struct ExistingObjects {
    /// The datasets, in the order of their paths.
    pub datasets: Vec<ExistingDataset>,
    pub groups: Vec<String>,
    /// The paths that are merely taken: those of soft links and named types, for example.
    pub others: Vec<String>,
}

/// A dataset that the file already has.
#[derive(Debug, PartialEq)]
pub(crate) struct ExistingDataset {
    pub path: String,
    pub role: Role,
    /// Whether the dataset has the attribute that gives the origin of a grid.
    pub has_origin: bool,
    /// Whether the dataset has an attribute that names coordinates.
    pub names_coordinates: bool,
    pub(super) reference: Reference,
    pub(super) lengths: Vec<Length>,
    pub(super) scales: Vec<Vec<Reference>>,
    pub(super) declared: Option<scale::Declared>,
    /// Whether the dataset's header is of the kind that a commit can change safely.
    pub(super) is_ours: bool,
    /// Whether the dataset has an attribute with one of the names that dimensions use.
    pub(super) has_list: bool,
    /// Whether the dataset is not a scale, but has an attribute with one of the names that scales use.
    pub(super) has_title: bool,
}

impl ExistingObjects {
    /// Lists the objects of a file that this job has not changed yet.
    pub fn of(file: &Hdf5File) -> Result<Self> {
        let mut all = Self::default();
        let mut outlines = OutlineReader::new(&file.backing_store);
        let mut walk = file.root().walk(Order::ByName);
        while let Some(visit) = walk.next_except(|path, address| {
            let dataset = address.and_then(|address| ExistingDataset::skim(&mut outlines, path, address));
            dataset.map(|dataset| all.datasets.push(dataset)).is_some()
        }) {
            let path = visit.name();
            match visit.target {
                Target::Object(info) | Target::Again(info, _) => match info.kind {
                    Kind::Group if path.is_empty() => {}
                    Kind::Group => all.groups.push(path),
                    Kind::Dataset if can_be_defined(&path) => {
                        all.datasets.push(ExistingDataset::open(file, path)?)
                    }
                    Kind::Dataset | Kind::Datatype | Kind::Unknown => all.others.push(path),
                },
                Target::Soft(_) | Target::External { .. } | Target::UserDefined => all.others.push(path),
                Target::Damaged(error) | Target::Unlistable(error) => return Err(error.into()),
            }
        }
        outlines.finish()?;
        all.datasets.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(all)
    }
}

/// No definition can have a name that is not UTF-8.
fn can_be_defined(path: &str) -> bool {
    !path.contains(char::REPLACEMENT_CHARACTER)
}

impl Outline {
    fn has_any(&self, attributes: &[&str]) -> bool {
        self.attribute_names.iter().any(|name| attributes.iter().any(|wanted| wanted.as_bytes() == name))
    }
}

impl ExistingDataset {
    /// Describes a dataset of gpuwrite's that is not a scale.
    fn new(path: String, reference: Reference, outline: Outline) -> Self {
        let mut lengths: Vec<Length> = outline.shape.iter().copied().map(Length::Fixed).collect();
        if let Some(first) = lengths.first_mut() {
            *first = match outline.role {
                Role::Steps | Role::OffsetOrCount | Role::Time => Length::Steps,
                Role::Particles => Length::Rows,
                Role::Fixed | Role::Quantization => *first,
            };
        }
        Self {
            path,
            role: outline.role,
            has_origin: outline.has_any(&Geometry::ATTRIBUTES[..1]),
            names_coordinates: outline.has_any(&NAMING),
            reference,
            lengths,
            declared: None,
            is_ours: true,
            has_list: outline.has_any(&OF_DIMENSIONS),
            has_title: outline.has_any(&OF_SCALES),
            scales: outline.scales,
        }
    }

    /// Describes the object at `address` from its header alone, if that object is an ordinary dataset. `path` has
    /// a leading slash.
    fn skim(outlines: &mut OutlineReader<'_>, path: &[u8], address: u64) -> Option<Self> {
        let path = str::from_utf8(&path[1..]).ok().filter(|path| can_be_defined(path))?;
        // Whether a dataset is a scale depends on the values of these attributes.
        let outline = outlines.read(address).filter(|outline| !outline.has_any(&OF_SCALES))?;
        Some(Self::new(path.to_owned(), address, outline))
    }

    /// Describes any dataset, through the HDF5 library.
    fn open(file: &Hdf5File, path: String) -> Result<Self> {
        let dataset = file.root().open_dataset(&path)?;
        let h5::Extent { shape, limits } = dataset.stored_extent()?.unwrap_or_default();
        let damaged = |cause| {
            Error::input(format!(
                "a dimension list in the global heap is damaged; restore the file ({cause})"
            ))
        };
        let mut attribute_names = Vec::new();
        for name in [&OF_DIMENSIONS[..], &OF_SCALES, &NAMING, &Geometry::ATTRIBUTES[..1]].concat() {
            attribute_names.extend(dataset.has_attribute(name)?.then(|| name.into()));
        }
        let scales = scale::attached(&dataset).map_err(Error::from).map_err(damaged)?;
        let outline = Outline { role: role_of(&dataset)?, shape, attribute_names, scales };
        let mut found = Self::new(path, scale::reference(&dataset)?, outline);
        found.is_ours = dataset.properties()?.tracks_attribute_order()?;
        found.declared = scale::declared(&dataset)?;
        if let Some(declared) = &found.declared {
            found.has_title = false;
            if let Some(first @ Length::Fixed(_)) = found.lengths.first_mut()
                && !declared.is_coordinate
                && limits.contains(&h5::UNLIMITED)
            {
                *first = Length::Rows;
            }
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::format::hdf5::commit::finish_last;
    use crate::format::hdf5::objects::comment::ONE_FILE_FORMAT;
    use crate::format::hdf5::vfd::BackingStore;
    use crate::storage::Disk;

    fn open_copy(fixture: &str) -> Hdf5File {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/data/format-1-{fixture}.hdf5"));
        let mut file = tempfile::tempfile().unwrap();
        std::io::copy(&mut std::fs::File::open(path).unwrap(), &mut file).unwrap();
        let (superblock, _) = finish_last(Disk { file: &file, sync: false }).unwrap();
        let backing_store = Arc::new(BackingStore::new(file, Some(superblock)));
        let file = Hdf5File::open(&backing_store, ONE_FILE_FORMAT).unwrap();
        backing_store.space.set_end(superblock.end());
        file
    }

    #[test]
    fn only_scales_need_the_library_and_the_library_agrees_on_the_rest() {
        let mut with_scales = 0;
        for fixture in ["dimensions", "mid-commit", "predictor", "statistics"] {
            let file = open_copy(fixture);
            let mut outlines = OutlineReader::new(&file.backing_store);
            for found in ExistingObjects::of(&file).unwrap().datasets {
                assert_eq!(found, ExistingDataset::open(&file, found.path.clone()).unwrap());
                let path = format!("/{}", found.path);
                let skimmed = ExistingDataset::skim(&mut outlines, path.as_bytes(), found.reference);
                assert_eq!(skimmed.is_some(), found.is_ours && found.declared.is_none(), "{fixture}: {path}");
                with_scales += usize::from(skimmed.is_some() && !found.scales.is_empty());
            }
        }
        assert!(with_scales > 0);
    }
}
