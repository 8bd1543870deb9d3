//! Lists a Zarr store.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::contents::{Contents, Dataset, Fault};
use crate::codec::Statistics;
use crate::context::start_threads;
use crate::definition::Role;
use crate::error::Result;
use crate::read::{Member, Reader};
use crate::source::{Cells, Located, Selection, unreadable};
use crate::store::statistics::Logged;

impl Contents {
    pub fn of_zarr(path: &Path, with_chunks: bool) -> Result<Self> {
        let (reader, inode) = (Reader::without_context(path)?, path.metadata().map_err(unreadable)?.ino());
        let threads = start_threads(std::thread::available_parallelism().map_or(1, usize::from))?;
        let heading = reader.source().heading().clone();
        let mut contents = Self { inode, writer: heading.writer, steps: heading.steps, ..Self::default() };
        reader.source().walk(|name, member| {
            let faults = member.and_then(|member| match member {
                Member::Dataset => contents.add_array(&reader, &name, &threads, with_chunks),
                _ => Ok(Vec::new()),
            });
            let faults = faults.unwrap_or_else(|error| vec![error.message().to_owned()]);
            let object = Some(if name.is_empty() { "/".into() } else { name });
            contents.faults.extend(faults.into_iter().map(|fault| Fault { object: object.clone(), fault }));
            Ok(())
        })?;
        Ok(contents)
    }

    /// Gives the faults of its shards.
    fn add_array(
        &mut self,
        reader: &Reader,
        name: &str,
        threads: &rayon::ThreadPool,
        keep: bool,
    ) -> Result<Vec<String>> {
        let mut dataset = Dataset::new(reader.source().describe(name)?);
        let located = reader.source().locate(&dataset, &[&Selection::whole(&dataset.shape)], threads)?;
        let grid = dataset.cells()?;
        for found in &located.chunks {
            dataset.add(&grid.origin(&grid.cell(found.number)), found.file, found.entry, keep);
        }
        if !keep && self.writer.is_some() {
            let known = reader.source().statistics(&dataset, &located)?;
            self.in_shards.insert(name.to_owned(), as_log(dataset.role, &grid, &located, &known));
        }
        if !keep && dataset.is_series() {
            let series = reader.dataset(name)?;
            let counts =
                || Some(reader.read_all::<i64>(&series).ok()?.iter().map(|&count| count as f64).collect());
            dataset.series = reader.read_all(&series).ok().or_else(counts);
        }
        dataset.files = located.files;
        self.bytes += located.file_bytes;
        self.datasets.push(dataset);
        Ok(located.faults)
    }
}

/// The statistics of an array's chunks, by number, in the form that an HDF5 file's have.
fn as_log(role: Role, grid: &Cells, located: &Located, known: &HashMap<u64, Statistics>) -> Logged {
    let mut logged = Logged::default();
    if role != Role::Steps {
        logged.chunks = known.iter().map(|(&number, &found)| (number, found)).collect();
        return logged;
    }
    let per_step = grid.counts.iter().skip(1).product::<u64>().max(1);
    for step in located.chunks.chunk_by(|a, b| a.number / per_step == b.number / per_step) {
        let chunks = step.iter().map(|found| Some((found.number % per_step, *known.get(&found.number)?)));
        if let Some(chunks) = chunks.collect::<Option<BTreeMap<_, _>>>() {
            let number = step[0].number / per_step;
            logged
                .steps
                .insert(number, chunks.values().copied().fold(Statistics::default(), Statistics::and));
            logged.step_chunks.insert(number, chunks);
        }
    }
    logged
}
