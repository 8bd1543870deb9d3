//! One rank's side of the parts: it takes the rank's chunks to their leaders, and runs the parts that it leads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::{PartFiles, address_in};
use super::index::Lengths;
use super::leader::{Ending, LedPart};
use super::shares::{PartRun, SharedDataset, runs_of};
use super::teams::Teams;
use crate::comm::Communicator;
use crate::error::{Error, Result};
use crate::format::hdf5::write::metadata::Hdf5Metadata;
use crate::format::hdf5::write::placing::Allocator;
use crate::format::hdf5::write::request::{Request, parts_of};
use crate::format::writing::queue::Run;
use crate::format::writing::{
    ChunkList, Defined, Epoch, Home, JointCommit, OnRoot, PartWriting, Ranks, TallyChange,
};
use crate::layout::{Assignment, Dims, PartBox, Region};
use crate::model::definition::{Definition, Kind};
use crate::storage::Extent;

const PLACING: &str = "placing chunks";

/// A rank's questions to the leaders, or their answers, by the part that each is about.
type ByPart<T> = BTreeMap<u32, T>;

pub(crate) struct PartsWriter {
    pub(super) teams: Teams,
    /// The ranks of this rank's team, if the communicator could be split.
    pub(super) team: Option<Box<Communicator<'static>>>,
    pub(super) led: Vec<LedPart>,
    pub files: Arc<PartFiles>,
    pub(super) joint_commit: Arc<JointCommit>,
    pub(super) datasets: Vec<SharedDataset>,
    /// The last epoch that is sealed.
    pub(super) sealed: Epoch,
}

impl PartsWriter {
    /// Adds the dataset with the next index.
    pub fn define(&mut self, defined: &Defined) -> Result<()> {
        let index = self.datasets.len();
        self.datasets.push(SharedDataset::new(defined, self.sealed.number + 1));
        let dataset = &self.datasets[index];
        self.led.iter_mut().for_each(|part| part.define(dataset));
        let Home::Parts(role, assignment) = &dataset.home else { return Ok(()) };
        let holders = assignment.as_ref().map(Assignment::parts).unwrap_or_default();
        for part in self.led.iter_mut().filter(|part| part.number == 0 || holders.contains(&part.number)) {
            match defined.rows {
                Some(_) => part.continue_share(index, dataset)?,
                None => part.add_share(index, dataset, *role),
            }
        }
        Ok(())
    }

    /// Gives a dataset that has no values yet the chunks of `definition`.
    pub fn change_chunks(&mut self, index: usize, definition: &Definition) {
        let dataset = &mut self.datasets[index];
        dataset.share = dataset.share.with_grid(definition.grid);
        self.led.iter_mut().for_each(|part| part.change_chunks(index, dataset));
    }

    /// Collective. Divides among the parts each dataset that is in any rank's `lists`, and has no assignment yet.
    fn assign(&mut self, comm: &Communicator, lists: &[ChunkList]) -> Result<()> {
        let mut first_chunks = BTreeMap::<usize, Vec<Region>>::new();
        for (index, boxes) in lists.iter().flat_map(|list| &list.chunk_boxes) {
            if self.datasets[*index].is_unassigned() {
                first_chunks.entry(*index).or_default().extend(boxes);
            }
        }
        let mine = Vec::from_iter(first_chunks.keys().copied());
        let indices: BTreeSet<usize> =
            comm.reduce_on_root(PLACING, Ok(mine), |all| Ok(all.into_iter().flatten().collect()))?;
        let wanted = |index: &usize| {
            let dataset = &mut self.datasets[*index];
            let grid = dataset.share.grid;
            dataset.want(
                &mut first_chunks.get(index).into_iter().flatten().map(|chunks| grid.elements_in(chunks)),
            );
            std::mem::take(&mut dataset.wanted)
        };
        let mine = Vec::from_iter(indices.iter().map(wanted));
        let parts = self.teams.parts();
        let assignments: Vec<Assignment> = comm.reduce_on_root(PLACING, Ok(mine), |ranks| {
            let assign = |(place, &index): (usize, &usize)| {
                let of_rank = |(rank, &home): (&Vec<Vec<Region>>, &u32)| {
                    Vec::from_iter(rank[place].iter().map(|&chunks| (home, chunks)))
                };
                let wanted: Vec<PartBox> = ranks.iter().zip(&self.teams.homes).flat_map(of_rank).collect();
                self.datasets[index].assign(wanted, parts)
            };
            Ok(indices.iter().enumerate().map(assign).collect())
        })?;
        for (index, assignment) in indices.into_iter().zip(assignments) {
            let dataset = &mut self.datasets[index];
            let Home::Parts(role, _) = dataset.home else { continue };
            let holders = assignment.parts();
            for part in self.led.iter_mut().filter(|part| holders.contains(&part.number)) {
                part.add_share(index, dataset, role);
            }
            if let Some(first) = self.led.first().filter(|part| part.number == 0) {
                first.add_map(dataset, role, assignment.clone(), self.sealed.steps);
            }
            dataset.home = Home::Parts(role, Some(assignment));
        }
        Ok(())
    }

