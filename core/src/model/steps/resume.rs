//! Decides which steps a job keeps when it restarts from an older state.

use serde::Serialize;

use crate::error::{Error, Result};

/// Two times are the same if their difference is within two tolerances. One is a fraction of their size,
/// which allows for a time that went through float32. The other is a fraction of the interval between steps.
const SHARE_OF_SIZE: f64 = 1e-6;
const SHARE_OF_INTERVAL: f64 = 1e-3;
/// The relative tolerance in a file with one step. There is no interval then, so only the rounding error of
/// float64 is allowed for.
const SHARE_OF_ONLY_TIME: f64 = 8.0 * f64::EPSILON;

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Resume {
    AtStep(u64),
    AfterTime(f64),
}

impl Resume {
    /// Returns how many of a file's `steps` are kept.
    pub fn kept(self, steps: u64, times: impl FnOnce() -> Result<Vec<f64>>) -> Result<u64> {
        match self {
            Self::AtStep(step) if step <= steps => Ok(step),
            Self::AtStep(step) => Err(Error::invalid(format!(
                "cannot resume at step {step}, since the file has only {steps} steps; give {steps} or less"
            ))),
            Self::AfterTime(time) if time.is_nan() => Err(Error::invalid("the time to resume after is NaN")),
            Self::AfterTime(time) => Ok(steps_until(&times()?, time) as u64),
        }
    }
}

/// Returns the number of steps before the first one that is later than `time` by more than a rounding error.
fn steps_until(times: &[f64], time: f64) -> usize {
    let exact = times.iter().take_while(|&&found| found <= time).count();
    let Some(&next) = times.get(exact) else { return exact };
    let neighbour = exact.checked_sub(1).map_or(times.get(1), |before| times.get(before));
    let tolerance = match neighbour.map(|neighbour| (next - neighbour).abs()) {
        Some(interval) => (SHARE_OF_SIZE * next.abs().max(interval)).min(SHARE_OF_INTERVAL * interval),
        None => SHARE_OF_ONLY_TIME * next.abs(),
    };
    exact + usize::from(next - time <= tolerance)
}

#[cfg(test)]
mod tests {
    use super::steps_until;

    #[test]
    fn a_time_that_differs_by_rounding_keeps_its_step() {
        let summed =
            Vec::from_iter((0..100_000).scan(0.0, |time, _| Some(std::mem::replace(time, *time + 0.1))));
        for step in [0, 1, 3, 7, 999, 99_999] {
            assert_eq!(steps_until(&summed, step as f64 / 10.0), step + 1);
        }
        assert_eq!(steps_until(&[0.0, 0.7, 1.4], f64::from(0.7f32)), 2);
        assert_eq!(steps_until(&[3.0 * 0.1], 0.3), 1);
        assert_eq!(steps_until(&[-0.3 + 3.0 * 0.1, 0.1], 0.0), 1);
    }

    #[test]
    fn a_step_that_is_really_later_is_dropped() {
        let milliseconds = Vec::from_iter((0..9).map(|step| 1.7e9 + f64::from(step) / 1000.0));
        assert_eq!(steps_until(&milliseconds, milliseconds[4]), 5);
        assert_eq!(steps_until(&milliseconds, milliseconds[4] + 0.0009), 5);
        assert_eq!(steps_until(&[0.0, 1.0, 2.0], 0.9999), 1);
        assert_eq!(steps_until(&[1.7e9], 1.7e9 - 1.0), 0);
        assert_eq!(steps_until(&[0.0, 1e-20, 2e-20], 1e-20), 2);
    }
}
