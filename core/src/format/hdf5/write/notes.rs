//! Turns the summaries of written chunks into notes for the log of statistics.

use std::ops::Range;

use crate::codec::{Statistics, Summary};
use crate::format::hdf5::statistics::Note;
use crate::layout::Region;
use crate::model::definition::{Definition, Kind};

/// Returns the notes for the chunks in `boxes`, which are boxes of chunk coordinates. `rows` are the rows that
/// the write adds to a dataset of particles.
pub(super) fn chunk_notes(
    Definition { name, kind, grid, format, .. }: &Definition,
    step: u64,
    rows: Range<u64>,
    boxes: &[Region],
    summaries: &[Summary],
) -> Vec<Note> {
    let name = name.clone();
    if !format.statistics {
        return if *kind == Kind::Fixed { vec![Note::Unknown { name }] } else { Vec::new() };
    }
    let grid = if *kind == Kind::Particles { grid.with_length(rows.end) } else { *grid };
    let mut chunks = Vec::with_capacity(summaries.len());
    let mut new_rows = Statistics::default();
    for (coords, summary) in boxes.iter().flat_map(|coords| coords.points()).zip(summaries) {
        let region = grid.chunk_region(&coords);
        let statistics = summary.statistics.filled_to(region.volume(), format.has_fill_value);
        chunks.push((grid.number(&coords), statistics));
        if *kind == Kind::Particles && region.start[0] >= rows.start {
            new_rows = new_rows.and(statistics);
        }
    }
    match kind {
        Kind::Fixed => vec![Note::Chunks { name, step: None, chunks }],
        Kind::Steps => vec![Note::Chunks { name, step: Some(step), chunks }],
        Kind::Particles => vec![
            Note::Rows { name: name.clone(), step, statistics: new_rows },
            Note::Chunks { name, step: None, chunks },
        ],
    }
}
