//! Defining datasets, and writing them and attributes.

use super::{File, Open};
use crate::attribute::Attribute;
use crate::block::Block;
use crate::context::Engine;
use crate::definition::{DatasetSpec, Definition, Kind, object_path};
use crate::error::{Error, Result};
use crate::group::{check_same, digest};
use crate::report::DatasetReport;
use crate::write::{Rows, Target, Write};

/// A dataset of a [`File`].
#[derive(Clone, Copy, Debug)]
pub struct Dataset {
    /// The context's number and the file's.
    file: (u64, u64),
    index: usize,
}

pub(super) struct Defined {
    pub target: Target,
    /// The steps, or the rows of particles, that are not this job's.
    pub inherited: u64,
}

impl Defined {
    /// Of its first axis in the file, if that grows.
    pub fn length(&self, steps: u64) -> u64 {
        if self.target.definition.kind == Kind::Particles { self.target.rows.count } else { steps }
    }

    pub fn report(&self, steps: u64, (chunks_stored, bytes_out): (u64, u64)) -> DatasetReport {
        let (definition, length) = (&self.target.definition, self.length(steps));
        let (grid, own) = (definition.grid, length - self.inherited);
        let (shape, chunk, bytes_in) = match definition.kind {
            Kind::Fixed => (grid.shape.to_vec(), grid.chunk.to_vec(), definition.bytes()),
            Kind::Steps => {
                let bytes = definition.bytes().saturating_mul(own);
                ([&[length], &grid.shape[..]].concat(), [&[1], &grid.chunk[..]].concat(), bytes)
            }
            Kind::Particles => {
                (grid.with_length(length).shape.to_vec(), grid.chunk.to_vec(), definition.row_bytes() * own)
            }
        };
        DatasetReport {
            name: definition.name.clone(),
            kind: definition.kind,
            shape,
            dtype: definition.dtype,
            chunks: definition.is_chunked().then_some(chunk),
            codec: definition.format.codec,
            bytes_in,
            bytes_out,
            chunks_stored,
        }
    }
}

const DEFINING: &str = "defining a dataset";

impl File {
    /// Adds a dataset. Until they are written, its elements have the fill value.
    ///
    /// In a file that is being appended to, this finds the dataset of that name if there is one. Its
    /// kind, type and shape must be the same, and it keeps its chunks and codec.
    pub fn create_dataset(&mut self, spec: &DatasetSpec) -> Result<Dataset> {
        self.state.run(&mut self.context.engine(), DEFINING, Ok(()), |file, engine| {
            file.define(engine, spec).map_err(|error| error.in_dataset(&spec.name))
        })
    }

    /// Sets an attribute of a dataset, of a group, or with `"/"` of the file. An `object` that does
    /// not exist is made as a group.
    pub fn set_attribute(&mut self, object: &str, name: &str, value: impl Into<Attribute>) -> Result<()> {
        const DOING: &str = "setting an attribute";
        let value = value.into();
        self.attempt(DOING, |file, engine| {
            let arguments = value.check(name).and(object_path(object)).map(|path| (path, name, &value));
            engine.group.if_same(DOING, arguments, || {
                file.pipeline.store.on_root()?.set_attribute(object_path(object)?, name.into(), value.clone())
            })
        })
    }

    /// Writes this rank's `blocks`, of which it may have any number. No two blocks of a write may
    /// overlap, on any ranks. Elements outside them keep their values.
    ///
    /// Blocks whose borders are those of chunks are the fastest. Otherwise the pieces of each cut
    /// chunk are sent to the rank that has most of it.
    ///
    /// On return the blocks are compressed and free for reuse, and their bytes go to the file in the
    /// background. If that fails, the next call says so. While earlier writes still fill the working
    /// memory, this waits.
    pub fn write(&mut self, dataset: Dataset, blocks: &[Block<'_>]) -> Result<()> {
        self.attempt("writing", |file, engine| file.write(engine, dataset, blocks, true))
    }

    /// The stream-ordered form of [`write`](Self::write): it queues the kernels, and makes each
    /// block's stream wait for them. Later work on that stream may change the block at once. Anything
    /// else may after the next [`end_step`](Self::end_step), [`flush`](Self::flush) or close, which wait
    /// for the kernels. Blocks on the host are free on return.
    pub fn write_async(&mut self, dataset: Dataset, blocks: &[Block<'_>]) -> Result<()> {
        self.attempt("writing", |file, engine| file.write(engine, dataset, blocks, false))
    }

    pub(crate) fn definition(&self, dataset: Dataset) -> &Definition {
        &self.state.datasets[dataset.index].target.definition
    }

    /// Collective. For each name, whether an earlier job has left a dataset there.
    pub(crate) fn inherits(&mut self, names: &[String]) -> Result<Vec<bool>> {
        self.context.engine().group.decide(DEFINING, Ok(()), |_| {
            let catalog = self.state.pipeline.store.on_root()?;
            Ok(names.iter().map(|name| catalog.inherits(name)).collect())
        })
    }
}

impl Open {
    fn define(&mut self, engine: &Engine, spec: &DatasetSpec) -> Result<Dataset> {
        let mine = spec.regions().and_then(|regions| Ok((digest(Ok(spec))?, regions)));
        let (definition, rows): (Definition, Option<u64>) = engine.group.decide(DEFINING, mine, |ranks| {
            let (digests, regions): (Vec<u64>, Vec<_>) = ranks.into_iter().unzip();
            check_same(DEFINING, &digests)?;
            let wanted = Definition::new(spec, &regions.concat(), engine.budget)?;
            self.pipeline.store.on_root()?.define(wanted, engine.budget)
        })?;
        let index = self.datasets.len();
        let was_written = rows.is_some() && definition.kind != Kind::Steps;
        let target = Target { index, definition, was_written, rows: Rows::stored(rows.unwrap_or(0)) };
        let mut defined = Defined { target, inherited: 0 };
        defined.inherited = defined.length(self.steps.count);
        self.datasets.push(defined);
        Ok(Dataset { file: (engine.id, self.id), index })
    }

    fn write(
        &mut self,
        engine: &mut Engine,
        dataset: Dataset,
        blocks: &[Block<'_>],
        blocking: bool,
    ) -> Result<()> {
        if dataset.file != (engine.id, self.id) {
            return engine.group.agree("writing", Err(Error::invalid("the dataset belongs to another file")));
        }
        let target = &mut self.datasets[dataset.index].target;
        let name = target.definition.name.clone();
        if target.definition.kind != Kind::Fixed && self.step_time.is_none() {
            let outside = Error::invalid("this dataset is written within a step; begin one first");
            return engine.group.agree("writing", Err(outside.in_dataset(&name)));
        }
        let write = Write { engine, pipeline: &mut self.pipeline, target, blocking };
        write.run(blocks).map_err(|error| error.in_dataset(&name))
    }
}
