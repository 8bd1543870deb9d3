//! Encodes chunks that consist of pieces. If the pieces leave part of a stored chunk out, this is a read-modify-write.

use super::batch::{Batch, Load};
use super::kept::{KeptChunk, KeptChunks, KeptPiece};
use super::rewriting::Piece;
use super::rounds::Rounds;
use super::{DOING, Write};
use crate::buffer::{ChunkPiece, View};
use crate::codec::{ChunkFormat, ChunkSource, Rounding};
use crate::error::Result;
use crate::format::writing::Partial;
use crate::layout::{BorderChunk, Coverage, Dims, Grid, Region};

/// The most pieces of a last chunk of particles that are kept apart. More are joined, because every step assembles
/// them again.
const MOST_TAIL_PIECES: usize = 16;

/// A chunk, with the pieces that are kept of it and those that a write adds.
pub(super) struct Assembly<'a> {
    pub dataset: usize,
    pub number: u64,
    coords: Dims,
    region: Region,
    pub kept: KeptChunk,
    /// The new pieces, which do not overlap each other.
    pub pieces: Vec<ChunkPiece<'a>>,
    /// The rounding of each new piece.
    pub roundings: Vec<Option<Rounding>>,
    pub is_complete: bool,
}

impl<'a> Assembly<'a> {
    pub fn of_kept(dataset: usize, grid: &Grid, number: u64, kept: KeptChunk) -> Self {
        let coords = grid.coords(number);
        let region = grid.chunk_region(&coords);
        Self {
            dataset,
            number,
            coords,
            region,
            kept,
            pieces: Vec::new(),
            roundings: Vec::new(),
            is_complete: false,
        }
    }

    /// Starts on a write's border chunk, and takes over what is `kept` of it. Each of the chunk's pieces must then
    /// be added, with its rounding.
    pub fn new(dataset: usize, grid: &Grid, chunk: &BorderChunk, kept: &mut KeptChunks) -> Self {
        let earlier = kept.0.remove(&chunk.number).filter(|_| !chunk.is_complete);
        let mut assembly = Self::of_kept(dataset, grid, chunk.number, earlier.unwrap_or_default());
        if !chunk.is_complete {
            chunk.pieces.iter().for_each(|piece| assembly.kept.coverage.add(piece.region));
        }
        assembly.is_complete =
            chunk.is_complete || assembly.kept.coverage.elements() == Some(assembly.region.volume());
        assembly.pieces.reserve_exact(chunk.pieces.len());
        assembly.roundings.reserve_exact(chunk.pieces.len());
        assembly
    }

    /// Returns all pieces, the earliest first.
    fn all_pieces(&self) -> impl Iterator<Item = Piece<'_>> + Clone {
        let kept = self.kept.pieces.iter().map(|KeptPiece { first, copy, rounding }| {
            (ChunkPiece::borrowing(*first, &copy.0.views()[copy.1]), *rounding)
        });
        kept.chain(self.pieces.iter().map(ChunkPiece::borrowed).zip(self.roundings.iter().copied()))
    }
}

