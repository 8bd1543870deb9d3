//! The collectives that plan a write.
//!
//! Rank 0 first adds up a census of each dataset's blocks, whose size does not depend on their number. The ranks
//! then send their blocks to the arbiters of `layout::rendezvous`, and receive the verdicts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Call, DOING, Target, Write};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::layout::{Arbiters, Census, Regions, WritePlan, arbitrate};

/// One rank's share of a write to any number of datasets. All but the [`WritePlan`]s is the same on every rank.
#[derive(Clone)]
pub(super) struct Plan {
    /// The index of each dataset that any rank writes, in rising order, with this rank's share of it.
    pub arrays: Vec<(usize, Arc<WritePlan>)>,
    /// The number of exchanges in which the pieces of border chunks reach their owners.
    pub exchanges: usize,
    /// Whether the write gives only a part of any chunk.
    pub has_partial: bool,
}

impl Plan {
    /// Adds the plan of other datasets.
    pub fn add(&mut self, other: Self) {
        self.arrays.extend(other.arrays);
        self.arrays.sort_by_key(|array| array.0);
        self.exchanges = self.exchanges.max(other.exchanges);
        self.has_partial |= other.has_partial;
    }
}

/// The census of some datasets. Most variables of a simulation have the same blocks and chunks, and those share one
/// *layout*, which is planned once.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Survey {
    /// The index of each dataset, in rising order, with the index of its layout.
    datasets: Vec<(usize, usize)>,
    layouts: Vec<Census>,
}

/// Sends the messages of each layout to their ranks, in one exchange. Returns the messages for each layout, in
/// the order of their senders.
fn deliver<T: Serialize + DeserializeOwned>(
    comm: &Communicator,
    layouts: Vec<BTreeMap<usize, T>>,
) -> Result<Vec<Vec<(usize, T)>>> {
    let mut received = Vec::from_iter(layouts.iter().map(|_| Vec::new()));
    let mut outgoing = BTreeMap::<usize, Vec<(usize, T)>>::new();
    for (layout, messages) in layouts.into_iter().enumerate() {
        for (rank, message) in messages {
            outgoing.entry(rank).or_default().push((layout, message));
        }
    }
    for (rank, messages) in comm.send_sparse(outgoing)? {
        for (layout, message) in messages {
            received[layout].push((rank, message));
        }
    }
    Ok(received)
}

/// Returns the survey of one rank's `lists` of blocks.
fn own_survey(targets: &[Target], lists: &[(usize, &Regions)]) -> Survey {
    let mut survey = Survey::default();
    let mut known = HashMap::new();
    for &(dataset, regions) in lists {
        let grid = &targets[dataset].definition.grid;
        let next = survey.layouts.len();
        let layout = if lists.len() > 1 {
            *known.entry((regions, grid.shape, grid.chunk)).or_insert(next)
        } else {
            next
        };
        if layout == next {
            survey.layouts.push(Census::of(grid, regions));
        }
        survey.datasets.push((dataset, layout));
    }
    survey
}

