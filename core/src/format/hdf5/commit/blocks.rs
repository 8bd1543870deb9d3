//! Writes that are held back until a commit, each with the stage of the commit in which it is made.

use std::collections::BTreeMap;

use super::header::gives_shape;

/// The stages of a commit. A commit that adds steps goes through them in order, and one that drops steps goes
/// backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WriteOrder {
    /// Chunk indexes, and all else that does not give a dataset's shape.
    #[default]
    Index,
    /// The shapes of the caller's datasets.
    Shapes,
    /// The shapes of the offset and count arrays, which say which particles belong to which step.
    OffsetsAndCounts,
    /// The shape of the time coordinate, which says which steps are complete.
    Time,
}

impl WriteOrder {
    /// Returns the stage of a block that HDF5 writes while the shapes of stage `self` are flushed.
    pub fn of(self, block: &[u8]) -> Self {
        if gives_shape(block) { self } else { Self::Index }
    }
}

/// The blocks that are held back, by address. No two blocks overlap.
#[derive(Default)]
pub(crate) struct Blocks(BTreeMap<u64, (WriteOrder, Vec<u8>)>);

impl Blocks {
    fn overlapping(&self, start: u64, length: usize) -> impl Iterator<Item = (u64, &[u8])> {
        let before_end = self.0.range(..start + length as u64).rev();
        before_end
            .map(|(&address, block)| (address, &block.1[..]))
            .take_while(move |(address, bytes)| address + bytes.len() as u64 > start)
    }

    /// Adds a block, and merges it with any blocks that it overlaps. The merged block gets the latest of
    /// their stages.
    pub fn insert(&mut self, address: u64, mut stage: WriteOrder, bytes: &[u8]) {
        let (mut start, mut end) = (address, address + bytes.len() as u64);
        for (other, old) in self.overlapping(address, bytes.len()) {
            (start, end) = (start.min(other), end.max(other + old.len() as u64));
        }
        let mut joined = vec![0; (end - start) as usize];
        while let Some((&other, _)) = self.0.range(start..end).next() {
            let (old_stage, old) = self.0.remove(&other).unwrap_or_default();
            joined[(other - start) as usize..][..old.len()].copy_from_slice(&old);
            stage = stage.max(old_stage);
        }
        joined[(address - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        self.0.insert(start, (stage, joined));
    }

    pub fn absorb(&mut self, later: Self) {
        later.0.into_iter().for_each(|(address, (stage, bytes))| self.insert(address, stage, &bytes));
    }

    /// Lays the blocks over `buffer`, which was read at `start`.
    pub fn overlay(&self, start: u64, buffer: &mut [u8]) {
        for (address, bytes) in self.overlapping(start, buffer.len()) {
            let from = &bytes[start.saturating_sub(address) as usize..];
            let to = &mut buffer[address.saturating_sub(start) as usize..];
            let common = from.len().min(to.len());
            to[..common].copy_from_slice(&from[..common]);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn touch(&self, start: u64, length: usize) -> bool {
        self.overlapping(start, length).next().is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, WriteOrder, &[u8])> {
        self.0.iter().map(|(&address, block)| (address, block.0, &block.1[..]))
    }

    pub fn postpone(&mut self, address: u64, stage: WriteOrder) {
        self.0.entry(address).and_modify(|block| block.0 = stage);
    }

    pub fn remove(&mut self, address: u64) {
        self.0.remove(&address);
    }

    /// Returns each stage's blocks, by rising address.
    pub fn into_stages(self) -> [Vec<(u64, Vec<u8>)>; 4] {
        let mut stages = <[Vec<_>; 4]>::default();
        self.0
            .into_iter()
            .for_each(|(address, (stage, bytes))| stages[stage as usize].push((address, bytes)));
        stages
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_writes_read_back_as_if_they_had_been_made() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut blocks = Blocks::default();
            let mut expected = [0u8; 200];
            for value in 1..12 {
                let (start, length) = (random.usize(..170), random.usize(1..30));
                expected[start..start + length].fill(value);
                blocks.insert(start as u64, WriteOrder::Index, &vec![value; length]);
            }
            let start = random.usize(..150);
            let mut found = [0u8; 50];
            blocks.overlay(start as u64, &mut found);
            assert_eq!(found, expected[start..start + 50]);
        }
    }
}
