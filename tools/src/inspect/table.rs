//! Formats text in columns.

use std::fmt;
use std::ops::Range;

/// Writes `rows` after an empty line. The columns in `left` are flush left, and the others flush right.
pub(super) fn write(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>], left: Range<usize>) -> fmt::Result {
    let widest = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(widest).map(|width| width.min(80)).collect();
    writeln!(f)?;
    rows.iter().try_for_each(|row| {
        let cell = |(column, (cell, &width)): (usize, (&String, &usize))| match left.contains(&column) {
            true => format!("{cell:width$}"),
            false => format!("{cell:>width$}"),
        };
        let cells: Vec<String> = row.iter().zip(&widths).enumerate().map(cell).collect();
        write!(f, "\n{}", cells.join("  ").trim_end())
    })
}
