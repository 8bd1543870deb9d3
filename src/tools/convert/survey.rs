//! Lists the input's groups and datasets, on rank 0.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use super::omissions::Omissions;
use crate::codec::Codec;
use crate::comm::SingleProcess;
use crate::context::{Context, ContextOptions, Device};
use crate::error::{Error, Result};
use crate::format::hdf5::copy::{Links, Target};
use crate::format::reading::{join, unreadable};
use crate::format::zarr;
use crate::model::attribute::Attribute;
use crate::model::definition::{OFFSET_AND_COUNT, Role, TIME};
use crate::model::names::netcdf;
use crate::model::rounding::groups_above;
use crate::read::{DatasetInfo, Member, Reader, StoredAttribute};
use crate::tools::config::Conversion;

/// The prefix of the HDF5 name of a netCDF variable that is named like a dimension, but is not that
/// dimension's coordinate.
pub(super) const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

/// A group or a dataset.
pub(crate) struct Object {
    /// The object's name in the output.
    pub name: String,
    /// The object's name in the input.
    pub source: String,
    pub is_group: bool,
    pub is_scale: bool,
    /// The dataset's description. It is `None` for a group, and for a dataset that only HDF5 itself can read.
    pub info: Option<DatasetInfo>,
    /// The dataset's shape in the output.
    pub shape: Vec<u64>,
    /// The object's attributes. These and `dimensions` are left empty if nothing depends on them.
    pub attributes: Vec<StoredAttribute>,
    pub dimensions: Vec<Option<String>>,
    /// The index of the object's link in `Links::all`, if the input is an HDF5 file.
    pub link: Option<usize>,
    /// The codec for a dataset that does not go through the pipeline.
    pub codec: Codec,
}

pub(crate) struct Survey {
    pub reader: Reader,
    /// The input's links, if it is an HDF5 file.
    pub links: Option<Links>,
    pub to_zarr: bool,
    /// Whether the output is named as a netCDF file.
    pub to_netcdf: bool,
    /// The input's groups and datasets, each after the group that contains it.
    pub objects: Vec<Object>,
    /// The index of each object in `objects`, by its name in the output.
    pub indices: HashMap<String, usize>,
    pub omissions: Omissions,
}

impl Object {
    fn new(name: &str, is_group: bool, link: Option<usize>) -> Self {
        Self {
            name: name.to_owned(),
            source: name.to_owned(),
            is_group,
            is_scale: false,
            info: None,
            shape: Vec::new(),
            attributes: Vec::new(),
            dimensions: Vec::new(),
            link,
            codec: Codec::default(),
        }
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name() == name)?.value().ok()
    }

    /// Returns whether this object is CF's quantization container for BitRound, the method of `keep_bits`.
    pub fn names_bitround(&self) -> bool {
        let algorithm = self.attribute("algorithm").and_then(Attribute::texts).and_then(<[_]>::first);
        algorithm.is_some_and(|name| name.trim() == "bitround")
    }
}

impl Survey {
    pub fn new(conversion: &Conversion, output: &Path) -> Result<Self> {
        let to_zarr = zarr::is_zarr(output);
        let to_netcdf = !to_zarr && netcdf::is_netcdf(output);
        let on_cpu = ContextOptions { device: Device::Cpu, ..ContextOptions::default() };
        let reader = Reader::open_independent(&Context::new(SingleProcess, &on_cpu)?, &conversion.input)?;
        let mut omissions = Omissions::new(conversion);
        let links = reader.hdf5()?.map(|file| Links::walk(file, &mut omissions)).transpose()?;
        let objects = match &links {
            Some(links) => {
                links.survey_structure(to_zarr, &mut omissions)?;
                let all = links.all.iter().zip(0..).filter(|(link, _)| !omissions.omits(&link.name));
                all.filter(|(link, _)| {
                    link.is_utf8() && matches!(link.target, Target::Group | Target::Dataset)
                })
                .map(|(link, index)| {
                    Object::new(&link.name, matches!(link.target, Target::Group), Some(index))
                })
                .collect()
            }
            None => nodes(&reader, &mut omissions)?,
        };
        let mut survey =
            Self { reader, links, to_zarr, to_netcdf, objects, indices: HashMap::new(), omissions };
        let needs_meaning = !survey.is_copy() || conversion.rounds() || to_netcdf;
        for index in 0..survey.objects.len() {
            let name = survey.objects[index].name.clone();
            survey.describe(index, needs_meaning).map_err(|error| error.in_dataset(&name))?;
        }
        if to_zarr {
            survey.pad_unlimited();
            survey.present_as_netcdf();
        }
        survey.indices = survey.objects.iter().map(|object| object.name.clone()).zip(0..).collect();
        Ok(survey)
    }

