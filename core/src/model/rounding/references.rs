//! Finds the dataset that a name in an attribute or a dimension means, by the rules of CF's section 2.7.

use std::collections::{HashMap, HashSet};

/// Returns the groups that `name` is in, the nearest first, each with a trailing slash. The root's path is
/// empty.
pub(crate) fn groups_above(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('/').map(|(end, _)| &name[..=end]).chain([""])
}

/// Returns the group that the names in an object's attributes are relative to, with a trailing slash.
pub fn group_of(object: &str, is_group: bool) -> String {
    match is_group && !object.is_empty() {
        true => format!("{object}/"),
        false => groups_above(object).next().unwrap_or_default().to_owned(),
    }
}

/// Returns the path that a dimension or an attribute of `dataset` means by `name`, among the paths that
/// exist. Paths have no leading slash. The rules are those of section 2.7 of the CF conventions.
pub fn resolve_name(dataset: &str, name: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
    References::resolve(&group_of(dataset, false), name, exists)
}

/// Returns the paths that `name` may mean in `group`, the nearest first.
pub fn candidates(group: &str, name: &str) -> Vec<String> {
    if !name.contains('/') {
        return groups_above(group).map(|above| format!("{above}{name}")).collect();
    }
    let mut parts =
        Vec::from_iter(group.split('/').filter(|part| !part.is_empty() && !name.starts_with('/')));
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    vec![parts.join("/")]
}

/// The names that a file's objects list as their coordinates. The datasets that they mean may come later, so
/// each name is kept, together with its group, under every path that it may mean.
#[derive(Default)]
pub struct References(HashMap<String, HashSet<(String, String)>>);

impl References {
    pub fn add(&mut self, group: &str, name: &str) {
        for path in candidates(group, name) {
            self.0.entry(path).or_default().insert((group.to_owned(), name.to_owned()));
        }
    }

    /// Returns whether `name` has been added for `group`.
    pub fn has(&self, group: &str, name: &str) -> bool {
        let reference = (group.to_owned(), name.to_owned());
        candidates(group, name)
            .iter()
            .any(|path| self.0.get(path).is_some_and(|all| all.contains(&reference)))
    }

    /// Returns the dataset that `name` means in `group`, among those that exist.
    pub fn resolve(group: &str, name: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
        candidates(group, name).into_iter().find(|path| exists(path))
    }

    /// Returns whether any of the names that were added means `dataset`, which need not exist yet.
    pub fn lead_to(&self, dataset: &str, exists: impl Fn(&str) -> bool) -> bool {
        let exists = |path: &str| path == dataset || exists(path);
        let mut alike = self.0.get(dataset).into_iter().flatten();
        alike.any(|(group, name)| Self::resolve(group, name, exists).is_some_and(|path| path == dataset))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_lookup_does_not_visit_the_names_of_other_groups() {
        let mut references = References::default();
        for group in 0..100 {
            references.add(&format!("g{group}/"), "x");
        }
        let visits = Cell::new(0);
        let exists = |path: &str| {
            visits.set(visits.get() + 1);
            path.starts_with('g')
        };
        assert!(references.lead_to("g7/x", exists));
        assert!(!references.lead_to("other/x", exists));
        assert_eq!(visits.get(), 0);
        // Every group's own dataset hides that of the root.
        assert!(!references.lead_to("x", exists));
        assert!(references.lead_to("x", |path| path != "g7/x"));
    }
}
