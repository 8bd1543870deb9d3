//! Turns the summaries of written chunks into notes for the log of statistics.

use std::ops::Range;

use crate::codec::{Statistics, Summary};
use crate::format::hdf5::statistics::Note;
use crate::model::definition::{Definition, Kind};

/// Returns the notes for the chunks with these `numbers`. `rows` are the rows that the write adds to a dataset
/// of particles.
pub(super) fn chunk_notes(
    Definition { name, kind, grid, format, .. }: &Definition,
    step: u64,
    rows: Range<u64>,
    numbers: impl Iterator<Item = u64>,
    summaries: &[Summary],
) -> Vec<Note> {
    let name = name.clone();
    if !format.statistics {
        return if *kind == Kind::Fixed { vec![Note::Unknown { name }] } else { Vec::new() };
    }
    let grid = if *kind == Kind::Particles { grid.with_length(rows.end) } else { *grid };
    let mut chunks = Vec::with_capacity(summaries.len());
    let mut new_rows = Statistics::default();
    for (number, summary) in numbers.zip(summaries) {
        let region = grid.chunk_region(&grid.coords(number));
        let statistics = summary.statistics.filled_to(region.volume(), format.has_fill_value);
        chunks.push((number, statistics));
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