    /// Returns whether both files are HDF5, so that nothing has to be translated.
    pub fn is_copy(&self) -> bool {
        self.links.is_some() && !self.to_zarr
    }

    fn describe(&mut self, index: usize, needs_meaning: bool) -> Result<()> {
        let (is_copy, object) = (self.is_copy(), &mut self.objects[index]);
        if !object.is_group {
            match self.reader.dataset(&object.source) {
                Ok(info) => (object.shape, object.info) = (info.shape().to_vec(), Some(info)),
                Err(_) if is_copy => {}
                Err(error) => {
                    self.omissions.refuse(&object.source, error.message());
                    return Ok(());
                }
            }
        }
        if needs_meaning {
            object.attributes = self.reader.attributes(&object.source)?;
            object.dimensions = object.info.as_ref().map_or(Ok(Vec::new()), DatasetInfo::dimensions)?;
            // The reader lists a `CLASS` attribute unless that attribute marks a dimension scale.
            let has_class =
                self.links.as_ref().zip(object.link).is_some_and(|(links, at)| links.has_class(at));
            object.is_scale = has_class && object.attributes.iter().all(|found| found.name() != "CLASS");
        }
        Ok(())
    }

    /// Returns the axes of `object` that have an unlimited dimension, each with the path of that dimension.
    fn unlimited(&self, object: &Object) -> Vec<(usize, String)> {
        let scale = |name: &String| {
            groups_above(&object.source).find_map(|group| self.resolve(&format!("{group}{name}")))
        };
        let axes = object.info.iter().flat_map(DatasetInfo::unlimited).zip(&object.dimensions).enumerate();
        axes.filter(|(_, axis)| axis.0)
            .filter_map(|(axis, (_, name))| Some((axis, scale(name.as_ref()?)?)))
            .collect()
    }

    /// Makes all variables that share an unlimited dimension as long as the longest, as netCDF shows them.
    fn pad_unlimited(&mut self) {
        let axes = Vec::from_iter(self.objects.iter().map(|object| self.unlimited(object)));
        let mut lengths = HashMap::<&str, u64>::new();
        for (object, axes) in self.objects.iter().zip(&axes) {
            for (axis, path) in axes {
                let length = lengths.entry(path).or_default();
                *length = object.shape[*axis].max(*length);
            }
        }
        for (object, axes) in self.objects.iter_mut().zip(&axes) {
            axes.iter().for_each(|(axis, path)| object.shape[*axis] = lengths[&path[..]]);
        }
    }

    /// Removes the datasets and name prefixes that netCDF puts in HDF5 only to record its dimensions.
    fn present_as_netcdf(&mut self) {
        let used: HashSet<String> = self
            .objects
            .iter()
            .filter(|object| !is_bare(object))
            .flat_map(|object| object.dimensions.clone())
            .flatten()
            .collect();
        for object in &mut self.objects {
            let (group, own) = object.name.split_at(object.name.rfind('/').map_or(0, |at| at + 1));
            if is_bare(object) && !used.contains(own) && self.reader.writer().is_none() {
                self.omissions
                    .leave_out(&object.name, "a dimension that no variable has, which Zarr cannot hold");
            }
            if let Some(own) = own.strip_prefix(NOT_A_COORDINATE).filter(|own| used.contains(*own)) {
                object.name = format!("{group}{own}");
            }
        }
        self.objects.retain(|object| !is_bare(object));
    }

