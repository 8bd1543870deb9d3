//! Moves a dataset's stored chunks through the program's HDF5.

use std::collections::VecDeque;
use std::ops::Range;

use gpuwrite_core::guest::{HostChunks, HostWriter, NewChunk};
use gpuwrite_core::layout::Dims;
use gpuwrite_core::{Error, Result};

use crate::candidate::Candidate;
use crate::mpi::Ranks;
use crate::shim::Site;

pub struct Chunks<'c> {
    site: &'c Site,
    candidate: &'c Candidate,
    /// In a serial file, the chunks whose bytes are still to come, and the bytes so far of the first.
    waiting: VecDeque<NewChunk>,
    begun: Vec<u8>,
    /// In a parallel file, the ranges of the file that those bytes go to.
    ranges: VecDeque<Range<u64>>,
}

impl<'c> Chunks<'c> {
    pub fn new(site: &'c Site, candidate: &'c Candidate) -> Self {
        Self { site, candidate, waiting: VecDeque::new(), begun: Vec::new(), ranges: VecDeque::new() }
    }

    /// Gives HDF5 a chunk. The old chunk may have skipped filters, and `H5Dwrite_chunk` keeps its filter mask in two
    /// ways, after which HDF5 would decode the new one wrongly.
    fn write_chunk(&self, origin: &Dims, bytes: &[u8]) -> Result<()> {
        let Candidate { dataset, guest, .. } = self.candidate;
        let old_size = dataset.stored_size(origin);
        // The index is updated only if the size changes.
        if old_size == bytes.len() {
            dataset.write_chunk(origin, &bytes[..1])?;
        }
        dataset.write_chunk(origin, bytes)?;
        // The cache of the last lookup has the old mask until another chunk is looked up.
        if old_size > 0 && guest.grid.chunk_count() > 1 {
            dataset.stored_size(&guest.grid.chunk_origin(u64::from(guest.grid.number_at(origin) == 0)));
        }
        Ok(())
    }

    /// Collective. Has HDF5 allocate and index every rank's chunks. Each rank makes each call, so that all have
    /// the same metadata, but with a placeholder whose write the shim skips.
    fn allocate(&mut self, chunks: &[NewChunk], mine: Range<usize>) -> Result<()> {
        let placeholder = vec![0; chunks.iter().map(|chunk| chunk.size as usize).max().unwrap_or(0)];
        for (index, chunk) in chunks.iter().enumerate() {
            let write = || self.write_chunk(&chunk.origin, &placeholder[..chunk.size as usize]);
            let (written, offset) = self.site.skipping(&placeholder, write);
            written?;
            let offset =
                offset.ok_or_else(|| Error::internal("HDF5 has written a chunk in an unknown way"))?;
            match self.ranges.back_mut() {
                _ if !mine.contains(&index) => {}
                Some(last) if last.end == offset => last.end += u64::from(chunk.size),
                _ => self.ranges.push_back(offset..offset + u64::from(chunk.size)),
            }
        }
        Ok(())
    }

    fn store_in_parallel(&mut self, ranks: Ranks, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let range = self.ranges.pop_front().ok_or_else(surplus)?;
            let (now, later) = bytes.split_at(bytes.len().min((range.end - range.start) as usize));
            ranks.write_at(range.start, now)?;
            if range.start + (now.len() as u64) < range.end {
                self.ranges.push_front(range.start + now.len() as u64..range.end);
            }
            bytes = later;
        }
        Ok(())
    }

    fn store_in_serial(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let NewChunk { origin, size } = *self.waiting.front().ok_or_else(surplus)?;
            let (now, later) = bytes.split_at(bytes.len().min(size as usize - self.begun.len()));
            if now.len() < size as usize {
                self.begun.extend_from_slice(now);
            }
            let whole = if self.begun.is_empty() { now } else { &self.begun };
            if whole.len() == size as usize {
                self.write_chunk(&origin, whole)?;
                self.waiting.pop_front();
                self.begun.clear();
            }
            bytes = later;
        }
        Ok(())
    }
}

/// Fails if a dataset's only chunk has skipped filters, since there is then no other chunk to look up.
pub fn check_sole_chunk(candidate: &Candidate) -> Result<()> {
    match candidate.guest.grid.chunk_count() == 1 && candidate.dataset.mask_of_first_chunk()? != 0 {
        true => Err(Error::invalid("its only chunk was stored with filters skipped")),
        false => Ok(()),
    }
}

fn surplus() -> Error {
    Error::internal("there are more bytes than the chunks have")
}

impl HostChunks for Chunks<'_> {
    fn fetch(&mut self, origin: &Dims, bytes: &mut Vec<u8>) -> Result<u32> {
        let Candidate { dataset, guest, .. } = self.candidate;
        if let Some(mask) = dataset.read_chunk(origin, bytes)? {
            return Ok(mask);
        }
        // HDF5 reports a chunk that is not stored as it reports a failure. Its own read tells the two apart.
        let (grid, format) = (&guest.grid, &guest.format);
        *bytes = format.fill[..format.element_bytes].repeat(format.elements() as usize);
        let part = grid.chunk_region(&grid.coords(grid.number_at(origin)));
        dataset.read_part(&part, &grid.chunk, bytes).map(|()| u32::MAX)
    }
}

impl HostWriter for Chunks<'_> {
    fn announce(&mut self, chunks: &[NewChunk], mine: Range<usize>) -> Result<()> {
        if self.candidate.ranks.is_some() {
            return self.allocate(chunks, mine);
        }
        self.waiting.extend(chunks);
        Ok(())
    }

    fn store(&mut self, bytes: &[u8]) -> Result<()> {
        match self.candidate.ranks {
            Some(ranks) => self.store_in_parallel(ranks, bytes),
            None => self.store_in_serial(bytes),
        }
    }
}
