//! What is left out of a conversion, because the user says so or the output cannot hold it.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;

use unicode_normalization::UnicodeNormalization;

#[derive(Default)]
pub struct Omissions {
    excluded: HashSet<String>,
    /// Every name that has been passed to `excludes`.
    pub known: BTreeSet<String>,
    /// The names that are left out, as the input spells them.
    omitted: BTreeSet<String>,
    /// One line for each refusal, with the name and the reason.
    pub refused: Vec<String>,
}

/// Returns the path of an attribute as `exclude` spells it.
pub fn attribute_path(object: &str, attribute: &str) -> String {
    format!("{object}@{attribute}")
}

/// Returns `name` with each accent joined to its letter (Unicode NFC), as netCDF stores names. macOS may
/// split accents off.
pub fn composed(name: &str) -> String {
    name.nfc().collect()
}

impl Omissions {
    /// Starts with the names that the user has `excluded`.
    pub fn new(excluded: &[String]) -> Self {
        let excluded = excluded.iter().map(|name| composed(name.trim_matches('/'))).collect();
        Self { excluded, ..Self::default() }
    }

    /// Returns whether the user excludes `name`. Every name of the input must be passed here.
    pub fn excludes(&mut self, name: &str) -> bool {
        let spelling = composed(name);
        let is_excluded = self.excluded.contains(&spelling);
        if is_excluded {
            self.omitted.insert(name.to_owned());
        }
        self.known.insert(spelling);
        is_excluded
    }

    /// Records that the output cannot hold `name`, unless that is left out anyway. `what` describes the thing
    /// that is refused.
    pub fn refuse(&mut self, name: &str, what: impl Display) {
        if !self.excludes(name) && !self.omits(name) {
            self.omitted.insert(name.to_owned());
            self.refused.push(format!("\"{name}\": {what}"));
        }
    }

    /// Leaves `name` out with a warning. This is for things that hold no values, and so are not worth a
    /// refusal.
    pub fn leave_out(&mut self, name: &str, what: &str) {
        log::warn!("left out \"{name}\": {what}");
        self.omitted.insert(name.to_owned());
    }

    /// Returns whether `name`, or a group that contains it, is excluded, refused or otherwise left out.
    pub fn omits(&self, name: &str) -> bool {
        let mut ends = name.match_indices('/').map(|found| found.0).chain([name.len()]);
        ends.any(|end| self.omitted.contains(&name[..end]))
    }

    /// Returns whether an attribute is left out. Slashes in an attribute's name do not separate groups.
    pub fn omits_attribute(&self, object: &str, attribute: &str) -> bool {
        self.omitted.contains(&attribute_path(object, attribute))
    }

    /// Returns an excluded name that the input does not have, if there is one.
    pub fn unknown_exclusion(&self) -> Option<&String> {
        let is_known = |name: &str| {
            let mut parents = name.match_indices(['/', '@']).map(|(end, _)| &name[..end]);
            self.known.contains(name) || parents.any(|parent| self.excluded.contains(parent))
        };
        self.excluded.iter().filter(|name| !is_known(name)).min()
    }

    /// Returns the names that are left out. An object takes its attributes with it, so those are not listed.
    pub fn left_out(&self) -> Vec<String> {
        let is_implied = |name: &str| name.match_indices('@').any(|(end, _)| self.omits(&name[..end]));
        self.omitted.iter().filter(|name| !is_implied(name)).cloned().collect()
    }
}
