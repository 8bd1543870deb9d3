//! The store's metadata, on rank 0's background thread: its groups and arrays, its steps and its commits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Value, json};

use super::commit::{self, Content, Files, Stage};
use super::metadata::{self, Node, SERIES_CHUNK, attribute_json, fill_attribute};
use super::opening::{MARKER, marker};
use super::output::Output;
use super::{METADATA, inside, json, key};
use crate::attribute::{Attribute, FILL_VALUE};
use crate::codec::Rounding;
use crate::definition::{Definition, Kind, LEDGERS, QUANTIZATION, TIME};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Dims;
use crate::store::hdf5::Role;
use crate::store::{Axes, Checkpoint, Steps};

pub(super) const CONSOLIDATED: &str = "consolidated_metadata";

pub(crate) struct Tree {
    pub(super) output: Output,
    pub(super) sync: bool,
    /// By path, as this job has left them, and as readers see them.
    pub(super) nodes: BTreeMap<String, Node>,
    pub(super) committed: BTreeMap<String, Node>,
    /// The arrays that gpuwrite has made.
    pub(super) members: BTreeMap<String, Member>,
    /// Those that have ended.
    pub steps: u64,
    /// Since the last checkpoint.
    pub(super) changed: BTreeSet<String>,
    pub(super) changes: Changes,
    pub(super) sealed: VecDeque<(Checkpoint, Changes)>,
    /// The bytes that this job's commits have added.
    pub(super) growth: i64,
    /// The bytes that they have found beyond the shapes.
    pub(super) removed: u64,
}

pub(super) struct Member {
    pub role: Role,
    /// Of an array with one number for each step.
    pub series: Option<Series>,
    /// Of particles, with those of a step that has not ended.
    pub rows: u64,
}

pub(super) struct Series {
    pub fill: Vec<u8>,
    pub values: Vec<u8>,
}

impl Series {
    /// For those of 8 bytes.
    pub fn get(&self, step: u64) -> [u8; 8] {
        self.values.as_chunks().0.get(step as usize).copied().unwrap_or_default()
    }

    fn set_length(&mut self, length: u64) {
        let bytes = length as usize * self.fill.len();
        self.values.truncate(bytes);
        self.values.extend(self.fill.iter().cycle().take(bytes - self.values.len()));
    }

    fn set(&mut self, step: u64, value: &[u8]) {
        self.set_length(step);
        self.values.extend(value);
    }

    /// The key and the bytes of the chunk that has `step`.
    fn chunk(&self, step: u64) -> (String, Vec<u8>) {
        let (number, bytes) = (step / SERIES_CHUNK, SERIES_CHUNK as usize * self.fill.len());
        let values = self.values[number as usize * bytes..].iter().chain(self.fill.iter().cycle());
        (key([number]), values.take(bytes).copied().collect())
    }
}

#[derive(Default)]
pub(super) struct Changes {
    nodes: BTreeMap<String, Node>,
    files: BTreeMap<String, Content>,
    /// Whether committed steps go, and whether any chunks may be left beyond the shapes.
    pub drops_steps: bool,
    is_untidy: bool,
}

impl Tree {
    /// The metadata at `path`, to change. It is made as a group if it is missing, as are its parents.
    pub fn node(&mut self, path: &str) -> &mut Node {
        if !self.nodes.contains_key(path) && !path.is_empty() {
            self.node(path.rsplit_once('/').map_or("", |(parent, _)| parent));
        }
        self.changed.insert(path.to_owned());
        self.nodes.entry(path.to_owned()).or_insert_with(metadata::group)
    }

    /// Adds a small file, by its path in the store.
    pub fn put(&mut self, path: &str, bytes: Vec<u8>) {
        self.changes.files.insert(path.to_owned(), Content::Bytes(bytes));
    }

    pub(super) fn put_shard(&mut self, path: String, serial: u64) {
        self.changes.files.insert(path, Content::Shard(serial));
    }

    pub fn set_attribute(&mut self, object: &str, name: &str, value: &Attribute) {
        metadata::attributes(self.node(object)).insert(name.to_owned(), attribute_json(value));
    }

    pub fn set_axes(&mut self, all: Vec<Axes>) {
        for (name, axes) in all.iter().filter(|(_, axes)| !axes.is_empty()) {
            self.node(name).insert("dimension_names".into(), axes.iter().map(|axis| axis.name()).collect());
        }
    }