    /// Fails if a string that is to be copied is damaged. HDF5 would cut a string short at any zeros in it.
    pub fn check_heap(&self) -> Result<()> {
        let Some(file) = self.reader.source().as_hdf5() else { return Ok(()) };
        for object in self.kept() {
            let is_omitted = |attribute: &str| self.omissions.omits_attribute(&object.source, attribute);
            file.check_heap(&object.source, is_omitted).map_err(|error| error.in_dataset(&object.name))?;
        }
        Ok(())
    }

    /// Returns the objects that are not left out.
    pub fn kept(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| !self.omissions.omits(&object.source))
    }

    pub fn object(&self, name: &str) -> Option<&Object> {
        self.indices.get(name).map(|&index| &self.objects[index])
    }

    /// Returns whether the output has everything that gpuwrite's dataset `name` needs to keep its `role`.
    pub fn keeps_role(&self, name: &str, role: Role) -> bool {
        let has = |name: &str, role: Role| {
            let info = self.object(name).and_then(|object| object.info.as_ref());
            !self.omissions.omits(name) && info.is_some_and(|info| info.stored().role == role)
        };
        let has_particles = |name: &str| {
            has(name, Role::Particles)
                && OFFSET_AND_COUNT.iter().all(|end| has(&format!("{name}{end}"), Role::OffsetOrCount))
        };
        match role {
            Role::Fixed | Role::Quantization => true,
            _ if !has(TIME, Role::Time) => false,
            Role::Steps | Role::Time => true,
            Role::Particles => has_particles(name),
            Role::OffsetOrCount => {
                OFFSET_AND_COUNT.iter().filter_map(|end| name.strip_suffix(end)).any(has_particles)
            }
        }
    }

    /// Follows any links in `name`, and returns the first name of the object that they lead to.
    pub fn resolve(&self, name: &str) -> Option<String> {
        self.links.as_ref()?.first_name(name).map(str::to_owned)
    }
}

fn is_bare(object: &Object) -> bool {
    object.info.as_ref().is_some_and(DatasetInfo::is_bare_dimension)
}

/// Lists the objects of a Zarr store. A store that is a single array becomes a dataset named like the store.
fn nodes(reader: &Reader, omissions: &mut Omissions) -> Result<Vec<Object>> {
    if reader.member("")? == Some(Member::Dataset) {
        let path = reader.path().canonicalize().map_err(|error| Error::input(error.to_string()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        return Ok(vec![Object { name, ..Object::new("", false, None) }]);
    }
    let (mut objects, mut next) = (vec![Object::new("", true, None)], 0);
    while let Some(object) = objects.get(next) {
        let group = object.name.clone();
        let members = if object.is_group { members(reader, &group, omissions)? } else { Vec::new() };
        objects.extend(members);
        next += 1;
    }
    Ok(objects)
}

fn members(reader: &Reader, group: &str, omissions: &mut Omissions) -> Result<Vec<Object>> {
    let place = |name: &str| reader.path().join(name).canonicalize().ok();
    let (members, mut objects) = (reader.members(group)?, Vec::new());
    for (member, kind) in &members {
        let name = join(group, member);
        if omissions.excludes(&name) {
            continue;
        }
        if *kind == Member::Group && groups_above(&name).any(|above| place(above) == place(&name)) {
            omissions.refuse(&name, "a link to a group that it is in");
        } else {
            objects.push(Object::new(&name, *kind == Member::Group, None));
        }
    }
    let known: HashSet<&OsStr> = members.iter().map(|member| member.0.as_ref()).collect();
    for entry in reader.path().join(group).read_dir().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let name = join(group, &entry.file_name().to_string_lossy());
        if !known.contains(&*entry.file_name()) && entry.path().is_dir() && !omissions.excludes(&name) {
            omissions.leave_out(&name, "a directory that is no group or array of this store, and all in it");
        }
    }
    Ok(objects)
}
