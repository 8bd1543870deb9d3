//! Sends rank 0 the few elements that it needs itself: scalars, which have no chunks, and the rows at
//! either end of a write of particles.

use super::rewriting::round;
use super::{Array, DOING, Rows, Write, part_of};
use crate::buffer::View;
use crate::error::Result;
use crate::layout::Region;

impl Write<'_> {
    /// Collective. Writes the scalars, and grows the datasets of particles.
    pub(super) fn send_to_root(&mut self, arrays: &[Array<'_>]) -> Result<()> {
        let grows = |array: &Array<'_>| {
            array.growth.is_some() && array.grid.shape[0] > self.targets[array.dataset].rows.count
        };
        let concerned: Vec<&Array<'_>> =
            arrays.iter().filter(|array| array.grid.ndim() == 0 || grows(array)).collect();
        if concerned.is_empty() {
            return Ok(());
        }
        let wanted = concerned.iter().flat_map(|&array| {
            let regions = array
                .growth
                .as_ref()
                .map_or([Some(Region::whole(array.grid.shape)), None], |g| [g.head, g.tail]);
            regions.map(|region| (array, region))
        });
        let mut found = self.gather(wanted)?.into_iter();
        for array in concerned {
            let [first, mut second] = [(); 2].map(|()| found.next().unwrap_or_default());
            if let Some(growth) = &array.growth {
                let target = &mut self.targets[array.dataset];
                if let Some(tail) = growth.tail.filter(|_| target.may_mix_bounds()) {
                    // The next write will not round the tail, so the new rows are kept as the file has them.
                    let old = target.rows.count.saturating_sub(tail.start[0]) * target.definition.row_bytes();
                    round(&array.format, second.get_mut(old as usize..).unwrap_or_default());
                }
                let count = array.grid.shape[0];
                target.rows = Rows { count, tail: growth.tail.map(|_| second) };
                self.pipeline.file()?.writer.grow(array.dataset, count);
                if let Some(catalog) = self.pipeline.file()?.catalog() {
                    catalog.grow(array.dataset, &array.format, count, first);
                }
            } else if let Some(catalog) = self.pipeline.file()?.catalog().filter(|_| !first.is_empty()) {
                catalog.write_scalar(array.dataset, &array.format, first);
            }
        }
        Ok(())
    }

    /// Collective. Gives rank 0 all ranks' elements in each region, joined in the order of the ranks.
    fn gather<'a>(
        &mut self,
        wanted: impl Iterator<Item = (&'a Array<'a>, Option<Region>)>,
    ) -> Result<Vec<Vec<u8>>> {
        let (mut views, mut lengths) = (Vec::<View<'_>>::new(), Vec::<usize>::new());
        for (array, region) in wanted {
            let start = views.len();
            views.extend(
                array.held.iter().filter_map(|block| Some(part_of(block, &block.0.intersection(&region?)?))),
            );
            lengths.push(views[start..].iter().map(View::bytes).sum());
        }
        let (mut bytes, mut joined) = (Vec::new(), vec![Vec::new(); lengths.len()]);
        let mine = self.engine.encoder.download(&views, &mut bytes).map(|()| (lengths, bytes));
        self.engine.comm.reduce_on_root(DOING, mine, |ranks| {
            for (lengths, bytes) in &ranks {
                let mut rest = &bytes[..];
                for (all, &length) in joined.iter_mut().zip(lengths) {
                    all.extend_from_slice(rest.split_off(..length).unwrap_or_default());
                }
            }
            Ok(())
        })?;
        Ok(joined)
    }
}
