//! The purpose that a dataset has for gpuwrite. In HDF5 the dataset's comment records the role, because
//! netCDF and xarray would take an attribute for the user's own.

use serde::{Deserialize, Serialize};

use super::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Fixed,
    Steps,
    Particles,
    /// The offset or the count of each step's particles.
    #[serde(rename = "ledger")]
    OffsetOrCount,
    Time,
    /// A dataset with no data, only attributes that name the method of rounding.
    Quantization,
}

const COMMENTS: [(Role, &str); 5] = [
    (Role::Steps, "gpuwrite steps"),
    (Role::Particles, "gpuwrite particles"),
    (Role::OffsetOrCount, "gpuwrite ledger"),
    (Role::Time, "gpuwrite time"),
    (Role::Quantization, "gpuwrite quantization"),
];

impl Role {
    pub fn from_comment(comment: &str) -> Self {
        COMMENTS.iter().find(|row| row.1 == comment).map_or(Self::Fixed, |row| row.0)
    }

    pub fn comment(self) -> Option<&'static str> {
        COMMENTS.iter().find(|row| row.0 == self).map(|row| row.1)
    }

    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Fixed => Self::Fixed,
            Kind::Steps => Self::Steps,
            Kind::Particles => Self::Particles,
        }
    }

    /// Returns whether a dataset with this role grows with the steps.
    pub fn grows(self) -> bool {
        !matches!(self, Self::Fixed | Self::Quantization)
    }

    /// Returns the kind of a user's dataset, or None for a dataset that gpuwrite writes for its own
    /// records.
    pub fn kind(self) -> Option<Kind> {
        [Kind::Fixed, Kind::Steps, Kind::Particles].into_iter().find(|&kind| Self::of(kind) == self)
    }
}