    /// Returns whether a question about `part` would have to leave the team of `rank`.
    fn is_foreign(&self, part: u32, rank: usize) -> bool {
        self.teams.leader_of(part) != self.teams.leader_of(self.teams.homes[rank])
    }

    /// Collective. Takes each of this rank's `questions` to the leader of its part, and returns the answers. On
    /// the leader, `answer` gets a part's number, with its questions and the ranks that have asked them. Unless
    /// any rank's question `is_foreign`, each team communicates only within itself. Only the ranks that have
    /// asked a failing leader get its error.
    fn ask_leaders<Q: Serialize + DeserializeOwned, A: Serialize + DeserializeOwned>(
        (comm, team): (&Communicator, Option<&Communicator>),
        teams: &Teams,
        is_foreign: bool,
        questions: ByPart<Q>,
        mut answer: impl FnMut(u32, &[usize], Vec<Q>) -> Result<Vec<A>>,
    ) -> Result<ByPart<A>> {
        let mut answer_all = |asked: Vec<(usize, ByPart<Q>)>| {
            let mut by_part = ByPart::<(Vec<usize>, Vec<Q>)>::new();
            let mut answers = BTreeMap::<usize, ByPart<A>>::new();
            for (rank, questions) in asked {
                for (part, question) in questions {
                    by_part.entry(part).or_default().extend([(rank, question)]);
                }
            }
            for (part, (ranks, questions)) in by_part {
                for (&rank, found) in ranks.iter().zip(answer(part, &ranks, questions)?) {
                    answers.entry(rank).or_default().insert(part, found);
                }
            }
            Result::<_>::Ok(answers)
        };
        if let Some(team) = team.filter(|_| !is_foreign) {
            return team.scatter_from_root(Ok((comm.rank(), questions)), |asked| {
                let ranks = Vec::from_iter(asked.iter().map(|(rank, _)| *rank));
                let mut answers = answer_all(asked)?;
                Ok(ranks.iter().map(|rank| answers.remove(rank).unwrap_or_default()).collect())
            });
        }
        let mut outgoing = BTreeMap::<usize, ByPart<Q>>::new();
        for (part, question) in questions {
            outgoing.entry(teams.leader_of(part)).or_default().insert(part, question);
        }
        let asked = Vec::from_iter(comm.send_sparse(outgoing)?);
        let ranks = Vec::from_iter(asked.iter().map(|(rank, _)| *rank));
        let answers: BTreeMap<usize, Result<ByPart<A>>> = match answer_all(asked) {
            Ok(answers) => answers.into_iter().map(|(rank, answers)| (rank, Ok(answers))).collect(),
            Err(error) => ranks.into_iter().map(|rank| (rank, Err(error.clone()))).collect(),
        };
        let answers = comm.send_sparse(answers)?.into_values().collect::<Result<Vec<_>>>()?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Collective. Has the leaders allocate file space for this rank's batches, and returns the places of each
    /// batch's bytes. `main` is the main file's allocator, and `counts` has each dataset's number of chunks along
    /// each axis. All ranks get the outer error, but only some get the inner one.
    pub fn place(
        &mut self,
        ranks: &mut Ranks<'_>,
        main: Option<&Allocator>,
        counts: &[Dims],
        lists: Result<Vec<ChunkList>>,
    ) -> Result<Result<Vec<Vec<Run>>>> {
        let comm = ranks.comm;
        let parts = self.teams.parts();
        let epoch = self.sealed.number + 1;
        let (batches, is_foreign, rewrites) = loop {
            let mine = lists.as_deref().unwrap_or_default();
            let batches = Vec::from_iter(mine.iter().map(|list| runs_of(list, &self.datasets, parts)));
            let datasets =
                || mine.iter().flat_map(|list| &list.chunk_boxes).map(|(index, _)| &self.datasets[*index]);
            let flags = [
                datasets().any(SharedDataset::is_unassigned),
                batches.iter().flatten().any(|run| self.is_foreign(run.part, comm.rank())),
                datasets().any(|dataset| dataset.share.kind == Kind::Fixed && dataset.first_epoch < epoch),
            ];
            match comm.any(PLACING, lists.as_ref().map(|_| flags).map_err(Error::clone))? {
                [true, ..] => self.assign(comm, mine)?,
                [false, is_foreign, rewrites] => break (batches, is_foreign, rewrites),
            }
        };
        if let Some(root) = ranks.root.as_ref().filter(|_| rewrites) {
            root.metadata.later(move |committer| {
                committer.metadata_as::<Hdf5Metadata>()?.membership().map(|set| set.note_rewrite(epoch))
            });
        }

        let mut requests = ByPart::<Request>::new();
        let mut ask = |PartRun { part, list }| {
            requests.entry(part).or_default().push(parts_of(list, counts));
            part
        };
        let order: Vec<Vec<u32>> =
            batches.into_iter().map(|runs| runs.into_iter().map(&mut ask).collect()).collect();
        let (page, transfer) = (ranks.node.alignment, ranks.budget.transfer() as u64);
        let Self { teams, team, led, sealed, .. } = self;
        let allocate = |number: u32, askers: &[usize], requests: Vec<Request>| {
            let askers = askers.iter().copied();
            let placements = match (led.iter_mut().find(|part| part.number == number), main) {
                (Some(part), _) => {
                    part.open_step(
                        requests.iter().flatten().flatten().map(|chunks| chunks.dataset),
                        sealed.steps,
                    );
                    let mut root = OnRoot { metadata: &part.thread, datasets: &mut part.records, epoch };
                    part.allocator.place(&mut root, askers.zip(requests).collect(), page, transfer)
                }
                (None, Some(main)) => {
                    main.place(ranks.on_root()?, askers.zip(requests).collect(), page, transfer)
                }
                (None, None) => Err(Error::internal("a request has gone to the wrong leader")),
            };
            Ok(placements?.into_iter().map(|placement| placement.batches).collect())
        };
        let placed = Self::ask_leaders((comm, team.as_deref()), teams, is_foreign, requests, allocate);
        Ok(placed.map(|placed: ByPart<Vec<Vec<Run>>>| {
            let mut placed: ByPart<_> =
                placed.into_iter().map(|(part, runs)| (part, runs.into_iter())).collect();
            let mut next_of = |part: u32| {
                let runs = placed.get_mut(&part).and_then(Iterator::next).into_iter().flatten();
                runs.map(move |run| Run { address: address_in(part, run.address), ..run })
            };
            order.into_iter().map(|parts| parts.into_iter().flat_map(&mut next_of).collect()).collect()
        }))
    }

    /// Collective. Returns where the set has each chunk in `mine`, which lists dataset indices and chunk numbers.
    /// Also returns whether any rank has found a chunk.
    pub fn find(
        &mut self,
        ranks: &mut Ranks<'_>,
        mine: &[(usize, u64)],
    ) -> Result<(Vec<Option<Extent>>, bool)> {
        const DOING: &str = "reading chunks back";
        let comm = ranks.comm;
        let part_of = |&(index, number): &(usize, u64)| {
            let dataset = &self.datasets[index];
            dataset.part_of(&dataset.share.grid.coords(number), self.teams.parts())
        };
        let order = Vec::from_iter(mine.iter().map(part_of));
        let mut questions = ByPart::<Vec<(usize, u64)>>::new();
        order.iter().zip(mine).for_each(|(part, chunk)| questions.entry(*part).or_default().push(*chunk));
        let [is_foreign] =
            comm.any(DOING, Ok([questions.keys().any(|&part| self.is_foreign(part, comm.rank()))]))?;
        let Self { teams, team, led, .. } = self;
        let look_up = |number: u32, _: &[usize], asked: Vec<Vec<(usize, u64)>>| {
            let records = match led.iter_mut().find(|part| part.number == number) {
                Some(part) => &mut part.records[..],
                None => &mut *ranks.on_root()?.datasets,
            };
            let mut find = |(dataset, chunk): (usize, u64)| {
                let extent = records[dataset].stored.find(chunk)?;
                Some(Extent { address: address_in(number, extent.address), ..extent })
            };
            Ok(asked.into_iter().map(|chunks| Vec::from_iter(chunks.into_iter().map(&mut find))).collect())
        };
        let found = Self::ask_leaders((comm, team.as_deref()), teams, is_foreign, questions, look_up);
        let any_here = found.as_ref().map(|found| [found.values().flatten().any(Option::is_some)]);
        let [is_any_stored] = comm.any(DOING, any_here.map_err(Error::clone))?;
        let mut found: ByPart<_> =
            found?.into_iter().map(|(part, extents)| (part, extents.into_iter())).collect();
        Ok((order.iter().map(|part| found.get_mut(part)?.next()?).collect(), is_any_stored))
    }

    /// Collective. Gives the parts the `lengths` that the main file has committed.
    pub(super) fn cut_to(&mut self, comm: &Communicator, lengths: &Lengths) -> Result<()> {
        self.sealed.steps = lengths.steps;
        let by_name: HashMap<&str, u64> =
            lengths.datasets.iter().map(|(name, length)| (&name[..], *length)).collect();
        for dataset in self.datasets.iter_mut().filter(|dataset| dataset.share.kind == Kind::Particles) {
            dataset.rows = by_name.get(&dataset.name[..]).copied().unwrap_or(0);
            dataset.ended_rows = dataset.rows;
        }
        // Part 0 hides the steps from readers before any other part drops them.
        for is_first in [true, false] {
            let mut parts = self.led.iter_mut().filter(|part| (part.number == 0) == is_first);
            let cut = parts.try_for_each(|part| part.drop_steps(lengths, self.sealed.number, &self.datasets));
            comm.all_succeed("dropping steps", cut)?;
        }
        Ok(())
    }

    /// Returns the tallies of the chunks in the parts that this rank leads, by dataset.
    pub fn changes(&self) -> Vec<(usize, TallyChange)> {
        let records = self.led.iter().flat_map(|part| part.records.iter().enumerate());
        let tallies = records.map(|(index, record)| (index, record.tally()));
        let tallies = tallies.filter(|(_, tally)| tally.chunks > 0 || tally.error > 0.0);
        tallies.map(|(index, added)| (index, TallyChange { added, ..TallyChange::default() })).collect()
    }

    /// Returns the number of bytes that this job's commits have added to the parts that this rank leads.
    pub fn bytes_added(&self) -> u64 {
        self.led.iter().map(LedPart::bytes_added).sum()
    }
}

impl PartWriting for PartsWriter {
    fn joint_commit(&self) -> Arc<JointCommit> {
        self.joint_commit.clone()
    }

