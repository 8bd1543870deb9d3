//! The rule of rounding for a dataset that a program makes with its own HDF5. Such a program has not asked for
//! rounding, so a dataset that cannot be rounded safely is stored exactly, where gpuwrite's own files refuse it.

use std::fmt;

use super::record::{BITS, CONTAINER, RELATIVE, STEP, correction, is_correction, is_record};
use super::{Choice, Labels, Spared, Subject, long_axis};
use crate::codec::{ChunkFormat, Rounding};
use crate::model::attribute::Attribute;

/// The reason why a dataset that a bound reaches is stored exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exact {
    Spared(Spared),
    /// The attributes record another rounding, whose error would add to the new one.
    RoundedBefore,
    /// A chunk is rounded as a whole, which would change the values that are there.
    HasExactValues,
}

/// The words complete "it is".
impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spared(spared) => spared.fmt(f),
            Self::RoundedBefore => f.write_str("recorded as rounded in another way"),
            Self::HasExactValues => f.write_str("stored with exact values already"),
        }
    }
}

/// The rounding of a dataset, as it is settled at the first write after its file has been opened.
#[derive(Clone, Debug)]
pub struct Hosted {
    /// The format of the chunks, with the rounding and the guard.
    pub format: ChunkFormat,
    /// The reason why the format has no rounding.
    pub exact: Option<Exact>,
    /// The attributes that the dataset must be given.
    pub record: Vec<(&'static str, Attribute)>,
    is_file_wide: bool,
}

impl ChunkFormat {
    fn fill_value(&self) -> Option<&[u8]> {
        self.has_fill_value.then(|| &self.fill[..self.element_bytes])
    }
}

impl Hosted {
    /// Settles a dataset's rounding. `has_values` says whether an earlier job has written to the dataset.
    pub fn settle(choice: Choice, subject: &Subject<'_>, lossless: ChunkFormat, has_values: bool) -> Self {
        let labels = subject.labels;
        let is_file_wide = choice.file_wide.is_some();
        let exact = |exact| Self { format: lossless, exact, record: Vec::new(), is_file_wide };
        let Some(rounding) = choice.given(None) else { return exact(None) };
        if let Some(spared) = subject.spared().filter(|_| is_file_wide) {
            return exact(Some(Exact::Spared(spared)));
        }
        let Some(guard) = labels.guard(subject.dtype, lossless.fill_value()) else {
            return exact(Some(Exact::Spared(Spared::Categorical)));
        };
        let format = ChunkFormat { rounding: Some(rounding), guard, ..lossless };
        let mut rounded = Self { format, exact: None, record: Vec::new(), is_file_wide };

        if labels.names().any(is_record) {
            let is_copy = !has_values && matches!(rounding, Rounding::RelError(_));
            let is_same = labels.recorded() == Some(rounding) && labels.step() == format.uneven_step();
            if is_same && !is_copy {
                return rounded;
            }
            // Two relative errors add up. If the program has copied that record along with its values, a
            // correction keeps later jobs from taking the record for their own.
            let correction = correction(RELATIVE, None).filter(|(name, _)| is_same && !labels.has(name));
            return Self { record: Vec::from_iter(correction), ..exact(Some(Exact::RoundedBefore)) };
        }
        if has_values {
            return exact(Some(Exact::HasExactValues));
        }
        if is_file_wide && long_axis(subject.shape, subject.dtype).is_some() {
            return exact(Some(Exact::Spared(Spared::PossibleAxis)));
        }
        rounded.record = rounding.attributes();
        // CF's container would be a dataset that the program's readers do not expect. netCDF itself rounds
        // what it adds to a variable that has its attribute, and spares nothing but the fill value.
        rounded.record.retain(|(name, _)| *name != CONTAINER && (*name != BITS[1] || guard.is_empty()));
        rounded.record.extend(format.record_of_step());
        rounded
    }

    /// Returns whether the values that have been written are rounded in a way that the dataset's present
    /// `labels` allow, and that these still record. `is_named` is as in [`Subject`].
    pub fn honours(&self, labels: &Labels, is_named: bool) -> bool {
        let Some(rounding) = self.format.rounding else { return true };
        let dtype = self.format.dtype;
        let guard = labels.guard(dtype, self.format.fill_value());
        let is_ruled_out = self.is_file_wide && (is_named || labels.is_coordinate() || labels.is_packed());
        let is_own =
            |name: &str| !rounding.superseded().contains(&name) || name == STEP || is_correction(name);
        guard.is_some_and(|guard| self.format.guard.covers(&guard, dtype, rounding))
            && !is_ruled_out
            && labels.recorded() == Some(rounding)
            && labels.names().all(is_own)
    }
}
