//! Sends rank 0 the little that it needs itself: scalars, which have no chunks, and the statistics of the first rows
//! in a write of particles.

use super::rounds::Rounds;
use super::{Array, Write};
use crate::codec::Statistics;
use crate::comm::{from_bytes, to_bytes};
use crate::error::Result;
use crate::layout::Region;

/// The places of a rank's scalars among those of the write, their bytes, and the rank's statistics of each head.
type Findings = (Vec<usize>, Vec<u8>, Vec<Statistics>);

impl Write<'_> {
    /// Collective, if the write has scalars or needs such statistics. This takes one gather, and the write's last
    /// collective carries any failure.
    pub(super) fn send_to_root(&mut self, rounds: &mut Rounds, arrays: &[Array<'_>]) -> Result<()> {
        let scalars = Vec::from_iter(arrays.iter().filter(|array| array.plan.grid.ndim() == 0));
        let heads = arrays.iter().filter_map(|array| Some((array, self.targets[array.dataset].head(array)?)));
        let heads = Vec::from_iter(heads);
        if scalars.is_empty() && heads.is_empty() {
            return Ok(());
        }
        let mine = rounds.note(self.findings(&scalars, &heads)).unwrap_or_default();
        let ranks = self.engine.comm.gather(&to_bytes(&mine)?)?;
        let Some(catalog) = self.pipeline.file()?.catalog() else { return Ok(()) };
        let mut statistics = vec![Statistics::default(); heads.len()];
        for message in ranks {
            let (places, bytes, theirs): Findings = from_bytes(&message)?;
            let mut bytes = bytes.into_iter();
            for Array { dataset, format, .. } in places.into_iter().map(|place| scalars[place]) {
                catalog.write_scalar(*dataset, format, bytes.by_ref().take(format.element_bytes).collect());
            }
            statistics.iter_mut().zip(theirs).for_each(|(all, theirs)| *all = all.and(theirs));
        }
        for ((array, _), statistics) in heads.iter().zip(statistics) {
            catalog.note_rows(array.dataset, statistics);
        }
        Ok(())
    }

    fn findings(&mut self, scalars: &[&Array<'_>], heads: &[(&Array<'_>, Region)]) -> Result<Findings> {
        let mut bytes = Vec::new();
        let views = Vec::from_iter(scalars.iter().flat_map(|array| array.views.iter()));
        self.engine.encoder.download(&views, &mut bytes)?;
        let places = (0..scalars.len()).filter(|&place| !scalars[place].views.is_empty()).collect();
        let statistics = heads.iter().map(|(array, head)| self.statistics_of(array, head));
        Ok((places, bytes, statistics.collect::<Result<_>>()?))
    }
}