    fn expect(&mut self, dataset: usize, blocks: &mut dyn Iterator<Item = Region>) {
        self.datasets[dataset].want(blocks);
    }

    fn grow(&mut self, dataset: usize, rows: Range<u64>) {
        self.datasets[dataset].rows = rows.end;
        self.led.iter_mut().for_each(|part| part.grow(dataset, rows.clone()));
    }

    fn seal(&mut self, steps: u64, is_last: bool) {
        let ends_step = steps > self.sealed.steps;
        // The parts drop steps only after the main file has committed that, so they keep their own count.
        self.sealed = Epoch { number: self.sealed.number + 1, steps: steps.max(self.sealed.steps) };
        if ends_step {
            self.datasets.iter_mut().for_each(|dataset| dataset.ended_rows = dataset.rows);
        }
        let ending = match (is_last, ends_step) {
            (true, _) => {
                let length = |dataset: &SharedDataset| match dataset.share.kind {
                    Kind::Fixed => None,
                    Kind::Steps => Some((dataset.name.clone(), steps)),
                    Kind::Particles => Some((dataset.name.clone(), dataset.ended_rows)),
                };
                Ending::Job(Lengths { steps, datasets: self.datasets.iter().filter_map(length).collect() })
            }
            (false, true) => Ending::Step,
            (false, false) => Ending::Changes,
        };
        self.led.iter_mut().for_each(|part| part.seal(self.sealed, ending.clone()));
    }

    fn drop_steps(&mut self, mut ranks: Ranks<'_>) -> Result<()> {
        let comm = ranks.comm;
        let lengths = comm.if_same("resuming", Ok(()), || {
            ranks.on_root()?.metadata.now(|committer| committer.metadata_as::<Hdf5Metadata>()?.lengths())
        })?;
        self.cut_to(comm, &lengths)
    }
}
