//! The one rule for what rounding spares. This module is pure: it knows no files, ranks or GPUs.
//!
//! Any rounding spares single values: a dataset's missing values and flag values, and any value that
//! rounding would turn into one of those or take across a valid limit ([`Labels::guard`]). A *file-wide*
//! setting also spares whole datasets, for the reasons in [`Spared`]. docs/config.md states the rule for
//! users.
//!
//! `labels` reads the attributes, `references` resolves the names in them, `names` and `trend` recognise
//! axes that have no labels, `record` has the attributes that record a rounding, and `again` has the rules
//! for values that have been rounded before. `hosted` applies all this to a dataset that a program makes with its
//! own HDF5.

mod again;
mod hosted;
mod labels;
mod names;
mod record;
mod references;
mod trend;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::hosted::{Exact, Hosted};
pub use self::labels::Labels;
pub(crate) use self::labels::NAMING;
pub use self::labels::{LIMIT_ATTRIBUTES, SPARED_VALUE_ATTRIBUTES, names_in};
pub(crate) use self::record::{ABSOLUTE, STEP, correction, is_correction, is_record};
pub use self::references::References;
pub use self::references::candidates;
pub use self::references::group_of;
pub(crate) use self::references::groups_above;
pub use self::references::resolve_name;
pub use self::trend::Trend;
use crate::codec::{Guard, Rounding};
use crate::dtype::{Class, DType};
use crate::error::{Error, Result};

/// The reason why a file-wide setting leaves a dataset exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spared {
    /// The dataset describes the domain, as bounds and dates do too, according to its own attributes or
    /// those of another object.
    Coordinate,
    /// Readers scale the dataset's values, so the error bound would not hold for what they see.
    Packed,
    /// The dataset has more missing values, flag values and limits than a [`Guard`] holds.
    Categorical,
    NamedLikeAxis,
    /// Rounding one number saves nothing.
    SingleNumber,
    Monotonic,
    /// The dataset has the shape of an axis, and its values could not be looked at.
    PossibleAxis,
}

/// The words complete "it is".
impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Coordinate => "a coordinate",
            Self::Packed => "packed",
            Self::Categorical => "categorical",
            Self::NamedLikeAxis => "named like an axis",
            Self::SingleNumber => "a single number",
            Self::Monotonic => "strictly monotonic",
            Self::PossibleAxis => "possibly an axis",
        })
    }
}

impl Spared {
    /// Logs why `dataset` is not rounded. A spared field gets a warning: a user who asks for rounding
    /// expects axes to stay exact, but may miss that a field does.
    pub fn log(self, dataset: &str) {
        let is_field = matches!(self, Self::Packed | Self::Categorical);
        let level = if is_field { log::Level::Warn } else { log::Level::Info };
        log::log!(level, "dataset \"{dataset}\" is not rounded: it is {self}");
    }
}

impl Rounding {
    #[doc(hidden)]
    pub fn log(self, dataset: &str) {
        log::info!("dataset \"{dataset}\" is rounded with {self}");
    }
}

/// A dataset as the rule sees it.
pub struct Subject<'s> {
    /// The dataset's path, without a leading slash.
    pub path: &'s str,
    /// The dataset's shape, without the axis of steps.
    pub shape: &'s [u64],
    pub dtype: DType,
    pub labels: &'s Labels,
    /// Whether a dimension or an attribute anywhere in the file names the dataset as a coordinate.
    pub is_named: bool,
}

/// Returns whether the file says that the dataset at `path` is a coordinate. `is_named` is as in
/// [`Subject`].
pub fn is_coordinate(path: &str, labels: &Labels, is_named: bool) -> bool {
    // HDF-EOS keeps its coordinates in a group of this name.
    is_named || labels.is_coordinate() || path.contains("/Geolocation Fields/")
}

impl Subject<'_> {
    /// Returns the reason, if any, why a file-wide setting spares the dataset whatever its values are.
    pub fn spared(&self) -> Option<Spared> {
        if is_coordinate(self.path, self.labels, self.is_named) {
            Some(Spared::Coordinate)
        } else if self.labels.is_packed() {
            Some(Spared::Packed)
        } else if self.labels.guard(self.dtype, None).is_none() {
            Some(Spared::Categorical)
        } else if names::is_axis_name(self.path, long_axis(self.shape, self.dtype).is_some()) {
            Some(Spared::NamedLikeAxis)
        } else if self.shape.iter().all(|&length| length == 1) {
            Some(Spared::SingleNumber)
        } else {
            None
        }
    }
}

/// Returns the only axis that is longer than 1, if an array of real floats has exactly one. Only such an
/// array can be monotonic.
pub fn long_axis(shape: &[u64], dtype: DType) -> Option<usize> {
    let mut long = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    let first = long.next()?;
    (long.next().is_none() && dtype.class() == Class::Float).then_some(first)
}

/// The result for one dataset, where a job applies the rule to all its datasets before it writes any.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Verdict {
    pub spared: Option<Spared>,
    pub guard: Guard,
}

/// All that a program and a config have said about one dataset's rounding.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Request {
    /// The rounding in the config's `[[dataset]]` for this dataset. It overrides `for_whole_file` and
    /// `by_program`.
    pub by_config_entry: Option<Rounding>,
    /// The rounding for all the file's floats. It overrides `by_program`, unless the rule spares the
    /// dataset.
    pub for_whole_file: Option<Rounding>,
    /// The rounding that the program has given this dataset.
    pub by_program: Option<Rounding>,
    /// Whether the program insists on exact values.
    pub is_exact: bool,
    pub verdict: Option<Verdict>,
}

/// The roundings of a [`Request`] that count, and that change values of the dataset's type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    /// The dataset's own rounding, which applies if there is no file-wide setting or that setting spares
    /// the dataset.
    pub own: Option<Rounding>,
    pub file_wide: Option<Rounding>,
}

impl Choice {
    pub fn given(self, spared: Option<Spared>) -> Option<Rounding> {
        if spared.is_some() { self.own } else { self.file_wide.or(self.own) }
    }
}

impl Request {
    pub fn choice(&self, dtype: DType) -> Result<Choice> {
        if self.is_exact {
            return match self.by_program {
                Some(own) => Err(Error::invalid(format!(
                    "it is marked exact, or its file is, so it cannot have {own}; remove one of the two"
                ))),
                None => Ok(Choice::default()),
            };
        }
        if let Some(configured) = self.by_config_entry {
            return Ok(Choice { own: configured.for_type(dtype)?, file_wide: None });
        }
        let own = self.by_program.map_or(Ok(None), |own| own.for_type(dtype))?;
        match self.for_whole_file {
            Some(file_wide) if Rounding::applies_to(dtype) => {
                let file_wide = file_wide.for_type(dtype)?;
                // A file-wide setting that keeps all the bits of this type still overrides the program's
                // rounding.
                Ok(Choice { own: file_wide.and(own), file_wide })
            }
            _ => Ok(Choice { own, file_wide: None }),
        }
    }
}
