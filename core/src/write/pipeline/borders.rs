//! Writes the chunks that no single block covers. The owner of such a chunk asks the other ranks for their
//! pieces. If the write leaves part of a stored chunk out, the owner does a read-modify-write.

use super::{Array, Batch, Load, Write, part_of};
use crate::buffer::View;
use crate::codec::{ChunkFormat, ChunkSource};
use crate::comm::{from_bytes, to_bytes};
use crate::error::Result;
use crate::format::writing::Partial;
use crate::layout::{BlockPiece, BorderChunk, Dims, Region};
use crate::system::profile::ProfileRange;

const DOING: &str = "exchanging the pieces of chunks";

/// A border chunk, after the index of its `Array` in the write.
type Border<'p> = (usize, &'p BorderChunk);

/// Returns how many of the first `chunks` fit into the next batch.
fn fitting(arrays: &[Array<'_>], chunks: &[Border<'_>], limit: Load) -> usize {
    let mut load = Load::default();
    let fits = |(array, _): &&Border<'_>| {
        let format = &arrays[*array].format;
        let fits = format.codec == arrays[chunks[0].0].format.codec && load.capacity(format, limit) > 0;
        load.add(format, 1);
        fits
    };
    chunks.iter().take_while(fits).count()
}

impl Write<'_> {
    pub(super) fn write_border_chunks(&mut self, arrays: &[Array<'_>]) -> Result<()> {
        let of_array = |index: usize| arrays[index].plan.borders.iter().map(move |chunk| (index, chunk));
        let all: Vec<Border<'_>> = (0..arrays.len()).flat_map(of_array).collect();
        // The limit is halved, because received pieces and chunks that are read back take memory too.
        let limit = Load { footprint: self.batch_limit().footprint / 2, ..self.batch_limit() };
        let mut rest = &all[..];
        loop {
            let chunks = rest.split_off(..fitting(arrays, rest, limit)).unwrap_or_default();
            let received = self.fetch_pieces(arrays, chunks)?;
            let stored = self.read_stored(arrays, chunks)?;
            let queued = stored.and_then(|stored| self.queue_borders(arrays, chunks, &received, stored));
            if !self.end_round(arrays, queued, !rest.is_empty())? {
                return Ok(());
            }
        }
    }

    /// Collective. Returns, for each other rank, that rank's pieces of `chunks`, packed in the order of
    /// `chunks`.
    fn fetch_pieces(&mut self, arrays: &[Array<'_>], chunks: &[Border<'_>]) -> Result<Vec<Vec<u8>>> {
        let (comm, _stage) = (&self.engine.comm, ProfileRange::begin("exchange borders"));
        let mut wanted = vec![Vec::<(usize, usize, Region)>::new(); comm.size()];
        for (array, chunk) in chunks {
            for piece in chunk.pieces.iter().filter(|piece| piece.rank != comm.rank()) {
                wanted[piece.rank].push((*array, piece.block, piece.region));
            }
        }
        let ask = |pieces: &Vec<_>| if pieces.is_empty() { Ok(Vec::new()) } else { to_bytes(pieces) };
        let requests = comm.exchange(wanted.iter().map(ask).collect::<Result<_>>()?)?;
        let mut owed = Vec::new();
        for (rank, request) in requests.iter().enumerate().filter(|(_, request)| !request.is_empty()) {
            let pieces: Vec<(usize, usize, Region)> = from_bytes(request)?;
            owed.extend(
                pieces
                    .iter()
                    .map(|(array, block, region)| (rank, part_of(&arrays[*array].held[*block], region))),
            );
        }

        // Many owners may ask one rank at once, so a rank sends about half a batch in each round.
        let mut owed = &owed[..];
        let mut received = vec![Vec::new(); comm.size()];
        loop {
            let (mut count, mut bytes) = (0, 0);
            while count < owed.len() && bytes < self.engine.budget.batch() / 2 {
                bytes += owed[count].1.bytes() as u64;
                count += 1;
            }
            let (now, later) = owed.split_at(count);
            let mut outgoing = vec![Vec::new(); comm.size()];
            let packed = now.chunk_by(|a, b| a.0 == b.0).try_for_each(|pieces| {
                let views: Vec<View<'_>> = pieces.iter().map(|piece| piece.1).collect();
                self.engine.encoder.download(&views, &mut outgoing[pieces[0].0])
            });
            let [more] = comm.any(DOING, packed.map(|()| [!later.is_empty()]))?;
            for (all, part) in received.iter_mut().zip(comm.exchange(outgoing)?) {
                if all.is_empty() { *all = part } else { all.extend(part) }
            }
            if !more {
                return Ok(received);
            }
            owed = later;
        }
    }

    /// Collective. Returns the current elements of each chunk that is stored and is not wholly rewritten.
    /// All ranks get the outer error, but only this rank gets the inner one.
    fn read_stored(
        &mut self,
        arrays: &[Array<'_>],
        chunks: &[Border<'_>],
    ) -> Result<Result<Vec<Option<Vec<u8>>>>> {
        if !arrays.iter().any(|array| self.targets[array.dataset].was_written) {
            return Ok(Ok(vec![None; chunks.len()]));
        }
        let is_wanted = |(array, chunk): &Border<'_>| {
            self.targets[arrays[*array].dataset].was_written && !chunk.is_complete()
        };
        let partial = |&(array, chunk): &Border<'_>| {
            let Array { dataset, format, .. } = arrays[array];
            Partial { dataset, coords: chunk.coords, number: chunk.number, format }
        };
        let wanted: Vec<Partial> = chunks.iter().filter(|chunk| is_wanted(chunk)).map(partial).collect();
        let found = self.pipeline.store.read_back(&*self.engine.comm, &wanted)?.map(Vec::into_iter);
        Ok(found.map(|mut found| {
            chunks.iter().map(|chunk| is_wanted(chunk).then(|| found.next()?).flatten()).collect()
        }))
    }

    /// Starts to encode `chunks` from their pieces, and from the `stored` elements of those that have some.
    fn queue_borders(
        &mut self,
        arrays: &[Array<'_>],
        chunks: &[Border<'_>],
        received: &[Vec<u8>],
        mut stored: Vec<Option<Vec<u8>>>,
    ) -> Result<()> {
        let mut views = self.views_of_pieces(arrays, chunks, received);
        let mut batch = Batch::default();
        let mut formats = Vec::with_capacity(chunks.len());
        for (place, &(array, chunk)) in chunks.iter().enumerate() {
            let array = &arrays[array];
            let format = self.targets[array.dataset].format_at(&array.format, &chunk.pieces[0].region);
            match self.merge(array, &format, &chunk.pieces, stored[place].as_deref(), &views[place])? {
                Some(merged) => {
                    stored[place] = Some(merged.elements);
                    views[place].clear();
                    batch.errors.push((place, merged.error));
                    formats.push(ChunkFormat { rounding: None, ..format });
                }
                None => formats.push(format),
            }
        }
        for (place, pieces) in views.into_iter().enumerate() {
            let (array, chunk) = chunks[place];
            let format = &formats[place];
            let before =
                stored[place].as_ref().map(|bytes| View::packed(bytes, format.shape, format.element_bytes));
            let coords =
                Region::from_bounds(chunk.coords.len(), |axis| (chunk.coords[axis], chunk.coords[axis] + 1));
            batch.add(arrays[array].dataset, format, coords, ChunkSource::Pieces { before, pieces });
        }
        self.pipeline.queue(self.engine, batch)
    }

    /// Returns, for each chunk, the elements of its pieces with their positions in the chunk.
    fn views_of_pieces<'a>(
        &self,
        arrays: &[Array<'a>],
        chunks: &[Border<'_>],
        received: &'a [Vec<u8>],
    ) -> Vec<Vec<(Dims, View<'a>)>> {
        let rank = self.engine.comm.rank();
        let mut unread: Vec<&[u8]> = received.iter().map(Vec::as_slice).collect();
        let of_chunk = |&(array, chunk): &Border<'_>| {
            let Array { format, held, .. } = &arrays[array];
            let mut view_of = |piece: &BlockPiece| {
                if piece.rank == rank {
                    return part_of(&held[piece.block], &piece.region);
                }
                let view = View::packed(unread[piece.rank], piece.region.shape, format.element_bytes);
                unread[piece.rank] = &unread[piece.rank][view.bytes()..];
                view
            };
            let place =
                |piece: &BlockPiece| (piece.region.relative_to(&chunk.region.start).start, view_of(piece));
            chunk.pieces.iter().map(place).collect()
        };
        chunks.iter().map(of_chunk).collect()
    }
}
