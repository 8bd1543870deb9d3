//! Moves the values: every rank reads its share of the input's stored chunks, and writes that share.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Transfer, check_not_terminated};
use crate::buffer::Block;
use crate::codec::{Budget, ChunkFormat};
use crate::context::{Context, Processor};
use crate::error::{Error, Result};
use crate::layout::{Grid, Order, Region, volume};
use crate::read::{DatasetInfo, Destination, Reader};
use crate::system::profile::ProfileRange;
use crate::tools::job::Progress;
use crate::write::file::{Dataset, File};

/// The bytes that a rank reads in one round, while its previous round goes to the file. More would only delay
/// the first write.
const ROUND_BYTES: u64 = 64 << 20;

/// A box to load: the index of its transfer, and its region.
type Wanted = (usize, Region);

struct Route {
    info: DatasetInfo,
    handle: Dataset,
    grid: Grid,
    format: ChunkFormat,
}

pub(super) struct Mover<'m> {
    context: &'m Context,
    transfers: &'m [Transfer],
    reader: Reader,
    routes: Vec<Route>,
    processor: Processor,
    /// The host buffer. Its `u128` elements give it the alignment that the encoder prefers.
    host: Vec<u128>,
}

/// Returns the numbers of the chunks that `boxes` reach into, as ranges in rising order. `cells` below is a
/// box of chunk coordinates.
fn chunk_numbers(grid: &Grid, boxes: &[Region]) -> Vec<Range<u64>> {
    let mut rows = Vec::new();
    for mut cells in boxes.iter().map(|region| grid.touched(region)) {
        let whole =
            (0..cells.ndim()).rev().take_while(|&axis| cells.shape[axis] == grid.counts[axis]).count();
        let inner = cells.ndim().saturating_sub(whole + 1);
        let length = volume(&cells.shape[inner..]);
        cells.shape[inner..].fill(1);
        rows.extend(cells.points().map(|cell| grid.number(&cell)).map(|first| first..first + length));
    }
    rows.sort_by_key(|row| row.start);
    rows.dedup_by(|row, before| {
        let is_joined = row.start <= before.end;
        before.end = if is_joined { before.end.max(row.end) } else { before.end };
        is_joined
    });
    rows
}

/// Returns the part of `rows`, which are ranges of chunk numbers, that falls to `rank`.
fn share(mut rows: Vec<Range<u64>>, rank: usize, ranks: usize) -> Vec<Range<u64>> {
    let total: u64 = rows.iter().map(|row| row.end - row.start).sum();
    let [first, end] = [rank, rank + 1].map(|n| (total * n as u64).div_ceil(ranks as u64));
    let mut before = 0;
    rows.retain_mut(|row| {
        let length = row.end - row.start;
        let [from, to] = [first, end].map(|count| row.start + count.saturating_sub(before).min(length));
        (*row, before) = (from..to, before + length);
        from < to
    });
    rows
}

impl<'m> Mover<'m> {
    /// Creates this rank's mover, and is not collective. `handles` are the transfers' datasets in `file`.
    pub fn new(
        context: &'m Context,
        reader: Reader,
        transfers: &'m [Transfer],
        file: &File,
        handles: &[Dataset],
    ) -> Result<Self> {
        let route = |(transfer, &handle): (&Transfer, &Dataset)| {
            let (info, definition) = (reader.dataset(&transfer.source)?, file.definition(handle));
            // A job may have added steps since the survey, but nothing else may differ.
            let holds = |region: &Region| Region::inside(info.shape(), &region.start, &region.shape).is_ok();
            if info.dtype() != Some(transfer.dtype) || !transfer.stored.iter().all(holds) {
                return Err(Error::input("the input changed while the job ran").in_dataset(&transfer.source));
            }
            Ok(Route { info, handle, grid: definition.grid, format: definition.format })
        };
        let routes = transfers.iter().zip(handles).map(route).collect::<Result<_>>()?;
        let processor = context.engine().processor.clone();
        Ok(Self { context, transfers, reader, routes, processor, host: Vec::new() })
    }

    fn bytes(&self, (index, region): &Wanted) -> u64 {
        region.volume() * self.transfers[*index].dtype.size() as u64
    }

    /// Returns this rank's boxes, each with the most bytes that a round may have once that box joins it.
    fn boxes(&self) -> Vec<(Wanted, u64)> {
        let engine = self.context.engine();
        let (rank, ranks, mut boxes) = (engine.comm.rank(), engine.comm.size(), Vec::new());
        for (index, Route { info, grid, format, .. }) in self.routes.iter().enumerate() {
            let Some(whole) = crate::layout::checked_shape(info.shape(), 1).ok().map(Region::whole) else {
                continue;
            };
            // Every round that touches a chunk of the input decodes all of it, so large chunks get larger
            // rounds.
            let chunk =
                info.chunks().map_or(0, |chunk| volume(chunk).saturating_mul(format.element_bytes as u64));
            let room = ROUND_BYTES.max(chunk.saturating_mul(4)).min(engine.budget.batch());
            let most = (room / format.bytes()).clamp(1, engine.budget.batch_chunks(format, ranks) as u64);
            // Datasets of few chunks go to the ranks in turn.
            for mut row in
                share(chunk_numbers(grid, &self.transfers[index].stored), (rank + index) % ranks, ranks)
            {
                while !row.is_empty() {
                    let cells = Region::whole(grid.counts).stretch(
                        row.start,
                        most.min(row.end - row.start),
                        Order::C,
                    );
                    row.start += cells.volume();
                    boxes.extend(
                        grid.elements_in(&cells).intersection(&whole).map(|region| ((index, region), room)),
                    );
                }
            }
        }
        boxes
    }

