//! The errors that all ranks get when one has failed, or when the ranks disagree.

use crate::error::{Error, Result};

/// Fails unless the [digests](super::digest) of all ranks' arguments are equal.
pub(crate) fn check_same(doing: &str, digests: &[u64]) -> Result<()> {
    match digests.iter().position(|digest| *digest != digests[0]) {
        Some(rank) => Err(Error::disagreement(format!(
            "ranks 0 and {rank} passed different arguments when {doing}; all must pass the same"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn different_calls(of_rank_0: &str, rank: usize, theirs: &str) -> Error {
    Error::disagreement(format!(
        "rank 0 is {of_rank_0} while rank {rank} is {theirs}; all must make the same calls in the same order"
    ))
}

/// Returns the error of the lowest rank that failed. The error names that rank, unless all ranks failed
/// alike.
pub(crate) fn first_error(ranks: Vec<Option<Error>>) -> Option<Error> {
    let alike = ranks.iter().all(|failure| *failure == ranks[0]);
    let (rank, error) = ranks.into_iter().enumerate().find_map(|(rank, failure)| Some((rank, failure?)))?;
    Some(if alike { error } else { error.on_rank(rank) })
}
