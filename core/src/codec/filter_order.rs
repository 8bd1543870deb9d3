//! Filter pipelines that other programs choose, in which the shuffle and Fletcher-32 stand anywhere around
//! the codec.

use serde::{Deserialize, Serialize};

use super::Checksum;
use super::stage::shuffle;

/// A filter that does not compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Step {
    Shuffle,
    Fletcher32,
}

/// Up to two different steps, in the order in which they are applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Steps(pub [Option<Step>; 2]);

/// The filters on either side of the codec, which replace those that the codec has by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FilterOrder {
    pub(super) before: Steps,
    pub(super) after: Steps,
}

impl Steps {
    pub const NONE: Self = Self([None; 2]);
    pub const SHUFFLE: Self = Self([Some(Step::Shuffle), None]);

    pub fn iter(self) -> impl Iterator<Item = Step> {
        self.0.into_iter().flatten()
    }

    pub fn has(self, step: Step) -> bool {
        self.0.contains(&Some(step))
    }

    /// Returns the number of bytes that the steps add.
    pub fn growth(self) -> usize {
        if self.has(Step::Fletcher32) { Checksum::BYTES } else { 0 }
    }

    /// Applies the steps to the first `size` bytes of `buffer`, which has space for their growth, and returns
    /// the new size. `spare` is a buffer to work in.
    pub fn apply(
        self,
        element_bytes: usize,
        buffer: &mut [u8],
        mut size: usize,
        spare: &mut Vec<u8>,
    ) -> usize {
        for step in self.iter() {
            match step {
                Step::Shuffle => {
                    buffer[..size].clone_into(spare);
                    shuffle(element_bytes, spare, &mut buffer[..size]);
                }
                Step::Fletcher32 => size = Checksum::FLETCHER32.append(buffer, size),
            }
        }
        size
    }

    /// Does what `apply` does, but leaves the result in `output`, which saves the copy for a last shuffle.
    pub fn apply_into(self, element_bytes: usize, buffer: &mut [u8], size: usize, output: &mut Vec<u8>) {
        if self.iter().last() == Some(Step::Shuffle) {
            let earlier = Self(self.0.map(|step| step.filter(|&step| step != Step::Shuffle)));
            let size = earlier.apply(element_bytes, buffer, size, output);
            output.resize(size, 0);
            shuffle(element_bytes, &buffer[..size], output);
        } else {
            let size = self.apply(element_bytes, buffer, size, output);
            buffer[..size].clone_into(output);
        }
    }
}
