//! The state machine of steps and particles, for every format.
//!
//! [`Steps`] is the count that every rank keeps. On rank 0, `timeline` turns each transition into changes to
//! the file's arrays. `resume` decides which steps a restarted job keeps.

mod resume;
mod timeline;

use serde::{Deserialize, Serialize};

pub use self::resume::Resume;
pub(crate) use self::timeline::{Arrays, CommitStage, Timeline};
use crate::error::{Error, Result};

/// The steps of a file: those that have ended, and the one that may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    /// The number of steps that have ended.
    pub count: u64,
    /// The time of the last step that has ended.
    pub last_time: Option<f64>,
    /// The time of the step that has begun and not ended.
    open_time: Option<f64>,
}

impl Steps {
    pub fn is_in_step(&self) -> bool {
        self.open_time.is_some()
    }

    /// Returns the length of the axis of steps, which includes an open step.
    pub fn length(&self) -> u64 {
        self.count + u64::from(self.is_in_step())
    }

    /// Returns the state after a step has begun at `time`.
    pub fn begun(self, time: f64) -> Result<Self> {
        if self.is_in_step() {
            return Err(Error::invalid("a step has begun already; end it first"));
        }
        if !time.is_finite() {
            return Err(Error::invalid(format!("a step's time must be finite, not {time}")));
        }
        Ok(Self { open_time: Some(time), ..self })
    }

    /// Returns the state after the open step has ended.
    pub fn ended(self) -> Result<Self> {
        let time = self.open_time.ok_or_else(|| Error::invalid("no step has begun, so none can end"))?;
        Ok(Self { count: self.count + 1, last_time: Some(time), open_time: None })
    }

    /// Checks what can be known of a request to drop steps without reading their times.
    pub fn check_resume(&self, resume: Resume) -> Result<()> {
        if self.is_in_step() {
            return Err(Error::invalid("steps cannot be dropped within a step; end it first"));
        }
        resume.kept(self.count, || Ok(Vec::new())).map(drop)
    }
}