impl Write<'_> {
    /// Returns whether the file may have elements of a chunk that are not at hand.
    fn lacks_stored(&self, assembly: &Assembly<'_>) -> bool {
        let target = &self.targets[assembly.dataset];
        let present = || target.present_grid().chunk_region(&assembly.coords).volume();
        !assembly.is_complete
            && target.was_written
            && assembly.kept.before.is_none()
            && assembly.kept.coverage.elements() != Some(present())
    }

    /// Returns how many of the first `assemblies` fit into one batch.
    fn fitting(&self, assemblies: &[Assembly<'_>], limit: Load) -> usize {
        let mut load = Load::default();
        let fits = |assembly: &&Assembly<'_>| {
            let target = &self.targets[assembly.dataset];
            let format = &target.definition.format;
            let fits = target.batch_key() == self.targets[assemblies[0].dataset].batch_key()
                && load.capacity(format, limit) > 0;
            load.add(format, 1);
            fits
        };
        assemblies.iter().take_while(fits).count()
    }

    /// Collective, in a write that has rounds. Queues chunks for encoding. Unless `may_read_back` is set, they must
    /// be complete. If `keeps_tails` is set, those that are the last of particles are kept, and must have no new pieces.
    pub(super) fn encode_assemblies(
        &mut self,
        rounds: &mut Rounds,
        assemblies: Vec<Assembly<'_>>,
        may_read_back: bool,
        keeps_tails: bool,
    ) -> Result<()> {
        let lacks_any = || [assemblies.iter().any(|assembly| self.lacks_stored(assembly))];
        let reads_back =
            may_read_back && self.engine.comm.any(DOING, rounds.outcome().map(|()| lacks_any()))? == [true];
        let views =
            assemblies.iter().map(|assembly| assembly.pieces.len() + assembly.kept.pieces.len()).sum();
        let mut limit = self.batch_limit(assemblies.len() as u64, views);
        // Received pieces and chunks that are read back take memory too.
        limit.footprint /= 2;
        let mut rest = assemblies.into_iter();
        loop {
            let count = self.fitting(rest.as_slice(), limit);
            let mut now = Vec::from_iter(rest.by_ref().take(count));
            let stored = if reads_back { self.read_stored(&mut now)? } else { Ok(()) };
            let prepared = stored
                .and_then(|()| now.iter_mut().map(|assembly| self.prepare(assembly, keeps_tails)).collect());
            if let Some(prepared) = rounds.note(prepared) {
                self.queue(rounds, batch_of(&mut now, prepared))?;
            }
            for Assembly { dataset, number, region, kept, .. } in now {
                let target = &mut self.targets[dataset];
                if keeps_tails && target.has_rows() && region.shape[0] < target.definition.grid.chunk[0] {
                    target.kept.0.insert(number, KeptChunk { is_stored: true, ..kept });
                }
            }
            if !self.end_stage(rounds, rest.len() > 0)? {
                return Ok(());
            }
        }
    }

    /// Collective. Reads the stored elements of the chunks that lack them. All ranks get the outer error, but only
    /// this rank gets the inner one.
    fn read_stored(&mut self, assemblies: &mut [Assembly<'_>]) -> Result<Result<()>> {
        let lacking = Vec::from_iter(assemblies.iter_mut().filter(|assembly| self.lacks_stored(assembly)));
        let partial = |assembly: &&mut Assembly<'_>| {
            let Assembly { dataset, coords, number, .. } = **assembly;
            Partial {
                dataset,
                coords,
                number,
                format: self.targets[dataset].format_with(assembly.all_pieces().next()),
            }
        };
        let wanted = Vec::from_iter(lacking.iter().map(partial));
        let found = self.pipeline.store.read_back(&*self.engine.comm, &wanted)?;
        Ok(found.map(|found| {
            lacking.into_iter().zip(found).for_each(|(assembly, before)| assembly.kept.before = before)
        }))
    }

    /// Merges a chunk's pieces on the host, if the encoder cannot take them as they are. Returns the format to encode
    /// the chunk with, and the largest change that rounding on the host has made.
    fn prepare(
        &mut self,
        assembly: &mut Assembly<'_>,
        keeps_tails: bool,
    ) -> Result<(ChunkFormat, Option<f64>)> {
        let target = &self.targets[assembly.dataset];
        let kept = &assembly.kept;
        let format = target.format_with(assembly.all_pieces().next());
        let is_uniform = target.is_rounded_alike(&format, assembly.all_pieces(), kept.before.as_deref());
        let may_overlap = !kept.pieces.is_empty() && kept.coverage.elements().is_none();
        let is_tail = keeps_tails && target.has_rows();
        let is_untidy_tail = is_tail
            && (kept.pieces.len() > MOST_TAIL_PIECES
                || kept.coverage.elements() != Some(assembly.region.volume()));
        if is_uniform && !may_overlap && !is_untidy_tail {
            return Ok((format, None));
        }
        let before = assembly.kept.before.take();
        let (elements, error) = self.merge(&format, before, assembly.all_pieces())?;
        assembly.kept =
            KeptChunk { before: Some(elements), coverage: Coverage::default(), ..KeptChunk::default() };
        assembly.kept.coverage.add(assembly.region);
        assembly.pieces.clear();
        assembly.roundings.clear();
        // Rounding again changes nothing in a uniform chunk, and tells the predictor of the lattice.
        Ok((ChunkFormat { rounding: format.rounding.filter(|_| is_uniform), ..format }, Some(error)))
    }
}

/// Makes a batch of chunks, which come with what [`Write::prepare`] has returned. The batch takes their new pieces.
fn batch_of<'s, 'a: 's>(
    assemblies: &'s mut [Assembly<'a>],
    prepared: Vec<(ChunkFormat, Option<f64>)>,
) -> Batch<'s> {
    let mut batch = Batch::default();
    for (place, (assembly, (format, error))) in assemblies.iter_mut().zip(prepared).enumerate() {
        let mut pieces: Vec<ChunkPiece<'s>> = std::mem::take(&mut assembly.pieces);
        let assembly = &*assembly;
        pieces.extend(assembly.all_pieces().map(|(piece, _)| piece));
        let before = assembly
            .kept
            .before
            .as_ref()
            .map(|bytes| View::packed(bytes, format.shape, format.element_bytes));
        let coords = Region { start: assembly.coords, shape: assembly.coords.iter().map(|_| 1).collect() };
        batch.add(assembly.dataset, &format, coords, ChunkSource::Pieces { before, pieces });
        batch.errors.extend(error.map(|error| (place, error)));
    }
    batch
}
