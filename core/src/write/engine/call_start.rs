//! The collective that starts every call. It advances commits, spreads failures to all ranks, and catches
//! ranks that make different calls.
//!
//! It is one all-reduce. Only if that shows something out of the ordinary do the ranks send rank 0 the details.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::comm::{different_calls, first_error, hash};
use crate::error::{Error, ErrorKind, Result};
use crate::system::signals::{Catcher, Stop};
use crate::write::commit::{Progress, Standing, Store, Written};

const DOING: &str = "starting a call";

/// The most files whose progress fits in the all-reduce: the call's own, and those that are closing.
const MOST_FILES: usize = 3;

/// Numbers that a call adds to the all-reduce for a purpose of its own.
pub type Votes = [i64; 6];

/// The numbers of which the all-reduce finds the least.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// A hash of the call and its file. The least `complement` is that of the greatest hash, so the two show whether
    /// the calls differ.
    call: i64,
    complement: i64,
    /// Whether the rank has nothing to report but these numbers.
    is_ordinary: i64,
    votes: Votes,
    files: [Progress; MOST_FILES],
}

const HEADER_NUMBERS: usize = size_of::<Header>() / size_of::<i64>();

/// The thing that a call ends for the rank that makes it, whether the call succeeds or not.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ends {
    Nothing,
    File,
    Context,
}

/// The details that a rank sends to rank 0.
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
        self.start_call_with(Ends::Nothing, doing, arguments.map(|()| Votes::default()), own).map(drop)
    }

    /// Works like `start_call`, and returns the least of each of the ranks' `votes`. The call may end a file or the
    /// context. If only some ranks end it, that is recorded in `partings`.
    pub fn start_call_with(
        &mut self,
        ends: Ends,
        doing: &str,
        votes: Result<Votes>,
        own: Option<(u64, &mut Store)>,
    ) -> Result<Votes> {
        let (file, own) = own.unzip();
        self.partings.check(file)?;
        let closing = self.closing.remaining();
        let mut stores: Vec<&mut Store> = self.closing.stores.iter_mut().chain(own).collect();
        let stop = self.catcher.as_ref().map_or(Stop::No, Catcher::caught);

        let progress: Option<Vec<Progress>> = stores.iter_mut().map(|store| store.progress()).collect();
        let progress = progress.filter(|all| all.len() <= MOST_FILES && votes.is_ok() && stop == Stop::No);
        let call = hash((doing, file)).cast_signed();
        let mut mine = Header {
            call,
            complement: !call,
            is_ordinary: progress.is_some().into(),
            votes: votes.clone().unwrap_or_default(),
            ..Header::default()
        };
        mine.files.iter_mut().zip(progress.into_iter().flatten()).for_each(|(slot, file)| *slot = file);
        let least: Header =
            bytemuck::cast(self.comm.minima::<HEADER_NUMBERS>(DOING, Ok(bytemuck::cast(mine)))?);
        if least.is_ordinary == 1 && least.call == !least.complement {
            self.stop = Stop::No;
            stores.into_iter().zip(least.files).for_each(|(store, least)| store.accept_progress(least));
            self.finish_closing(|store| store.backlog() == 0);
            return Ok(least.votes);
        }

        let written = stores.iter_mut().map(|store| store.written()).collect();
        let call = Call { doing: doing.to_owned(), file, ends, refusal: votes.err(), stop, written };
        let standings = match self.comm.reduce_on_root(DOING, Ok(call), |calls| answer(calls, &mut stores))? {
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
        own.map(|()| least.votes)
    }
}
