//! What is left out of a conversion, because the user says so or the output cannot hold it.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;

use crate::error::{Error, Result};
use crate::tools::config::{Conversion, composed};

/// The most refusals that one message lists.
const SHOWN: usize = 20;

pub(crate) struct Omissions {
    excluded: HashSet<String>,
    skips_unsupported: bool,
    /// Every name that has been passed to `excludes`.
    known: BTreeSet<String>,
    /// The names that are left out, as the input spells them.
    omitted: BTreeSet<String>,
    /// One line for each refusal, with the name and the reason.
    refused: Vec<String>,
}

/// Returns the path of an attribute as `exclude` spells it.
pub(crate) fn attribute_path(object: &str, attribute: &str) -> String {
    format!("{object}@{attribute}")
}

/// Returns an error for a `name` that the input lacks, which suggests the most similar of the `known` names.
pub(super) fn unknown<'k>(what: &str, name: &str, known: impl Iterator<Item = &'k str>) -> Error {
    let (wanted, mut known) = (name.to_lowercase(), Vec::from_iter(known));
    known.sort_by_cached_key(|known| {
        let known = known.to_lowercase();
        let last = known.rsplit('/').next().unwrap_or_default();
        let [whole, last] = [&known[..], last].map(|part| strsim::damerau_levenshtein(&wanted, part));
        (whole.min(last), whole)
    });
    let nearest: Vec<String> = known.iter().take(3).map(|name| format!("\"{name}\"")).collect();
    let advice =
        if nearest.is_empty() { String::new() } else { format!("; did you mean {}?", nearest.join(" or ")) };
    Error::invalid(format!("the input has no {what} \"{name}\"{advice}"))
}

impl Omissions {
    pub fn new(conversion: &Conversion) -> Self {
        Self {
            excluded: conversion.exclude.iter().map(|name| composed(name.trim_matches('/'))).collect(),
            skips_unsupported: conversion.skips_unsupported,
            known: BTreeSet::new(),
            omitted: BTreeSet::new(),
            refused: Vec::new(),
        }
    }

    /// Returns whether the user excludes `name`. Every name of the input is passed here once.
    pub fn excludes(&mut self, name: &str) -> bool {
        let spelling = composed(name);
        let is_excluded = self.excluded.contains(&spelling);
        self.omitted.extend(is_excluded.then(|| name.to_owned()));
        self.known.insert(spelling);
        is_excluded
    }

    /// Records that the output cannot hold `name`. `what` describes the thing that is refused.
    pub fn refuse(&mut self, name: &str, what: impl Display) {
        if !self.omits(name) {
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

    /// Fails if anything is refused that may not be skipped. Otherwise returns all names that are left out.
    pub fn conclude(&self) -> Result<Vec<String>> {
        let is_known = |name: &str| {
            let mut parents = name.match_indices(['/', '@']).map(|(end, _)| &name[..end]);
            self.known.contains(name) || parents.any(|parent| self.excluded.contains(parent))
        };
        if let Some(name) = self.excluded.iter().filter(|name| !is_known(name)).min() {
            return Err(unknown("object or attribute", name, self.known.iter().map(String::as_str)));
        }
        if self.skips_unsupported || self.refused.is_empty() {
            self.refused.iter().for_each(|refusal| log::warn!("left out {refusal}"));
            // An object that is left out takes its attributes with it, so they are not listed.
            let is_implied = |name: &str| name.match_indices('@').any(|(end, _)| self.omits(&name[..end]));
            return Ok(self.omitted.iter().filter(|name| !is_implied(name)).cloned().collect());
        }
        let more = self.refused.len().saturating_sub(SHOWN);
        let more = if more > 0 { format!("\n    and {more} more") } else { String::new() };
        Err(Error::invalid(format!(
            "these cannot be carried over, so nothing is written:\n    {}{more}\n\
             to leave them out, name them with --exclude or in `input.exclude`, \
             or give --skip-unsupported or `input.skip_unsupported = true`",
            self.refused[..self.refused.len().min(SHOWN)].join("\n    ")
        )))
    }
}
