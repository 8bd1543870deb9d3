//! Chooses automatic chunks again at a dataset's first write, if no blocks were declared for it.

use super::planning::Plan;
use super::{Blocks, Write};
use crate::error::Result;
use crate::layout::{Census, Outline};

const DOING: &str = "choosing chunks";

impl Write<'_> {
    /// Collective, if the `plan` has first values that their dataset's chunks do not suit. Returns whether any
    /// chunks have changed, in which case the write needs a new plan.
    pub(super) fn adapt_chunks(&mut self, plan: &Plan, mine: &Blocks<'_>) -> Result<bool> {
        let budget = self.engine.budget;
        let mut unsuited = Vec::<(usize, &Census)>::new();
        for (dataset, plan) in plan.arrays.iter().filter(|(_, plan)| plan.census.blocks > 0) {
            let target = &mut self.targets[*dataset];
            if std::mem::take(&mut target.has_provisional_chunks)
                && target.definition.is_worth_adapting(&plan.census, budget)
            {
                unsuited.push((*dataset, &plan.census));
            }
        }
        if unsuited.is_empty() {
            return Ok(false);
        }
        // Blocks that are compressed elsewhere need the chunks of their recipe, so a rank with one sends no outline.
        let outline = |&(dataset, _): &(usize, _)| {
            let target = &self.targets[dataset];
            let blocks = mine.lists.get(&dataset).filter(|_| !target.has_rows());
            let blocks = Vec::from_iter(blocks.iter().flat_map(|list| list.regions.iter()));
            (!target.has_recipe).then(|| Outline::of_rank(&target.definition.grid.shape, &blocks))
        };
        let outlines = Vec::from_iter(unsuited.iter().map(outline));
        let file = self.pipeline.file()?;
        let changes = self.engine.comm.reduce_on_root(DOING, Ok(outlines), |ranks| {
            let mut changes = Vec::new();
            for (place, &(dataset, census)) in unsuited.iter().enumerate() {
                if let Some(outlines) =
                    ranks.iter().map(|rank| rank[place].clone()).collect::<Option<Vec<_>>>()
                {
                    let change = file.on_root()?.adapt_chunks(dataset, census, &outlines, budget)?;
                    changes.extend(change.map(|change| (dataset, change)));
                }
            }
            Ok(changes)
        })?;
        for (dataset, (definition, shard)) in &changes {
            file.writer.change_chunks(*dataset, definition, *shard);
            let known = &mut self.targets[*dataset].definition;
            *known = known.with_grid(definition.grid);
        }
        Ok(!changes.is_empty())
    }
}
