//! Writing blocks that other processes have compressed.

use super::{Compressed, Dataset, File, Recipe};
use crate::error::{Error, Result};
use crate::model::definition::Kind;
use crate::write::pipeline::Write;

impl File {
    /// Returns the recipe with which a process that has not opened the file can
    /// [compress](crate::Context::compress) blocks of a dataset. Scalars and particles have no recipe.
    ///
    /// If the dataset may be rounded and has not been written, this call settles its rounding as a first
    /// write would, and is collective. No values are at hand to show that a dataset with one axis is not
    /// monotonic, so a file-wide setting leaves such a dataset exact unless part of it is written first.
    ///
    /// A recipe includes any range that has been [given](Self::set_range), and its blocks can be written only
    /// while that range holds.
    pub fn recipe(&mut self, dataset: Dataset) -> Result<Recipe> {
        let engine = &mut *self.engine.lock();
        let definition = self.state.find(dataset)?;
        if definition.kind == Kind::Particles || definition.grid.ndim() == 0 {
            let message =
                "scalars and particles cannot be compressed apart from the file; write them directly";
            return Err(Error::invalid(message).in_dataset(&definition.name));
        }
        if self.state.datasets[dataset.index].unsettled.is_some() {
            const DOING: &str = "taking a recipe";
            self.state.run(engine, DOING, Ok(()), |file, engine| {
                engine.comm.if_same(DOING, Ok(dataset.index), || Ok(()))?;
                file.note_unsealed();
                file.pipeline.settle_rounding(engine, &mut file.datasets, &[dataset.index], Ok(vec![None]))
            })?;
        }
        let target = &mut self.state.datasets[dataset.index];
        target.has_recipe = true;
        Ok(Recipe(target.with_given_range()))
    }

    /// Works like [`write`](Self::write), for blocks that were compressed with this dataset's
    /// [`recipe`](Self::recipe). A block may be given again, in this call or a later one, and then replaces
    /// its earlier copy.
    ///
    /// Whole chunks go to the file as they are, in the background. The call waits while the chunks of
    /// earlier calls take over half the working memory. The pieces of other chunks are decoded, put
    /// together and compressed here.
    pub fn write_compressed(&mut self, dataset: Dataset, blocks: &[Compressed]) -> Result<()> {
        self.attempt("writing compressed blocks", |file, engine| {
            file.note_unsealed();
            let mine = file.writable(dataset).map(|dataset| (dataset, blocks));
            Write { engine, pipeline: &mut file.pipeline, targets: &mut file.datasets, blocking: true }
                .run_compressed(mine)?;
            file.datasets[dataset.index].has_provisional_chunks = false;
            file.note_written(dataset.index);
            Ok(())
        })
    }
}
