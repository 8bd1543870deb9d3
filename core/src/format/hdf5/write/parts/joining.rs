//! Opens the parts of a set whose main file rank 0 has opened: on their leaders for a job, or one after another
//! for a recovery.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5::ForkDelay;
use serde::{Deserialize, Serialize};

use super::files::PartFiles;
use super::index::{self, Lengths};
use super::leader::LedPart;
use super::teams::Teams;
use super::writer::PartsWriter;
use crate::comm::{Communicator, SingleProcess, host_id};
use crate::error::{Error, Result};
use crate::format::hdf5::set::SetRecord;
use crate::format::hdf5::set::folder::{in_part, part_name};
use crate::format::hdf5::write::metadata::Hdf5Metadata;
use crate::format::writing::{Epoch, JointCommit, Opened, WriterSetup};
use crate::storage::Files;
use crate::system::signals::HeldBack;

const DOING: &str = "opening the parts";
/// The number of parts above which other readers may run into the usual limit of 1024 open files.
const MANY_PARTS: u32 = 1000;

/// What rank 0 tells all ranks of the set.
#[derive(Serialize, Deserialize)]
struct Roster {
    record: SetRecord,
    folder: OsString,
    teams: Teams,
    /// The lengths in the main file, or None if the set is new.
    lengths: Option<Lengths>,
}

impl Roster {
    fn new(main: &mut Hdf5Metadata, hosts: &[u64], files: Files) -> Result<Self> {
        let lengths = main.output.is_seen().then(|| main.lengths()).transpose()?;
        let set = main.membership()?;
        let teams = Teams::new(hosts, files, lengths.as_ref().map(|_| set.record.parts));
        set.record.parts = teams.parts();
        if lengths.is_none() && teams.parts() > MANY_PARTS {
            log::warn!(
                "other HDF5 readers need an open file for each of the {} parts, and give the fill value for a part \
                 that they cannot open; raise their `ulimit -n`, or write fewer files",
                teams.parts()
            );
        }
        Ok(Self { record: set.record.clone(), folder: set.folder.clone().into(), teams, lengths })
    }
}

/// Collective. Returns the communicator of this rank's team, unless the communicator cannot be split.
fn split_into_teams(comm: &Communicator, teams: &Teams) -> Result<Option<Box<Communicator<'static>>>> {
    match teams.parts() as usize >= comm.size() {
        true => Ok(Some(Box::new(SingleProcess))),
        false => comm.split(teams.homes[comm.rank()] as u16),
    }
}

impl PartsWriter {
    /// Collective. Opens each part on its leader.
    pub fn open(comm: &Communicator, setup: &WriterSetup<'_>) -> Result<Self> {
        let Roster { record, folder, teams, lengths } =
            comm.reduce_on_root(DOING, Ok(host_id()), |hosts| {
                let main = setup.metadata.ok_or_else(|| Error::internal("rank 0 has no metadata"))?;
                main.now(|committer| Roster::new(committer.metadata_as()?, &hosts, setup.options.files))
            })?;
        let folder = PathBuf::from(folder);
        let open = |number: u32| {
            let _limit = HeldBack::file_size_signal();
            let _delay = ForkDelay::begin();
            let lock = setup.queue.progress.lock.clone();
            let part = match &lengths {
                None => index::create(
                    (&record, &folder),
                    number,
                    Path::new(&setup.paths.at_first),
                    lock,
                    setup.options,
                ),
                Some(lengths) => {
                    index::take_up((&record, &folder), number, lengths, lock, setup.options.sync)
                        .map(|found| found.0)
                }
            };
            part.map_err(|error| in_part(&folder.join(part_name(number)), error))
        };
        let mine = (0..teams.parts()).filter(|&part| teams.leader_of(part) == comm.rank());
        let team = split_into_teams(comm, &teams);
        let led: Result<Vec<LedPart>> =
            mine.map(|number| LedPart::start(number, open(number)?, setup.options)).collect();
        let (team, led) = comm.all_succeed(DOING, team.and_then(|team| Ok((team, led?))))?;
        let threads = led.iter().map(|part| part.thread.clone()).collect();
        let mut other_leaders = Vec::from_iter(teams.leaders.iter().copied().filter(|&rank| rank != 0));
        other_leaders.dedup();
        let main = [&setup.paths.at_first, &setup.paths.target].map(PathBuf::from);
        let mut writer = Self {
            files: Arc::new(PartFiles::new(folder, teams.parts(), main, setup.options.sync, comm.size())),
            joint_commit: Arc::new(JointCommit::new(threads, setup.metadata.cloned(), other_leaders)),
            teams,
            team,
            led,
            datasets: Vec::new(),
            sealed: Epoch::default(),
        };
        lengths.map_or(Ok(()), |lengths| writer.cut_to(comm, &lengths)).map(|()| writer)
    }
}

/// Cleans up the parts after a job that has died, if the output that is `opened` is a set. Returns the number of
/// bytes that were never committed, and are now removed.
pub(crate) fn recover(opened: &mut Opened) -> Result<u64> {
    let _delay = ForkDelay::begin();
    let main: &dyn std::any::Any = &*opened.metadata;
    let Some(main) = main.downcast_ref::<Hdf5Metadata>() else { return Ok(0) };
    let Some(set) = main.main_of_set() else { return Ok(0) };
    let lengths = main.lengths()?;
    let recover_part = |number: u32| {
        let (mut part, removed) =
            index::take_up((&set.record, &set.folder), number, &lengths, opened.lock.clone(), true)?;
        part.drop_steps_of_part(&lengths, 0).map(|()| removed)
    };
    // Part 0 comes first, because it must hide any steps that the others are about to drop.
    (0..set.record.parts)
        .map(|number| {
            recover_part(number).map_err(|error| in_part(&set.folder.join(part_name(number)), error))
        })
        .sum()
}
