//! The store's metadata, on rank 0's background thread: its groups and arrays, its steps and its commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::commit::Content;
use super::listing::Pages;
use super::opening::{MARKER, marker};
use super::output::Output;
use super::sealing::Changes;
use super::series::Series;
use crate::codec::Rounding;
use crate::dtype::DType;
use crate::error::Result;
use crate::format::writing::{Epoch, Steps};
use crate::format::zarr::metadata::{NodeMetadata, attribute_json, fill_attribute};
use crate::format::zarr::{inside, key, metadata};
use crate::layout::Dims;
use crate::model::attribute::{Attribute, FILL_VALUE};
use crate::model::definition::{Definition, Kind, OFFSET_AND_COUNT, QUANTIZATION, Role, TIME};
use crate::model::names::Axes;

pub(crate) struct Tree {
    pub(super) output: Output,
    pub(super) sync: bool,
    /// The metadata of every group and array, by path, with all of this job's changes.
    pub(super) nodes: BTreeMap<String, NodeMetadata>,
    /// The metadata as of the last commit, which is what readers see.
    pub(super) committed: BTreeMap<String, NodeMetadata>,
    /// The arrays that gpuwrite has made.
    pub(super) members: BTreeMap<String, OwnArray>,
    /// The number of steps that have ended.
    pub steps: u64,
    /// The paths of the nodes that have changed since the last epoch was sealed.
    pub(super) changed: BTreeSet<String>,
    pub(super) changes: Changes,
    pub(super) sealed: VecDeque<(Epoch, Changes)>,
    /// The inventory pages that the last commit has touched, which the next commit is likely to touch too.
    pub(super) pages: Pages,
    /// The number of bytes that this job's commits have added.
    pub(super) growth: i64,
    /// The number of bytes that garbage collection has removed from beyond the shapes.
    pub(super) removed: u64,
}

pub(super) struct OwnArray {
    pub role: Role,
    /// The array's values, if it has one number for each step.
    pub series: Option<Series>,
    /// The number of rows of particles, including those of a step that has not ended.
    pub rows: u64,
}

impl Tree {
    /// Returns the metadata at `path`, and marks it as changed. A missing node is created as a group, as are
    /// its missing parents.
    pub fn node(&mut self, path: &str) -> &mut NodeMetadata {
        if !self.nodes.contains_key(path) && !path.is_empty() {
            self.node(path.rsplit_once('/').map_or("", |(parent, _)| parent));
        }
        self.changed.insert(path.to_owned());
        self.nodes.entry(path.to_owned()).or_insert_with(metadata::group)
    }

    /// Adds a small file to the current epoch. `path` is relative to the store's root.
    pub fn put(&mut self, path: &str, bytes: Vec<u8>) {
        self.changes.files.insert(path.to_owned(), Content::Bytes(bytes));
    }

    pub(super) fn put_shard(&mut self, path: String, serial: u64) {
        self.changes.files.insert(path, Content::Shard { serial, size: None });
    }

    pub fn set_attribute(&mut self, object: &str, name: &str, value: &Attribute) {
        metadata::attributes(self.node(object)).insert(name.to_owned(), attribute_json(value));
    }

    pub fn set_axes(&mut self, all: Vec<Axes>) {
        for (name, axes) in all.iter().filter(|(_, axes)| !axes.is_empty()) {
            self.node(name).insert("dimension_names".into(), axes.iter().map(|axis| axis.name()).collect());
        }
    }

    fn add(&mut self, name: &str, node: NodeMetadata, role: Role, series_fill: Option<&[u8]>) {
        *self.node(name) = node;
        self.put(&inside(name, MARKER), marker(role));
        let series = series_fill.map(|fill| Series { fill: fill.to_vec(), values: Vec::new() });
        self.members.insert(name.to_owned(), OwnArray { role, series, rows: 0 });
        if !matches!(role, Role::Fixed | Role::Particles | Role::Quantization) {
            self.set_length(name, self.steps);
        }
    }

    fn add_series(&mut self, name: &str, dtype: DType, role: Role) -> Result<()> {
        metadata::plain(dtype, true, &[0; 8]).map(|node| self.add(name, node, role, Some(&[0; 8])))
    }

    pub fn need_time(&mut self) -> Result<()> {
        if self.members.contains_key(TIME) {
            Ok(())
        } else {
            self.add_series(TIME, DType::Float64, Role::Time)
        }
    }

    /// Adds only the array, without the attributes and the companion arrays that `define` adds. `shard` is
    /// the shard's shape in chunks.
    pub fn add_array(&mut self, definition: &Definition, shard: Dims) -> Result<()> {
        let is_series = definition.kind == Kind::Steps && definition.grid.ndim() == 0;
        let fill = is_series.then(|| &definition.format.fill[..definition.dtype.size()]);
        let node = metadata::dataset(definition, shard)?;
        self.add(&definition.name, node, Role::of(definition.kind), fill);
        Ok(())
    }

