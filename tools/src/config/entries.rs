//! The `[[dataset]]` entries of a program's config, and the choice of the one that applies to a dataset.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::patterns::{DatasetName, FilePattern, plain_path};
use super::settings::{DatasetSettings, flag};
use super::table::Table;
use gpuwrite_core::error::Result;
use gpuwrite_core::format::copying::composed;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub name: DatasetName,
    file: Option<FilePattern>,
    /// The entry's `name` and `file`, as messages quote them.
    pub title: String,
    pub settings: DatasetSettings,
    /// Whether the entry takes nothing from `[compression]`.
    pub is_exempt: bool,
    pub is_collective: bool,
    /// Whether the entry has `chunks` or `compression`.
    pub has_settings: bool,
}

impl Entry {
    fn parse(table: &Table<'_>) -> Result<Self> {
        let file = table.optional("file", FilePattern::parse)?;
        let name = match (table.get("name"), &file) {
            (None, Some(_)) => "*".to_owned(),
            _ => super::dataset_name(table)?,
        };
        let mut title = format!("\"{}\"", name.trim_start_matches('/'));
        if let Some(file) = table.optional("file", |value| value.text())? {
            title += &format!(" in a file \"{file}\"");
        }
        Ok(Self {
            name: DatasetName::new(&name),
            file,
            title,
            settings: DatasetSettings::parse(table)?,
            is_exempt: table.optional("exempt", flag)?.unwrap_or(false),
            is_collective: table.optional("collective", flag)?.unwrap_or(false),
            has_settings: table.get("chunks").or(table.get("compression")).is_some(),
        })
    }

    /// Returns the chunks for a dataset of so many `axes`. A pattern's chunks are only for the datasets that
    /// they suit.
    pub fn chunks(&self, found: Match, axes: usize) -> Option<Vec<u64>> {
        self.settings.chunks.clone().filter(|chunks| found.is_exact || chunks.len() == axes)
    }

    /// Returns whether the entry is there to keep its datasets from being rounded.
    fn forbids_rounding(&self) -> bool {
        self.settings.compression.rounding.map_or(self.is_exempt, |rounding| rounding.is_none())
    }
}

/// The entry that applies to a dataset.
#[derive(Clone, Copy)]
pub(super) struct Match {
    /// The entry's position in the config.
    pub index: usize,
    /// Whether the entry spells out the dataset's path.
    pub is_exact: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entries {
    pub all: Vec<Entry>,
    /// The positions of the entries that spell out each path. A config may have tens of thousands of them.
    by_path: HashMap<String, Vec<usize>>,
    /// The positions of the entries whose names are patterns.
    patterns: Vec<usize>,
}

impl Entries {
    pub fn parse(tables: &[Table<'_>]) -> Result<Self> {
        let mut entries = Self::default();
        let mut seen = HashSet::new();
        for (index, table) in tables.iter().enumerate() {
            let entry = Entry::parse(table)?;
            // A leading slash ties a pattern to the root group, and makes no difference to a plain name.
            let has_slash =
                table.optional("name", |value| value.text())?.is_some_and(|name| name.contains('/'));
            if !seen.insert((entry.title.clone(), has_slash && entry.name.is_pattern())) {
                return Err(table
                    .place
                    .error(format!("{} has settings already; give them once", entry.title)));
            }
            for path in entry.name.spellings() {
                entries.by_path.entry(path).or_default().push(index);
            }
            if entry.name.is_pattern() {
                entries.patterns.push(index);
            }
            entries.all.push(entry);
        }
        Ok(entries)
    }

    /// Returns the entry for the dataset at `path`, by the order that docs/config.md gives. The entries for
    /// which `is_plain` holds are not taken as patterns.
    pub fn find(&self, file: Option<&Path>, path: &str, is_plain: impl Fn(usize) -> bool) -> Option<Match> {
        let path = composed(path.trim_start_matches('/'));
        let file = file.map(plain_path);
        let exact =
            self.by_path.get(&path).into_iter().flatten().map(|&index| Match { index, is_exact: true });
        let patterns =
            self.patterns.iter().filter(|&&index| !is_plain(index) && self.all[index].name.matches(&path));
        let mut found = Vec::from_iter(exact.chain(patterns.map(|&index| Match { index, is_exact: false })));
        found.retain(|found| match &self.all[found.index].file {
            Some(pattern) => file.as_ref().is_some_and(|file| pattern.matches(file)),
            None => true,
        });
        let has_file = |found: &Match| self.all[found.index].file.is_some();
        found.sort_by_key(|found| (!found.is_exact, !has_file(found), found.index));
        // An entry that keeps a checkpoint exact must hold against a bound that is meant for other files.
        let of_file = found.iter().copied().find(has_file);
        of_file.filter(|found| self.all[found.index].forbids_rounding()).or(found.first().copied())
    }
}
