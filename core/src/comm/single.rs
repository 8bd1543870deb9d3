//! The communicator of one process, which needs no MPI.

use super::Group;
use crate::error::Result;

/// The communicator of this process alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct SingleProcess;

impl Group for SingleProcess {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        1
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![mine.to_vec()])
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(bytes)
    }

    fn prefix_sum(&self, _mine: u64) -> Result<u64> {
        Ok(0)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(outgoing)
    }

    fn scatter(&self, mut parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        Ok(parts.pop().unwrap_or_default())
    }
}
