//! Makes a VTKHDF file for one grid. The file holds no values, only links to them, so its size does not
//! depend on the number of steps.
//!
//! <https://docs.vtk.org/en/latest/vtk_file_formats/vtkhdf_file_format/index.html>

use std::ffi::{CStr, CString};

use hdf5_sys::h5d::H5Dcreate2;
use hdf5_sys::h5f::{H5F_ACC_TRUNC, H5F_scope_t, H5Fcreate, H5Fflush, H5Fget_file_image};
use hdf5_sys::h5g::H5Gcreate2;
use hdf5_sys::h5l::H5Lcreate_external;
use hdf5_sys::h5p::{H5P_DEFAULT, H5Pset_fapl_core, H5Pset_virtual};
use hdf5_sys::h5s::{H5S_seloper_t, H5Sselect_hyperslab};

use crate::dtype::{Class, DType};
use crate::error::{Error, Result};
use crate::format::hdf5::objects::handle::{Handle, c_string, h5, stored_type};
use crate::format::hdf5::objects::{Hdf5File, attribute, scale};
use crate::model::definition::{Definition, Geometry, Kind, Role, TIME, base_name};

/// A dataset that has an origin and a spacing.
pub(crate) struct Field {
    pub path: String,
    pub has_steps: bool,
    dtype: DType,
    /// The shape of one step.
    shape: Vec<u64>,
    geometry: Geometry,
}

impl Field {
    pub fn of(definition: &Definition) -> Option<Self> {
        let Definition { name, kind, dtype, grid, geometry, .. } = definition.clone();
        let has_steps = kind == Kind::Steps;
        Some(Self { path: name, has_steps, dtype, shape: grid.shape.to_vec(), geometry: geometry? })
    }

    /// Returns the fields among `datasets`, which are those that record a geometry, in the order of their
    /// creation.
    pub fn find(file: &Hdf5File, datasets: &[(&str, Role)]) -> Result<Vec<Self>> {
        let mut fields = Vec::new();
        for &(path, role) in datasets.iter().filter(|found| matches!(found.1, Role::Fixed | Role::Steps)) {
            // SAFETY: the identifier is open, and is handed over.
            let dataset: hdf5::Dataset = unsafe { hdf5::from_id(file.open_object(path)?.into_raw()) }?;
            if let Some(field) = Self::recorded(path, role == Role::Steps, &dataset) {
                fields.push((scale::reference(dataset.id())?, field));
            }
        }
        fields.sort_by_key(|found| found.0);
        Ok(fields.into_iter().map(|found| found.1).collect())
    }

    fn recorded(path: &str, has_steps: bool, dataset: &hdf5::Dataset) -> Option<Self> {
        let numbers = |name: &str| dataset.attr(name).and_then(|found| found.read_raw::<f64>()).ok();
        let [origin, spacing] = Geometry::ATTRIBUTES;
        let geometry = Geometry { origin: numbers(origin)?, spacing: numbers(spacing)? };
        let shape: Vec<u64> = dataset.shape().iter().skip(has_steps.into()).map(|&n| n as u64).collect();
        geometry.check(&shape).ok()?;
        let datatype = dataset.dtype().ok()?;
        let mut real = [Class::Signed, Class::Unsigned, Class::Float]
            .into_iter()
            .filter_map(|class| DType::of(class, datatype.size()));
        let dtype = real.find(|&dtype| stored_type(dtype).is_ok_and(|ours| ours == datatype))?;
        Some(Self { path: path.to_owned(), has_steps, dtype, shape, geometry })
    }

    fn points(&self) -> &[u64] {
        &self.shape[..self.geometry.origin.len()]
    }

    pub fn shares_grid_with(&self, other: &Self) -> bool {
        (self.points(), &self.geometry) == (other.points(), &other.geometry)
    }
}