    /// Moves all transfers into `file`, and returns the time that this rank has spent in loading. Collective.
    pub fn run(mut self, file: &mut File, on_progress: &mut dyn FnMut(Progress<'_>)) -> Result<Duration> {
        let mut loading = Duration::ZERO;
        let boxes = self.boxes();
        let mine: u64 = boxes.iter().map(|next| self.bytes(&next.0)).sum();
        let total =
            self.context.engine().comm.reduce_on_root("loading", Ok(mine), |ranks| Ok(ranks.iter().sum()))?;
        let most_boxes = Budget::most_chunks(self.context.engine().comm.size());
        let (mut boxes, mut done) = (boxes.into_iter().peekable(), 0);
        loop {
            let (started, mut bytes, mut round) = (Instant::now(), 0, Vec::new());
            while let Some((next, _)) = boxes.next_if(|(next, room)| {
                bytes == 0 || bytes + self.bytes(next) <= *room && round.len() < most_boxes
            }) {
                bytes += self.bytes(&next);
                round.push(next);
            }
            let loaded = self.load(&round);
            loading += started.elapsed();

            let mine =
                loaded.as_ref().map(|_| (bytes, round.last().map(|last| last.0))).map_err(Error::clone);
            let (bytes, last): (u64, Option<usize>) =
                self.context.engine().comm.reduce_on_root("loading", mine, |ranks| {
                    Ok((ranks.iter().map(|rank| rank.0).sum(), ranks.iter().filter_map(|rank| rank.1).max()))
                })?;
            let Some(last) = last else { return Ok(loading) };
            check_not_terminated(self.context)?;
            let (addresses, _buffer) = loaded?;
            let block = |((index, region), address): (&Wanted, u64)| {
                // SAFETY: `load` has put the region here, in buffers that outlive the write.
                (self.routes[*index].handle, unsafe {
                    Block::from_pointer(address as *const _, &region.start, &region.shape)
                })
            };
            file.write_batch(&round.iter().zip(addresses).map(block).collect::<Vec<_>>())?;
            done += bytes;
            on_progress(Progress { dataset: &self.transfers[last].name, done, total });
        }
    }

    /// Reads a round straight into the memory that the encoder works in. Returns each box's address, and the
    /// lease that keeps any device buffer alive.
    fn load(&mut self, round: &[Wanted]) -> Result<(Vec<u64>, impl Sized + use<>)> {
        let _stage = ProfileRange::begin("load");
        let mut total = 0;
        let mut offsets = Vec::new();
        for wanted in round {
            offsets.push(total);
            total += self.bytes(wanted).next_multiple_of(size_of::<u128>() as u64);
        }
        let device = self.processor.gpu().filter(|_| total > 0).map(|gpu| gpu.take(total)).transpose()?;
        if device.is_none() && size_of_val(&self.host[..]) < total as usize {
            // Growing the buffer would hold the old and the new allocation at once.
            self.host = Vec::new();
            self.host = vec![0; total as usize / size_of::<u128>()];
        }
        let base = device.as_ref().map_or(self.host.as_mut_ptr() as u64, |buffer| buffer.address());
        let addresses = Vec::from_iter(offsets.iter().map(|offset| base + offset));
        let destination = |((index, region), &address): (&Wanted, &u64)| {
            // SAFETY: each box has its own stretch of a buffer, which nothing else uses meanwhile.
            (&self.routes[*index].info, unsafe {
                Destination::from_pointer(address as *mut _, &region.start, &region.shape)
            })
        };
        self.reader.read_independent(&round.iter().zip(&addresses).map(destination).collect::<Vec<_>>())?;
        Ok((addresses, device))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::layout::Dims;

    #[test]
    fn the_ranks_share_exactly_the_chunks_that_boxes_reach_into() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let shape: Dims = (0..random.usize(0..4)).map(|_| random.u64(1..9)).collect();
            let grid = Grid::new(shape, shape.iter().map(|_| random.u64(1..4)).collect());
            let mut random_box = |_| {
                let start: Dims =
                    shape.iter().map(|&length| random.u64(0..length) * random.u64(0..2)).collect();
                Region {
                    shape: start.iter().zip(&shape).map(|(at, length)| random.u64(1..=length - at)).collect(),
                    start,
                }
            };
            let boxes: Vec<Region> = (0..3).map(&mut random_box).collect();
            let expected: BTreeSet<u64> =
                boxes.iter().flat_map(|region| region.points()).map(|at| grid.number_at(&at)).collect();
            let ranks = random.usize(1..6);
            let shares = (0..ranks).flat_map(|rank| share(chunk_numbers(&grid, &boxes), rank, ranks));
            assert_eq!(Vec::from_iter(shares.flatten()), Vec::from_iter(expected));
        }
    }
}