impl Write<'_> {
    /// Does rank 0's part of the survey. Returns for each rank the survey of the whole write and, for each layout,
    /// the number of rows that lower ranks have.
    fn join_surveys(&self, ranks: Vec<(Call, Survey)>) -> Result<Vec<(Survey, Vec<u64>)>> {
        if let Some(rank) = ranks.iter().position(|rank| rank.0 != ranks[0].0) {
            return Err(Error::disagreement(format!(
                "rank {rank} is writing another dataset than rank 0, or with another call; all must do the same"
            )));
        }
        let mut holders = BTreeMap::<usize, Vec<(usize, usize)>>::new();
        for (rank, (_, theirs)) in ranks.iter().enumerate() {
            for &(dataset, layout) in &theirs.datasets {
                holders.entry(dataset).or_default().push((rank, layout));
            }
        }
        let mut all = Survey::default();
        let mut known = HashMap::new();
        let mut rows_below = vec![Vec::new(); ranks.len()];
        for (&dataset, holders) in &holders {
            let target = &self.targets[dataset];
            // The plan of these datasets depends on more than their blocks and chunks.
            let is_apart =
                target.has_rows() || target.large.is_some() || self.pipeline.unfinished.contains(&dataset);
            let next = all.layouts.len();
            let layout = if is_apart { next } else { *known.entry(holders).or_insert(next) };
            all.datasets.push((dataset, layout));
            if layout == next {
                let mut census = Census::of(&target.definition.grid, &Regions::default());
                rows_below.iter_mut().for_each(|rows| rows.push(0));
                for &(rank, theirs) in holders {
                    rows_below[rank][layout] = census.lengths.first().copied().unwrap_or(0);
                    census.add(&ranks[rank].1.layouts[theirs]);
                }
                all.layouts.push(census);
            }
        }
        Ok(rows_below.into_iter().map(|rows| (all.clone(), rows)).collect())
    }

    /// Collective. Plans a write, and changes nothing. `mine` has the call and this rank's blocks by rising dataset,
    /// or the error in this rank's arguments.
    pub(super) fn plan(&self, mine: Result<(Call, Vec<(usize, &Regions)>)>) -> Result<Plan> {
        let comm = &*self.engine.comm;
        let own = mine.as_ref().map(|(call, lists)| (*call, own_survey(self.targets, lists)));
        let (Survey { datasets, layouts }, rows_below) =
            comm.scatter_from_root(own.map_err(Clone::clone), |ranks| self.join_surveys(ranks))?;
        let lists = BTreeMap::from_iter(mine?.1);

        // Layouts are numbered in the order of their first datasets.
        let mut firsts = Vec::new();
        for &(dataset, layout) in &datasets {
            if layout == firsts.len() {
                firsts.push(dataset);
            }
        }
        let mut plans = Vec::new();
        let mut claims = Vec::new();
        for ((&dataset, mut census), rows_below) in firsts.iter().zip(layouts).zip(rows_below) {
            let target = &self.targets[dataset];
            let mut blocks = lists.get(&dataset).map_or_else(Regions::default, |&regions| regions.clone());
            let mut grid = target.definition.grid;
            if target.has_rows() {
                let appended = target.append(&mut census, &mut blocks, rows_below);
                grid = appended.map_err(|error| error.in_dataset(&target.definition.name))?;
            }
            let kept = target.kept.numbers_near(&grid, &census);
            let arbiters = Arbiters::new(&grid, &census, comm.size(), dataset as u64);
            let (plan, its_claims) = WritePlan::start(grid, census, blocks, kept, &arbiters);
            plans.push(plan);
            claims.push(its_claims);
        }

        let mut outcome = Ok(());
        let mut verdicts = Vec::new();
        for ((plan, &dataset), claims) in plans.iter().zip(&firsts).zip(deliver(comm, claims)?) {
            verdicts.push(arbitrate(&plan.grid, &claims, comm.size()).unwrap_or_else(|error| {
                outcome = outcome.clone().and(Err(error.in_dataset(&self.targets[dataset].definition.name)));
                BTreeMap::new()
            }));
        }
        let may_be_kept = |dataset: &usize| self.pipeline.unfinished.contains(dataset);
        if plans.iter().any(|plan| plan.census.has_borders) || firsts.iter().any(may_be_kept) {
            for (plan, verdicts) in plans.iter_mut().zip(deliver(comm, verdicts)?) {
                plan.accept(comm.rank(), verdicts.into_iter().map(|(_, verdicts)| verdicts).collect());
            }
        }
        for (plan, &dataset) in plans.iter_mut().zip(&firsts) {
            // Whichever rank joins the sub-chunks of a chunk must know what has been written.
            if self.targets[dataset].large.is_some() {
                plan.all_blocks = Some(comm.share(DOING, Ok(plan.blocks.iter().collect()))?);
            }
        }

        let plans = Vec::from_iter(plans.into_iter().map(Arc::new));
        let arrays =
            Vec::from_iter(datasets.into_iter().map(|(dataset, layout)| (dataset, plans[layout].clone())));
        let exchanges = self.exchanges_needed(&arrays);
        let has_partial = plans.iter().any(|plan| plan.partial_elements > 0);
        let least = comm.minima(DOING, outcome.map(|()| [-(exchanges as i64), -i64::from(has_partial)]))?;
        Ok(Plan { arrays, exchanges: -least[0] as usize, has_partial: least[1] < 0 })
    }
}
