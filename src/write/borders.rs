//! Chunks that no one block covers. Their owner asks the other ranks for their pieces, and reads
//! back what is stored where the write leaves part of a chunk out.

use super::{Batch, Held, Write, part_of};
use crate::codec::{Source, decode};
use crate::error::{Error, Result};
use crate::group::{from_bytes, to_bytes};
use crate::layout::{BorderChunk, Piece, Region};
use crate::view::View;

const DOING: &str = "exchanging the pieces of chunks";

impl Write<'_> {
    pub(super) fn write_border_chunks(&mut self, chunks: &[BorderChunk], held: &[Held<'_>]) -> Result<()> {
        // Pieces received and chunks read back take memory too.
        let mut batches = chunks.chunks(self.batch_chunks().div_ceil(2)).peekable();
        loop {
            let chunks = batches.next().unwrap_or_default();
            let received = self.fetch_pieces(chunks, held)?;
            let stored = self.read_stored(chunks)?;
            let batch = stored.as_ref().map(|stored| self.border_batch(chunks, held, &received, stored));
            let queued = batch.map_err(Error::clone).and_then(|batch| self.queue(batch));
            if !self.end_round(queued, batches.peek().is_some())? {
                return Ok(());
            }
        }
    }

    /// Collective. Returns, for each other rank, its pieces of `chunks`, packed in their order.
    fn fetch_pieces(&mut self, chunks: &[BorderChunk], held: &[Held<'_>]) -> Result<Vec<Vec<u8>>> {
        let group = &self.engine.group;
        let mut wanted = vec![Vec::<(usize, Region)>::new(); group.size()];
        for piece in chunks.iter().flat_map(|chunk| &chunk.pieces).filter(|piece| piece.rank != group.rank())
        {
            wanted[piece.rank].push((piece.block, piece.region));
        }
        let ask = |pieces: &Vec<_>| if pieces.is_empty() { Ok(Vec::new()) } else { to_bytes(pieces) };
        let requests = group.exchange(wanted.iter().map(ask).collect::<Result<_>>()?)?;
        let mut owed = Vec::new();
        for (rank, request) in requests.iter().enumerate().filter(|(_, request)| !request.is_empty()) {
            let pieces: Vec<(usize, Region)> = from_bytes(request)?;
            owed.extend(pieces.iter().map(|(block, region)| (rank, part_of(&held[*block], region))));
        }

        // Many owners may ask one rank at once, so it answers half a batch at a time.
        let mut owed = &owed[..];
        let mut received = vec![Vec::new(); group.size()];
        loop {
            let (mut count, mut bytes) = (0, 0);
            while count < owed.len() && bytes < self.engine.budget.batch() / 2 {
                bytes += owed[count].1.bytes() as u64;
                count += 1;
            }
            let (now, later) = owed.split_at(count);
            let mut outgoing = vec![Vec::new(); group.size()];
            let packed = now.chunk_by(|a, b| a.0 == b.0).try_for_each(|pieces| {
                let views: Vec<View<'_>> = pieces.iter().map(|piece| piece.1).collect();
                self.engine.encoder.download(&views, &mut outgoing[pieces[0].0])
            });
            let more =
                group.decide(DOING, packed.map(|()| !later.is_empty()), |ranks| Ok(ranks.contains(&true)))?;
            for (all, part) in received.iter_mut().zip(group.exchange(outgoing)?) {
                if all.is_empty() { *all = part } else { all.extend(part) }
            }
            if !more {
                return Ok(received);
            }
            owed = later;
        }
    }

    /// Collective. The present elements of each chunk that is stored and is not wholly rewritten.
    /// The outer error is every rank's, the inner only this one's.
    fn read_stored(&mut self, chunks: &[BorderChunk]) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        if !self.target.was_written {
            return Ok(Ok(vec![None; chunks.len()]));
        }
        let group = &self.engine.group;
        let partial: Vec<Option<u64>> =
            chunks.iter().map(|chunk| (!chunk.is_complete()).then_some(chunk.number)).collect();
        let extents: Vec<Vec<Option<_>>> = group.decide(DOING, Ok(partial), |ranks| {
            let catalog = self.pipeline.store.on_root()?;
            Ok(ranks
                .iter()
                .map(|numbers| {
                    numbers.iter().map(|&number| catalog.find(self.target.index, number?)).collect()
                })
                .collect())
        })?;
        if extents.iter().flatten().any(Option::is_some) {
            group.agree(DOING, self.pipeline.store.payload.publish(self.engine.node.spans_machines()))?;
        }
        let read = |extent| decode(&self.target.definition.format, self.pipeline.store.payload.read(extent)?);
        Ok(extents[group.rank()].iter().map(|extent| extent.map(read).transpose()).collect())
    }

    fn border_batch<'a>(
        &self,
        chunks: &[BorderChunk],
        held: &[Held<'a>],
        received: &'a [Vec<u8>],
        stored: &'a [Option<Vec<u8>>],
    ) -> Batch<'a> {
        let (format, rank) = (&self.target.definition.format, self.engine.group.rank());
        let mut unread: Vec<&[u8]> = received.iter().map(Vec::as_slice).collect();
        let mut view_of = |piece: &Piece| {
            if piece.rank == rank {
                return part_of(&held[piece.block], &piece.region);
            }
            let view = View::packed(unread[piece.rank], piece.region.shape, format.element_bytes);
            unread[piece.rank] = &unread[piece.rank][view.bytes()..];
            view
        };
        let mut batch = Batch::default();
        for (chunk, stored) in chunks.iter().zip(stored) {
            let place = |piece: &Piece| (piece.region.relative_to(&chunk.region.start).start, view_of(piece));
            let pieces = chunk.pieces.iter().map(place).collect();
            let before = stored.as_ref().map(|bytes| View::packed(bytes, format.shape, format.element_bytes));
            batch
                .cells
                .push(Region::from_bounds(chunk.cell.len(), |axis| (chunk.cell[axis], chunk.cell[axis] + 1)));
            batch.sources.push(Source::Pieces { before, pieces });
        }
        batch
    }
}
