//! Typed collectives that carry errors.
//!
//! Each takes this rank's *result*, and if any rank has failed, all ranks return the same error. So a rank
//! that fails goes on to the next collective instead of returning early, and no other rank is left waiting.
//!
//! Each starts with one all-reduce of a fixed length, the *header*. Ranks that make different calls
//! therefore never mismatch the transport's collectives: the header shows every rank that something is wrong,
//! and only then do they send rank 0 the details. `doing` names the operation for that purpose. The collectives
//! that take no `doing` have no header, and are for ranks that are known to be at the same point of one call.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Communicator;
use super::faults::{check_same, different_calls, first_error};
use crate::error::{Error, ErrorKind, Result};

/// The most values that a header can reduce for its caller.
const MOST_VALUES: usize = 25;

/// The collectives that follow a header. The ranks must agree on these too.
#[derive(Hash)]
enum Sequel {
    Nothing,
    Broadcast,
    GatherAndBroadcast,
}

impl Communicator<'_> {
    /// Returns the least value that any rank has in each place. This takes one all-reduce.
    pub(crate) fn minima<const N: usize>(&self, doing: &str, mine: Result<[i64; N]>) -> Result<[i64; N]> {
        self.reduce_header(doing, Sequel::Nothing, mine.map(|values| (0, values)))
    }

    /// Returns, for each flag, whether any rank has set it. This takes one all-reduce.
    pub(crate) fn any<const N: usize>(&self, doing: &str, mine: Result<[bool; N]>) -> Result<[bool; N]> {
        let least = self.minima(doing, mine.map(|flags| flags.map(|flag| i64::from(!flag))))?;
        Ok(least.map(|value| value == 0))
    }

    /// Returns this rank's own value, if all ranks succeeded. This takes one all-reduce.
    pub fn all_succeed<T>(&self, doing: &str, mine: Result<T>) -> Result<T> {
        self.minima(doing, mine.as_ref().map(|_| []).map_err(Error::clone))?;
        mine
    }

    /// Runs `on_root` on rank 0, if all ranks passed the same `arguments`, and gives its result to all ranks.
    pub fn if_same<U: Serialize + DeserializeOwned>(
        &self,
        doing: &str,
        arguments: Result<impl Serialize>,
        on_root: impl FnOnce() -> Result<U>,
    ) -> Result<U> {
        self.reduce_header(doing, Sequel::Broadcast, digest(arguments).map(|digest| (digest, [])))?;
        self.broadcast_result(on_root)
    }

    /// Gathers every rank's value, lets rank 0 work out an answer, and gives that answer to all ranks.
    pub fn reduce_on_root<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &self,
        doing: &str,
        mine: Result<T>,
        on_root: impl FnOnce(Vec<T>) -> Result<U>,
    ) -> Result<U> {
        let mine = mine.and_then(|value| to_bytes(&value));
        let status = mine.as_ref().map(|_| (0, [])).map_err(Error::clone);
        self.reduce_header(doing, Sequel::GatherAndBroadcast, status)?;
        let messages = self.gather(&mine?)?;
        self.broadcast_result(|| on_root(all_from_bytes(&messages)?))
    }

    /// Gathers every rank's value, lets rank 0 work out an answer for each rank, and gives each rank its own.
    /// This takes one gather and one scatter. Rank 0's value and answer are not serialised.
    pub fn scatter_from_root<T: Serialize + DeserializeOwned, U: Serialize + DeserializeOwned>(
        &self,
        mine: Result<T>,
        on_root: impl FnOnce(Vec<T>) -> Result<Vec<U>>,
    ) -> Result<U> {
        if self.rank() != 0 {
            self.gather(&to_bytes(&mine)?)?;
            return from_bytes(&self.scatter(Vec::new())?)?;
        }
        let messages = self.gather(&[])?;
        let theirs = messages.iter().skip(1).map(|bytes| from_bytes::<Result<T>>(bytes)?);
        let values: Vec<Result<T>> = std::iter::once(mine).chain(theirs).collect();
        let answers = match first_error(values.iter().map(|value| value.as_ref().err().cloned()).collect()) {
            Some(error) => Err(error),
            None => on_root(values.into_iter().flatten().collect()).map_err(|error| self.as_roots(error)),
        };
        let packed = answers.and_then(|answers| {
            let others = answers.iter().skip(1).map(|answer| to_bytes(&Result::<&U>::Ok(answer)));
            let parts: Vec<Vec<u8>> = std::iter::once(Ok(Vec::new())).chain(others).collect::<Result<_>>()?;
            let own = answers.into_iter().next().filter(|_| parts.len() == self.size());
            Ok((own.ok_or_else(|| Error::internal("rank 0 has not one answer for each rank"))?, parts))
        });
        match packed {
            Ok((own, parts)) => self.scatter(parts).map(|_| own),
            Err(error) => {
                self.scatter(vec![to_bytes(&Result::<()>::Err(error.clone()))?; self.size()]).and(Err(error))
            }
        }
    }

    /// Sends each value to the rank under which it is listed, and returns the values for this rank by their
    /// senders. A value that a rank sends to itself is not serialised.
    pub fn send_sparse<T: Serialize + DeserializeOwned>(
        &self,
        mut outgoing: BTreeMap<usize, T>,
    ) -> Result<BTreeMap<usize, T>> {
        if self.size() == 1 {
            return Ok(outgoing);
        }
        let own = outgoing.remove_entry(&self.rank());
        let packed = outgoing.into_iter().map(|(rank, value)| Ok((rank, to_bytes(&value)?)));
        let incoming = self.exchange_sparse(packed.collect::<Result<_>>()?)?;
        incoming.into_iter().map(|(rank, bytes)| Ok((rank, from_bytes(&bytes)?))).chain(own.map(Ok)).collect()
    }

    /// Gives every rank all ranks' values.
    pub fn share<T: Serialize + DeserializeOwned>(&self, doing: &str, mine: Result<T>) -> Result<Vec<T>> {
        self.reduce_on_root(doing, mine, Ok)
    }

    /// Checks that all ranks have succeeded, are in the same operation, and have the same arguments. `mine`
    /// has the digest of the arguments, and values of which the minima are returned.
    fn reduce_header<const N: usize>(
        &self,
        doing: &str,
        sequel: Sequel,
        mine: Result<(u64, [i64; N])>,
    ) -> Result<[i64; N]> {
        const { assert!(N <= MOST_VALUES) };
        let (arguments, values) = *mine.as_ref().unwrap_or(&(0, [0; N]));
        if self.size() == 1 {
            return mine.map(|_| values);
        }
        // The least complement is the complement of the greatest call, so the two show whether calls differ.
        let call = hash((doing, sequel, arguments)) as i64;
        let mut header = [0; 3 + MOST_VALUES];
        header[..3].copy_from_slice(&[call, !call, i64::from(mine.is_ok())]);
        header[3..][..N].copy_from_slice(&values);
        self.all_reduce_min(&mut header)?;
        match header {
            [least, complement, 1, minima @ ..] if least == !complement => {
                Ok(std::array::from_fn(|place| minima[place]))
            }
            _ => self.find_fault(doing, mine.err(), arguments),
        }
    }

    /// Returns the error for a header that has shown a failure or a disagreement.
    fn find_fault<T>(&self, doing: &str, failure: Option<Error>, arguments: u64) -> Result<T> {
        let messages = self.gather(&to_bytes(&(doing, failure, arguments))?)?;
        self.broadcast_result(|| {
            let ranks: Vec<(String, Option<Error>, u64)> = all_from_bytes(&messages)?;
            if let Some(error) = first_error(ranks.iter().map(|rank| rank.1.clone()).collect()) {
                return Ok(Err(error));
            }
            if let Some(rank) = ranks.iter().position(|rank| rank.0 != doing) {
                return Ok(Err(different_calls(doing, rank, &ranks[rank].0)));
            }
            Ok(check_same(doing, &Vec::from_iter(ranks.iter().map(|rank| rank.2))))
        })??;
        Err(Error::disagreement(format!(
            "the ranks are at different points of {doing}; all must make the same calls in the same order"
        )))
    }

    /// Runs `on_root` on rank 0, and gives its result to all ranks.
    fn broadcast_result<U: Serialize + DeserializeOwned>(
        &self,
        on_root: impl FnOnce() -> Result<U>,
    ) -> Result<U> {
        let answer = match self.rank() {
            0 => to_bytes(&on_root().map_err(|error| self.as_roots(error)))?,
            _ => Vec::new(),
        };
        from_bytes(&self.broadcast(answer)?)?
    }

    /// Names rank 0 in an error of the work that it does for all ranks, if the error is that rank's own.
    fn as_roots(&self, error: Error) -> Error {
        if self.size() > 1 && error.kind() == ErrorKind::Io { error.on_rank(0) } else { error }
    }
}

pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(Error::internal)
}

pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(Error::internal)
}

fn all_from_bytes<T: DeserializeOwned>(messages: &[Vec<u8>]) -> Result<Vec<T>> {
    messages.iter().map(|bytes| from_bytes(bytes)).collect()
}

/// Returns a hash that stands for `arguments` when the ranks compare their arguments.
pub(crate) fn digest(arguments: Result<impl Serialize>) -> Result<u64> {
    Ok(hash(to_bytes(&arguments?)?))
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