fn group(parent: &Handle, name: &CStr) -> Result<Handle> {
    h5!(H5Gcreate2(**parent, name.as_ptr(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).map(Handle::new)
}

fn dataset(parent: &Handle, name: &CStr, dtype: DType, space: &Handle, properties: &Handle) -> Result<()> {
    let (datatype, default) = (stored_type(dtype)?, H5P_DEFAULT);
    let made =
        h5!(H5Dcreate2(**parent, name.as_ptr(), datatype.id(), **space, default, **properties, default));
    made.map(Handle::new).map(drop)
}

fn link(parent: &Handle, name: &CStr, file: &CStr, path: &str) -> Result<()> {
    let path = c_string(&format!("/{path}"))?;
    h5!(H5Lcreate_external(file.as_ptr(), path.as_ptr(), **parent, name.as_ptr(), H5P_DEFAULT, H5P_DEFAULT))
        .map(drop)
}

/// Writes the attributes that describe the grid, with x first. Returns the shape in which VTK expects the
/// grid's points.
fn describe_grid(root: &Handle, field: &Field) -> Result<Vec<u64>> {
    fn from_x<T: Copy>(slowest_first: &[T], missing: T) -> [T; 3] {
        std::array::from_fn(|axis| slowest_first.iter().rev().nth(axis).copied().unwrap_or(missing))
    }
    let Geometry { origin, spacing } = &field.geometry;
    let (mut points, mut spacing) = (from_x(field.points(), 1), from_x(spacing, 1.0));
    let mut direction = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0];
    // VTK reads a plane only if the plane lies along the first two axes, so a plane in x and z is rotated.
    if points[1] == 1 && points[2] > 1 {
        points.swap(1, 2);
        spacing.swap(1, 2);
        direction = [1.0, 0.0, 0.0, 0.0, 0.0, -1.0, 0.0, 1.0, 0.0];
    }
    let extent = points.map(|count| [0, count as i64 - 1]);
    attribute::write(root, "Version", &[2i64, 0][..].into())?;
    attribute::write_characters(root, "Type", "ImageData")?;
    attribute::write(root, "WholeExtent", &extent.as_flattened().into())?;
    attribute::write(root, "Origin", &from_x(origin, 0.0)[..].into())?;
    attribute::write(root, "Spacing", &spacing[..].into())?;
    attribute::write(root, "Direction", &direction[..].into())?;
    Ok([points[2], points[1]].into_iter().skip_while(|&count| count == 1).chain([points[0]]).collect())
}

/// Creates a virtual dataset that shows the start of a field, of shape `stored`, in the shape `shown`. A
/// float16 field is shown as float32.
fn view(
    parent: &Handle,
    name: &CStr,
    file: &CStr,
    field: &Field,
    stored: &[u64],
    shown: &[u64],
) -> Result<()> {
    // HDF5 treats the names in a virtual dataset as patterns, so `%` must be escaped.
    let escaped = |name: &[u8]| {
        CString::new(name.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]))
            .map_err(Error::internal)
    };
    let (file, path) = (escaped(file.to_bytes())?, escaped(format!("/{}", field.path).as_bytes())?);
    let (from, to, start) = (Handle::dataspace(stored)?, Handle::dataspace(shown)?, vec![0; stored.len()]);
    let (set, none) = (H5S_seloper_t::H5S_SELECT_SET, std::ptr::null());
    h5!(H5Sselect_hyperslab(*from, set, start.as_ptr(), none, stored.as_ptr(), none))?;
    let properties = Handle::properties(*hdf5::globals::H5P_DATASET_CREATE)?;
    h5!(H5Pset_virtual(*properties, *to, file.as_ptr(), path.as_ptr(), *from))?;
    let dtype = if field.dtype == DType::Float16 { DType::Float32 } else { field.dtype };
    dataset(parent, name, dtype, &to, &properties)
}

/// Returns the bytes of a VTKHDF file that shows the first `steps` steps of `fields`. The fields share a grid
/// and are stored in `file`.
pub(crate) fn image(file: &CStr, fields: &[&Field], steps: u64) -> Result<Vec<u8>> {
    // HDF5 treats in-memory files with the same name as one file, so the lock is held throughout.
    hdf5::sync::sync(|| {
        let access = Handle::properties(*hdf5::globals::H5P_FILE_ACCESS)?;
        h5!(H5Pset_fapl_core(*access, 1 << 16, 0))?;
        let image = Handle::new(h5!(H5Fcreate(c"in memory/".as_ptr(), H5F_ACC_TRUNC, H5P_DEFAULT, *access))?);
        describe(&group(&image, c"VTKHDF")?, file, fields, steps)?;
        h5!(H5Fflush(*image, H5F_scope_t::H5F_SCOPE_LOCAL))?;
        let mut bytes = vec![0u8; h5!(H5Fget_file_image(*image, std::ptr::null_mut(), 0))? as usize];
        h5!(H5Fget_file_image(*image, bytes.as_mut_ptr().cast(), bytes.len())).map(|_| bytes)
    })
}

fn describe(root: &Handle, file: &CStr, fields: &[&Field], steps: u64) -> Result<()> {
    let Some(first) = fields.first() else { return Ok(()) };
    let (points, arrays) = (describe_grid(root, first)?, group(root, c"PointData")?);
    let mut offsets = None;
    // VTK treats a file with one step as having none, and then expects no axis for the steps.
    if steps > 1 && fields.iter().any(|field| field.has_steps) {
        let series = group(root, c"Steps")?;
        attribute::write(&series, "NSteps", &(steps as i64).into())?;
        link(&series, c"Values", file, TIME)?;
        offsets = Some(group(&series, c"PointDataOffsets")?);
    }
    let mut names = std::collections::HashSet::new();
    for field in fields {
        let mut name = base_name(&field.path).to_owned();
        if names.contains(&name) {
            name = field.path.replace('/', "_");
        }
        while !names.insert(name.clone()) {
            name.push('_');
        }
        let name = c_string(&name)?;
        let (own, components) =
            (Vec::from_iter(field.has_steps.then_some(steps)), &field.shape[first.points().len()..]);
        let mut shown = [if steps > 1 { &own[..] } else { &[] }, &points, components].concat();
        if let Some(offsets) = offsets.as_ref().filter(|_| !field.has_steps) {
            // Every step shows the same values, so every offset is 0. The unwritten zeros take no space.
            let properties = Handle::properties(*hdf5::globals::H5P_DATASET_CREATE)?;
            dataset(offsets, &name, DType::Int64, &Handle::dataspace(&[steps])?, &properties)?;
            shown.insert(0, 1);
        }
        let stored = [&own[..], &field.shape].concat();
        match stored == shown && field.dtype != DType::Float16 {
            true => link(&arrays, &name, file, &field.path)?,
            false => view(&arrays, &name, file, field, &stored, &shown)?,
        }
    }
    Ok(())
}