    fn add(&mut self, name: &str, node: Node, role: Role, series_fill: Option<&[u8]>) {
        *self.node(name) = node;
        self.put(&inside(name, MARKER), marker(role));
        let series = series_fill.map(|fill| Series { fill: fill.to_vec(), values: Vec::new() });
        self.members.insert(name.to_owned(), Member { role, series, rows: 0 });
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

    /// The array alone. `shard` is counted in chunks.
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
        for suffix in LEDGERS.iter().filter(|_| definition.kind == Kind::Particles) {
            self.add_series(&format!("{name}{suffix}"), DType::Int64, Role::Ledger)?;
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

    /// Of a fixed scalar, or of this step.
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

    /// Shapes change only here, so readers never see part of a step.
    pub fn end_step(&mut self, time: f64) {
        self.write_scalar(TIME, time.to_le_bytes().into());
        for name in self.with_roles(&[Role::Particles]) {
            let (before, rows) = (self.length(&name), self.members[&name].rows);
            for (suffix, value) in LEDGERS.iter().zip([before, rows - before]) {
                self.write_scalar(&format!("{name}{suffix}"), value.to_le_bytes().into());
            }
            self.set_length(&name, rows);
        }
        self.steps += 1;
        for name in self.with_roles(&[Role::Steps, Role::Ledger, Role::Time]) {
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

    /// Drops all but the first `keep` steps, and any that has not ended.
    pub fn keep_steps(&mut self, keep: u64) {
        self.changes.drops_steps |= keep < self.steps;
        (self.changes.is_untidy, self.steps) = (true, keep);
        for name in self.with_roles(&[Role::Particles]) {
            let last = |suffix: &str| {
                let ledger = self.series(&format!("{name}{suffix}"))?;
                Some(u64::from_le_bytes(ledger.get(keep.checked_sub(1)?)))
            };
            let rows =
                LEDGERS.into_iter().filter_map(last).fold(0, u64::saturating_add).min(self.length(&name));
            self.grow(&name, rows);
            self.set_length(&name, rows);
        }
        self.with_roles(&[Role::Steps, Role::Ledger, Role::Time])
            .iter()
            .for_each(|name| self.set_length(name, keep));
    }

    pub fn seal(&mut self, number: u64) {
        let mut changes = std::mem::take(&mut self.changes);
        let changed = std::mem::take(&mut self.changed).into_iter();
        changes.nodes =
            changed.filter_map(|path| Some((path.clone(), self.nodes.get(&path)?.clone()))).collect();
        self.sealed.push_back((Checkpoint { number, steps: self.steps }, changes));
    }

    /// The root's metadata, with a copy of all the rest, as zarr-python has that.
    pub(super) fn consolidated(&self) -> Node {
        let inline = |nodes: Node| json!({ "kind": "inline", "must_understand": false, "metadata": nodes });
        let copy = |(path, node): (&String, &Node)| {
            let mut node = node.clone();
            if metadata::is_group(&node) {
                node.insert(CONSOLIDATED.into(), inline(Node::new()));
            }
            (path.clone(), Value::from(node))
        };
        let mut root = self.committed.get("").cloned().unwrap_or_else(metadata::group);
        root.insert(
            CONSOLIDATED.into(),
            inline(self.committed.iter().filter(|node| !node.0.is_empty()).map(copy).collect()),
        );
        root
    }

    /// Commits the checkpoints up to `number`. Returns the last of them that is new, and how much the
    /// store has grown.
    pub fn commit(&mut self, number: u64) -> Result<Option<(Checkpoint, u64)>> {
        let (mut last, mut all) = (None, Changes::default());
        let due = self.sealed.partition_point(|(checkpoint, _)| checkpoint.number <= number);
        for (checkpoint, changes) in self.sealed.drain(..due) {
            for (path, content) in changes.files {
                if let Some(Content::Shard(overtaken)) = all.files.insert(path, content) {
                    let _ = std::fs::remove_file(self.output.staging.join(overtaken.to_string()));
                }
            }
            all.nodes.extend(changes.nodes);
            all.drops_steps |= changes.drops_steps;
            all.is_untidy |= changes.is_untidy;
            last = Some(checkpoint);
        }
        let Some(last) = last else { return Ok(None) };
        let text = |node: &Node| json::text(node).map(Content::Bytes);
        let mut files = Files::from([(Stage::Chunks, all.files.into_iter().collect())]);
        let changes_root = !all.nodes.is_empty();
        for (path, node) in all.nodes {
            let stage = match self.members.get(&path).map(|member| member.role) {
                Some(Role::Ledger) => Stage::Ledgers,
                Some(Role::Time) => Stage::Time,
                _ => Stage::Shapes,
            };
            if !path.is_empty() {
                files.entry(stage).or_default().push((inside(&path, METADATA), text(&node)?));
            }
            self.committed.insert(path, node);
        }
        if changes_root {
            files.insert(Stage::Root, vec![(METADATA.into(), text(&self.consolidated())?)]);
        }
        if files.values().any(|files| !files.is_empty()) {
            self.growth += commit::commit(&self.output, last.number, files, all.drops_steps, self.sync)?;
        }
        if all.is_untidy {
            self.removed += self.tidy()?;
        }
        self.output.publish(self.sync).map(|()| Some((last, self.growth.max(0) as u64)))
    }
}