    pub fn define(&mut self, definition: &Definition, shard: Dims) -> Result<()> {
        let name = &definition.name;
        self.add_array(definition, shard)?;
        if definition.kind != Kind::Fixed {
            self.need_time()?;
            if self.steps > 0 {
                log::warn!("dataset \"{name}\" is new, so its first {} steps are empty", self.steps);
            }
        }
        for suffix in OFFSET_AND_COUNT.iter().filter(|_| definition.kind == Kind::Particles) {
            self.add_series(&format!("{name}{suffix}"), DType::Int64, Role::OffsetOrCount)?;
        }
        if let Some(fill) = definition.fill_value() {
            metadata::attributes(self.node(name))
                .insert(FILL_VALUE.into(), fill_attribute(definition.dtype, fill));
        }
        for (attribute, value) in definition.format.rounding.iter().flat_map(|rounding| rounding.attributes())
        {
            self.set_attribute(name, attribute, &Attribute { is_list: false, ..value });
        }
        self.set_geometry(definition);
        Ok(())
    }

    pub fn set_geometry(&mut self, definition: &Definition) {
        for (attribute, value) in definition.geometry.iter().flat_map(|geometry| geometry.attributes()) {
            self.set_attribute(&definition.name, attribute, &value);
        }
    }

    pub fn create_quantization(&mut self) -> Result<()> {
        self.add(QUANTIZATION, metadata::plain(DType::Int8, false, &[0])?, Role::Quantization, None);
        Rounding::method().iter().for_each(|(name, value)| self.set_attribute(QUANTIZATION, name, value));
        Ok(())
    }

    pub(super) fn series(&self, name: &str) -> Option<&Series> {
        self.members.get(name)?.series.as_ref()
    }

    /// Writes the value of a fixed scalar, or the current step's value of a series.
    pub fn write_scalar(&mut self, name: &str, value: Vec<u8>) {
        match self.members.get_mut(name).and_then(|member| member.series.as_mut()) {
            Some(series) => series.set(self.steps, &value),
            None => self.put(&inside(name, &key([])), value),
        }
    }

    pub fn grow(&mut self, name: &str, rows: u64) {
        self.members.get_mut(name).into_iter().for_each(|member| member.rows = rows);
    }

    pub(super) fn length(&self, name: &str) -> u64 {
        self.nodes.get(name).and_then(|node| node.get("shape")?.get(0)?.as_u64()).unwrap_or(0)
    }

    fn set_length(&mut self, name: &str, length: u64) {
        if self.length(name) != length
            && let Some(first) = self.node(name).get_mut("shape").and_then(|shape| shape.get_mut(0))
        {
            *first = length.into();
        }
        let series = self.members.get_mut(name).and_then(|member| member.series.as_mut());
        series.into_iter().for_each(|series| series.set_length(length));
    }

    pub(super) fn with_roles(&self, roles: &[Role]) -> Vec<String> {
        let chosen = self.members.iter().filter(|(_, member)| roles.contains(&member.role));
        chosen.map(|(name, _)| name.clone()).collect()
    }

    /// Ends the current step. Shapes grow only here, so readers never see part of a step.
    pub fn end_step(&mut self, time: f64) {
        self.write_scalar(TIME, time.to_le_bytes().into());
        for name in self.with_roles(&[Role::Particles]) {
            let (before, rows) = (self.length(&name), self.members[&name].rows);
            for (suffix, value) in OFFSET_AND_COUNT.iter().zip([before, rows - before]) {
                self.write_scalar(&format!("{name}{suffix}"), value.to_le_bytes().into());
            }
            self.set_length(&name, rows);
        }
        self.steps += 1;
        for name in self.with_roles(&[Role::Steps, Role::OffsetOrCount, Role::Time]) {
            self.set_length(&name, self.steps);
            if let Some((key, bytes)) = self.series(&name).map(|series| series.chunk(self.steps - 1)) {
                self.put(&inside(&name, &key), bytes);
            }
        }
    }

    pub fn times(&self) -> Vec<f64> {
        let time = |step| Some(f64::from_le_bytes(self.series(TIME)?.get(step)));
        (0..self.steps).filter_map(time).collect()
    }

    pub fn summary(&self) -> Steps {
        Steps { count: self.steps, last_time: self.times().pop() }
    }

    /// Returns the row at which the first `steps` steps end. A step that another program has added may have
    /// no offset and count.
    pub(super) fn rows_after(&self, particles: &str, steps: u64) -> u64 {
        let offset_and_count = OFFSET_AND_COUNT.map(|suffix| self.series(&format!("{particles}{suffix}")));
        let end = |step| {
            offset_and_count
                .iter()
                .flatten()
                .map(|offset_or_count| u64::from_le_bytes(offset_or_count.get(step)))
                .fold(0, u64::saturating_add)
        };
        (0..steps).map(end).max().unwrap_or(0)
    }

    /// Drops all but the first `keep` steps, and any step that has not ended.
    pub fn keep_steps(&mut self, keep: u64) {
        self.changes.drops_steps |= keep < self.steps;
        (self.changes.has_garbage, self.steps) = (true, keep);
        for name in self.with_roles(&[Role::Particles]) {
            let rows = self.rows_after(&name, keep).min(self.length(&name));
            self.grow(&name, rows);
            self.set_length(&name, rows);
        }
        self.with_roles(&[Role::Steps, Role::OffsetOrCount, Role::Time])
            .iter()
            .for_each(|name| self.set_length(name, keep));
    }
}
