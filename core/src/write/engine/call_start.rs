//! The collective that starts every call. It advances commits, spreads failures to all ranks, and catches
//! ranks that make different calls.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::comm::{different_calls, first_error};
use crate::error::{Error, ErrorKind, Result};
use crate::system::signals::{Catcher, Stop};
use crate::write::commit::{Standing, Store, Written};

/// The thing that a call ends for the rank that makes it, whether the call succeeds or not.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ends {
    Nothing,
    File,
    Context,
}

/// The message that a rank sends to rank 0 at the start of a call.
#[derive(Serialize, Deserialize)]
struct Call {
    doing: String,
    file: Option<u64>,
    ends: Ends,
    refusal: Option<Error>,
    stop: Stop,
    /// This rank's progress in writing each file that is closing, and then the call's own file.
    written: Vec<Written>,
}

/// Rank 0's answer to all ranks.
#[derive(Serialize, Deserialize)]
enum Answer {
    Proceed(Stop, Vec<Standing>),
    /// Only some ranks have ended these files, or the context.
    Parted {
        error: Error,
        files: Vec<u64>,
        context: bool,
    },
}

/// The files, or the whole context, that only some ranks have left. A collective call on one of these would
/// hang, so every rank fails such a call without communicating. All ranks have the same record.
#[derive(Default)]
pub struct Partings {
    files: BTreeMap<u64, Error>,
    context: Option<Error>,
}

impl Partings {
    pub fn check(&self, file: Option<u64>) -> Result<()> {
        let of_file = file.and_then(|file| self.files.get(&file));
        of_file.or(self.context.as_ref()).cloned().map_or(Ok(()), Err)
    }

    pub fn any(&self) -> Option<Error> {
        self.files.values().next().cloned()
    }

    pub fn is_about_other_files(&self, file: u64, error: &Error) -> bool {
        self.check(Some(file)).is_ok() && self.files.values().any(|parting| parting == error)
    }

    pub(super) fn end_context(&mut self, error: Error) {
        self.context.get_or_insert(error);
    }
}

/// Returns the error for ranks that are not all making the same call on the same file.
fn find_mismatch(calls: &[Call]) -> Option<Error> {
    if let Some(rank) = calls.iter().position(|call| call.doing != calls[0].doing) {
        return Some(different_calls(&calls[0].doing, rank, &calls[rank].doing));
    }
    let rank = calls.iter().position(|call| call.file != calls[0].file)?;
    Some(Error::disagreement(format!(
        "ranks 0 and {rank} are using different files; all must make the same calls in the same order"
    )))
}

/// Does rank 0's part of the collective. `stores` are the files whose progress the calls report.
fn answer(calls: Vec<Call>, stores: &mut [&mut Store]) -> Result<Answer> {
    let refusal = first_error(calls.iter().map(|call| call.refusal.clone()).collect());
    if let Some(mismatch) = find_mismatch(&calls) {
        let fault = refusal.unwrap_or(mismatch);
        let files =
            Vec::from_iter(calls.iter().filter(|call| call.ends == Ends::File).filter_map(|call| call.file));
        let context = calls.iter().any(|call| call.ends == Ends::Context);
        if files.is_empty() && !context {
            return Err(fault);
        }
        let left = if context { "gpuwrite" } else { "the file" };
        let message = format!("{fault}. Some ranks have left {left}, so what was not committed is given up");
        let payload = fault.payload().map(<[u8]>::to_vec);
        let error = Error::disagreement(message).with_kind(ErrorKind::Communication).with_payload(payload);
        return Ok(Answer::Parted { error, files, context });
    }
    refusal.map_or(Ok(()), Err)?;
    let stop = calls.iter().map(|call| call.stop).max().unwrap_or_default();
    let mut ranks = Vec::from_iter(calls.into_iter().map(|call| call.written.into_iter()));
    let advance =
        |store: &mut &mut Store| store.advance(ranks.iter_mut().filter_map(Iterator::next).collect(), false);
    Ok(Answer::Proceed(stop, stores.iter_mut().map(advance).collect::<Result<_>>()?))
}

impl Engine {
    /// Collective. Starts a call. The ranks report how far they have written `own` (the caller's file, with
    /// its number) and the files that are closing, and rank 0 starts to commit what is written.
    ///
    /// Fails if `arguments` is an error on any rank, if background work for `own` has failed, or if the
    /// ranks are not all `doing` the same.
    pub fn start_call(
        &mut self,
        doing: &str,
        arguments: Result<()>,
        own: Option<(u64, &mut Store)>,
    ) -> Result<()> {
        self.start_last_call(Ends::Nothing, doing, arguments, own)
    }

    /// Works like `start_call`, for a call that may end a file or the context. If only some ranks end it,
    /// that is recorded in `partings`.
    pub fn start_last_call(
        &mut self,
        ends: Ends,
        doing: &str,
        arguments: Result<()>,
        own: Option<(u64, &mut Store)>,
    ) -> Result<()> {
        let (file, own) = own.unzip();
        self.partings.check(file)?;
        let closing = self.closing.remaining();
        let mut stores: Vec<&mut Store> = self.closing.stores.iter_mut().chain(own).collect();
        let call = Call {
            doing: doing.to_owned(),
            file,
            ends,
            refusal: arguments.err(),
            stop: self.catcher.as_ref().map_or(Stop::No, Catcher::caught),
            written: stores.iter_mut().map(|store| store.written()).collect(),
        };
        let standings = match self
            .comm
            .reduce_on_root("starting a call", Ok(call), |calls| answer(calls, &mut stores))?
        {
            Answer::Proceed(stop, standings) => {
                self.stop = stop;
                standings
            }
            Answer::Parted { error, files, context } => {
                self.partings.files.extend(files.into_iter().map(|file| (file, error.clone())));
                if context {
                    self.partings.end_context(error.clone());
                }
                return Err(error);
            }
        };
        let mut outcomes = stores.into_iter().zip(standings).map(|(store, standing)| store.accept(standing));
        let failed: Vec<bool> = outcomes.by_ref().take(closing).map(|outcome| outcome.is_err()).collect();
        let own = outcomes.next().unwrap_or(Ok(()));
        let mut failed = failed.into_iter();
        self.finish_closing(|store| failed.next().unwrap_or(false) || store.backlog() == 0);
        own
    }
}
