//! Tells every rank which blocks of which datasets the others hold.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::{Call, DOING};
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::layout::Region;

/// Each rank's blocks of one dataset.
pub(super) type BlockLayout = Vec<Vec<Region>>;

/// A value for each dataset, in which equal values are stored once. Most variables of a simulation have the
/// same decomposition, so each distinct list of blocks is sent only once.
#[derive(Serialize, Deserialize)]
pub(super) struct Distinct<T> {
    pub values: Vec<T>,
    /// Each dataset, in rising order, with the index of its value.
    pub datasets: Vec<(usize, usize)>,
}

impl<T: Clone + Eq + std::hash::Hash> FromIterator<(usize, T)> for Distinct<T> {
    fn from_iter<I: IntoIterator<Item = (usize, T)>>(items: I) -> Self {
        let (mut known, mut values) = (HashMap::new(), Vec::new());
        let mut index_of = |value: T| {
            *known.entry(value).or_insert_with_key(|value| {
                values.push(value.clone());
                values.len() - 1
            })
        };
        let datasets = items.into_iter().map(|(dataset, value)| (dataset, index_of(value))).collect();
        Self { values, datasets }
    }
}

/// Collective. Returns the layout of each dataset that any rank names. All ranks must pass the same `call`.
pub(super) fn share(
    comm: &Communicator,
    call: Call,
    mine: Result<Distinct<Vec<Region>>>,
) -> Result<Distinct<BlockLayout>> {
    comm.reduce_on_root(DOING, mine.map(|mine| (call, mine)), |ranks| {
        if let Some(rank) = ranks.iter().position(|rank| rank.0 != call) {
            return Err(Error::disagreement(format!(
                "rank {rank} is writing another dataset than rank 0, or with another call; all must do the same"
            )));
        }
        let mut holders = BTreeMap::<usize, Vec<(usize, usize)>>::new();
        for (rank, (_, theirs)) in ranks.iter().enumerate() {
            theirs.datasets.iter().for_each(|&(dataset, list)| holders.entry(dataset).or_default().push((rank, list)));
        }
        let Distinct { values, datasets } = holders.into_iter().collect();
        let layout = |holders: Vec<(usize, usize)>| {
            let mut layout = vec![Vec::new(); ranks.len()];
            holders.into_iter().for_each(|(rank, list)| layout[rank].clone_from(&ranks[rank].1.values[list]));
            layout
        };
        Ok(Distinct { values: values.into_iter().map(layout).collect(), datasets })
    })
}
