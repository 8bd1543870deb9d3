//! The names and patterns by which a `[[dataset]]` of a program's config selects datasets and files.

use std::path::{Component, Path};

use glob::{MatchOptions, Pattern, PatternError};

use super::table::ConfigValue;
use gpuwrite_core::error::Result;
use gpuwrite_core::format::copying::composed;

const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// The way to write a star that is no wildcard.
const PLAIN_STAR: &str = "[*]";

/// The `name` of a `[[dataset]]`. Only a star makes it a pattern, since names such as `u[0]` are common.
#[derive(Clone, Debug)]
pub(super) struct DatasetName {
    /// The name as the config spells it, without a leading slash.
    text: String,
    pattern: Option<Pattern>,
    /// The reason why a name that has a star is no pattern.
    pub fault: Option<&'static str>,
}

impl DatasetName {
    pub fn new(name: &str) -> Self {
        let text = name.trim_start_matches('/').to_owned();
        let anywhere = if name.contains('/') { "" } else { "**/" };
        let has_wildcard = text.replace(PLAIN_STAR, "").contains('*');
        match has_wildcard.then(|| Pattern::new(&format!("{anywhere}{text}"))).transpose() {
            Ok(pattern) => Self { text, pattern, fault: None },
            Err(PatternError { msg, .. }) => Self { text, pattern: None, fault: Some(msg) },
        }
    }

    /// Returns the paths that this name spells out. Paths have no leading slash.
    pub fn spellings(&self) -> Vec<String> {
        let mut paths = vec![self.text.clone()];
        if self.pattern.is_none() && self.text.contains(PLAIN_STAR) {
            paths.push(self.text.replace(PLAIN_STAR, "*"));
        }
        paths
    }

    pub fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches_with(path, OPTIONS))
    }
}

/// The `file` of a `[[dataset]]`, which matches the end of a path unless it starts at the root.
#[derive(Clone, Debug)]
pub(super) struct FilePattern([Pattern; 2]);

/// Returns `path` without repeated slashes and `.` components, and with its accents joined.
pub(super) fn plain_path(path: &Path) -> String {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    composed(&std::path::PathBuf::from_iter(parts).to_string_lossy())
}

impl FilePattern {
    pub fn parse(value: &ConfigValue<'_>) -> Result<Self> {
        let given = value.text()?;
        if given.contains(|letter: char| letter.is_control() || letter == '\\') {
            return Err(value.must_be("free of backslashes and control characters; separate folders with /"));
        }
        let text = match given.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => plain_path(&home.join(rest)),
            None => plain_path(given.as_ref()),
        };
        if text.is_empty() {
            return Err(value.must_be("a file's name or a pattern, such as \"plot_*.h5\""));
        }
        let start = if text.starts_with('/') { "" } else { "**/" };
        let compile = |text: &str| {
            Pattern::new(&format!("{start}{text}"))
                .map_err(|error| value.place.error(format!("`file` is no valid pattern: {}", error.msg)))
        };
        // A file whose name has brackets is matched by that name too.
        Ok(Self([compile(&text)?, compile(&Pattern::escape(&text))?]))
    }

    /// Returns whether the pattern matches a [`plain_path`].
    pub fn matches(&self, path: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches_with(path, OPTIONS))
    }
}
