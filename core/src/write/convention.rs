//! The hooks through which a convention, such as CF or VTKHDF, takes part in writing a file.

use super::catalog::Catalog;
use super::namespace::Limits;
use crate::codec::{ChunkFormat, Guard, Rounding};
use crate::error::Result;
use crate::model::attribute::Attribute;
use crate::model::definition::{DatasetSpec, Definition};
use crate::model::rounding::Spared;
use serde::{Deserialize, Serialize};

/// What other programs expect of a file, beyond its format.
///
/// A convention is a client of the file on rank 0. It hears of the program's calls, may refuse them, and makes
/// changes of its own through the [`Catalog`]. There it can also register a hook for each commit.
pub trait Convention: Send {
    /// Returns the check on all that is added to the file.
    fn limits(&self) -> Option<Limits> {
        None
    }

    /// Runs when the file has been created, continued or recovered.
    fn file_opened(&mut self, _file: &mut Catalog) -> Result<()> {
        Ok(())
    }

    /// Runs before a dataset is defined, and may change its rounding. The definition may still be refused.
    fn plan_dataset(&mut self, _file: &Catalog, _spec: &DatasetSpec, _wanted: &mut Definition) -> Result<()> {
        Ok(())
    }

    /// Runs when the dataset that was planned last has been defined. Returns `Some` if the convention has to
    /// hear of the dataset's [first write](Self::first_write).
    fn dataset_defined(&mut self, _file: &mut Catalog, _dataset: &DefinedDataset<'_>) -> Option<Unsettled> {
        None
    }

    /// Runs before the first values of some datasets are encoded, and may change their rounding in the
    /// catalog. `first` has each dataset's index, with any reason to spare it that those values have shown.
    fn first_write(&mut self, _file: &mut Catalog, _first: &[(usize, Option<Spared>)]) -> Result<()> {
        Ok(())
    }

    /// Runs before an attribute is set, and changes nothing. Returns whether the attribute is to be stored.
    fn check_attribute(
        &mut self,
        _file: &Catalog,
        _object: &str,
        _name: &str,
        _: &Attribute,
    ) -> Result<bool> {
        Ok(true)
    }

    /// Runs when the attribute that was checked last has been set.
    fn attribute_set(
        &mut self,
        _file: &mut Catalog,
        _object: &str,
        _name: &str,
        _: &Attribute,
    ) -> Result<()> {
        Ok(())
    }
}

/// A dataset that this job has just defined.
pub struct DefinedDataset<'d> {
    pub definition: &'d Definition,
    /// Whether an earlier job has created the dataset.
    pub is_inherited: bool,
    /// Whether the dataset is the first that needs CF's quantization dataset, whose name is now reserved.
    pub needs_quantization: bool,
}

/// What all ranks know of a dataset whose rounding has to be settled before it is written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Unsettled {
    /// The axis along which the ranks must find the trend of the first values, or None if the trend does not
    /// matter.
    pub trend_axis: Option<usize>,
}

/// How a dataset's chunks are rounded from now on.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Settled {
    rounding: Option<Rounding>,
    guard: Guard,
}

impl Settled {
    pub fn of(format: &ChunkFormat) -> Self {
        Self { rounding: format.rounding, guard: format.guard }
    }

    pub fn apply(self, format: &mut ChunkFormat) {
        format.rounding = self.rounding;
        format.guard = self.guard;
    }
}
