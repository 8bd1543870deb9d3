//! One job at a time. A lock on the output itself would keep h5py out, so it is on a file beside it.
//!
//! Every rank holds a shared record lock on that file, and a new job must first get an exclusive one. The
//! system drops a dead process's lock, so the next job can start as soon as no rank of the last can write.
//! Some mounts lock within one host only, or not at all, so the file also holds a [lease](super::lease).

use std::fs::{self, File, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::lease::Predecessor;
use super::same_file::not_shared;
use super::{fresh, lease};
use crate::comm::{Communicator, host_id};
use crate::error::{Error, ErrorKind, Result};
use crate::system::calls::{LockCommand, record_lock};
use crate::system::lock;
use crate::system::worker::Ticker;

/// Rank 0 locks the whole file and the other ranks only its first byte, so a rank can tell whether it
/// sees rank 0's lock.
const WHOLE_FILE: Range<i64> = 0..i64::MAX;
const FIRST_BYTE: Range<i64> = 0..1;
const SECOND_BYTE: Range<i64> = 1..2;

/// How often taking the lock starts again because another job has replaced the lock file meanwhile.
const ATTEMPTS: usize = 100;

pub struct Lock {
    file: Arc<File>,
    path: PathBuf,
    /// The random number by which the lease names this job.
    job: u64,
    /// The thread that renews the lease. Only rank 0 has one.
    heartbeat: Option<Ticker>,
    /// The failure to write the lease. `recover` can do without one, so that it works on a full disk.
    lease_failure: Option<Error>,
    /// Whether this rank has a record lock that rank 0's host can see.
    has_record_lock: bool,
    /// Whether a rank that finds no other record lock can be sure that no rank is still writing.
    can_tell_last: AtomicBool,
    last_check: Mutex<Instant>,
}

/// What another rank needs to join rank 0's lock.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    path: std::ffi::OsString,
    job: u64,
}

fn fcntl(file: &File, command: LockCommand, kind: i32, bytes: Range<i64>) -> io::Result<libc::flock> {
    record_lock(file, command, kind, if bytes == WHOLE_FILE { bytes.start..bytes.start } else { bytes })
}

/// Returns whether this `kind` of record lock could be had. Such a lock belongs to the open file and not to
/// the process, and changes from exclusive to shared without a gap.
pub(super) fn set_record_lock(file: &File, kind: i32, bytes: Range<i64>) -> io::Result<bool> {
    match fcntl(file, LockCommand::Set, kind, bytes) {
        Err(held) if matches!(held.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// The first byte of a record lock that another open file has on `bytes`, if there is such a lock.
pub(super) fn other_record_lock(file: &File, bytes: Range<i64>) -> Option<i64> {
    let found = fcntl(file, LockCommand::Test, libc::F_WRLCK, bytes).ok()?;
    (i32::from(found.l_type) != libc::F_UNLCK).then_some(found.l_start)
}

pub(super) fn busy() -> Error {
    Error::new(
        ErrorKind::Busy,
        "another job is writing this file; wait until all its ranks have ended, or choose another path",
    )
}

fn options() -> fs::OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

/// Opens the lock file, and says whether this call has made it. None means that the caller must try again.
fn open_or_create(path: &Path) -> io::Result<Option<(File, bool)>> {
    fresh::look_up(path);
    match options().create_new(true).open(path) {
        Ok(file) => {
            // A lock file that is left behind must not keep other users out.
            let _ = file.set_permissions(Permissions::from_mode(0o666));
            return Ok(Some((file, true)));
        }
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        Err(_) => {}
    }
    match options().open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => fs::remove_file(path).map(|()| None),
        opened => opened.map(|file| Some((file, false))),
    }
}

impl Lock {
    /// Takes the lock for a new job, on rank 0. It waits for the lease of a job that may be dead to run out.
    pub fn take(path: PathBuf) -> Result<Self> {
        for _ in 0..ATTEMPTS {
            if let Some(taken) = Self::try_take(&path)? {
                return Ok(taken);
            }
        }
        Err(busy())
    }

    fn try_take(path: &Path) -> Result<Option<Self>> {
        let failed = |error| Error::io(&format!("use the lock file {}", path.display()), error);
        let Some((file, is_new)) = open_or_create(path).map_err(failed)? else { return Ok(None) };
        let has_record_lock = match set_record_lock(&file, libc::F_WRLCK, WHOLE_FILE) {
            Ok(false) => return Err(busy()),
            locked => locked.is_ok(),
        };
        let predecessor = if is_new { Predecessor::Dead } else { lease::judge(path, has_record_lock) };
        match predecessor {
            Predecessor::Alive => return Err(busy()),
            Predecessor::Finished => return Ok(None),
            Predecessor::Dead | Predecessor::Silent => {}
        }
        // Writing to a file that has another name too would change somebody's data.
        if !is_new && fresh::metadata_of(&file).is_ok_and(|found| !found.is_file() || found.nlink() > 1) {
            return fs::remove_file(path).map(|()| None).map_err(failed);
        }
        let job = crate::system::unique_number();
        let hosts = Vec::from_iter(has_record_lock.then(host_id));
        let lease_failure = lease::write(&file, job, &hosts).err().map(failed);
        if predecessor == Predecessor::Silent {
            lease::let_others_notice();
        }
        // The job before may have removed the file meanwhile, or a rival on another host may have taken it.
        if lease_failure.is_none() && lease::holder(path).ok() != Some(job) {
            return Ok(None);
        }
        if has_record_lock {
            set_record_lock(&file, libc::F_RDLCK, WHOLE_FILE).map_err(failed)?;
        }
        let mut taken = Self::new(file, path.to_owned(), job, has_record_lock);
        taken.lease_failure = lease_failure;
        let file = taken.file.clone();
        taken.heartbeat = Some(Ticker::start("gpuwrite-lease", lease::BEAT, move || lease::renew(&file))?);
        Ok(Some(taken))
    }

    fn new(file: File, path: PathBuf, job: u64, has_record_lock: bool) -> Self {
        Self {
            file: Arc::new(file),
            path,
            job,
            heartbeat: None,
            lease_failure: None,
            has_record_lock,
            can_tell_last: AtomicBool::new(true),
            last_check: Mutex::new(Instant::now()),
        }
    }

    pub fn ticket(&self) -> Result<Ticket> {
        let ticket = Ticket { path: self.path.clone().into(), job: self.job };
        self.lease_failure.clone().map_or(Ok(ticket), Err)
    }

    /// Collective. Gives every rank a part in the lock that rank 0 has `taken`. Finding the job's number in
    /// the lock file also proves that a rank is in the same directory as rank 0.
    pub fn share(comm: &Communicator, taken: Option<Arc<Self>>, ticket: Ticket) -> Result<Arc<Self>> {
        let own = taken.map_or_else(|| Self::join(ticket).map(Arc::new), Ok);
        if comm.size() == 1 {
            return own;
        }
        let mine = own.as_ref().map(|own| (host_id(), own.has_record_lock)).map_err(Error::clone);
        let reaches_all = comm.reduce_on_root("opening the file", mine, |ranks| {
            let reaches_all = ranks.iter().all(|&(_, has_record_lock)| has_record_lock);
            let hosts = Vec::from_iter(ranks.iter().filter(|_| reaches_all).map(|&(host, _)| host));
            let own = own.as_ref().map_err(Error::clone)?;
            lease::write(&own.file, own.job, &hosts)
                .map_err(|error| Error::io("write the lock file", error))?;
            Ok(reaches_all)
        })?;
        own.inspect(|own| {
            own.can_tell_last.store(reaches_all && lease::keeps_locks(&own.path), Ordering::Relaxed)
        })
    }

    fn join(Ticket { path, job }: Ticket) -> Result<Self> {
        let path = PathBuf::from(path);
        if lease::holder(&path).map_err(not_shared)? != job {
            return Err(not_shared("this rank finds another directory under that path"));
        }
        let file = options().open(&path).map_err(not_shared)?;
        let sees_rank_0 = other_record_lock(&file, SECOND_BYTE).is_some();
        let is_locked = matches!(set_record_lock(&file, libc::F_RDLCK, FIRST_BYTE), Ok(true));
        let joined = Self::new(file, path, job, sees_rank_0 && is_locked);
        // If the opening fails, rank 0 may be gone before this rank is.
        joined
            .can_tell_last
            .store(joined.has_record_lock && lease::keeps_locks(&joined.path), Ordering::Relaxed);
        Ok(joined)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Fails unless the lock file is still there, and still names this job.
    pub fn check(&self) -> Result<()> {
        self.check_holder(lease::holder(&self.path))
    }

    fn check_holder(&self, holder: io::Result<u64>) -> Result<()> {
        let cause = match holder {
            Ok(job) if job == self.job || self.lease_failure.is_some() => {
                *lock(&self.last_check) = Instant::now();
                return Ok(());
            }
            Ok(_) => "another job has taken the file over, since this one was silent for too long".into(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                format!(
                    "{} has been moved or deleted; leave it in place until the job ends",
                    self.path.display()
                )
            }
            Err(error) => error.to_string(),
        };
        Err(Error::io("keep other jobs out", cause))
    }

    /// Whether the names beside the output are another job's by now, so that this one must not remove them.
    pub fn is_taken_over(&self) -> bool {
        self.lease_failure.is_none() && lease::holder(&self.path).is_ok_and(|job| job != self.job)
    }

    /// Call this before a write. A job that was suspended, or has lost its rank 0, must not write into what has
    /// meanwhile become another job's file.
    pub fn check_before_writing(&self) -> Result<()> {
        let is_recent = lock(&self.last_check).elapsed() < lease::TRUSTED;
        if is_recent { Ok(()) } else { self.check_holder(lease::holder_in(&self.file)) }
    }

    /// Tells rank 0's lock that no other rank will write again.
    pub fn note_all_done(&self) {
        self.can_tell_last.store(true, Ordering::Relaxed);
    }
}

/// The last holder removes the lock file. Where no rank can tell that it is the last, the lease runs out.
impl Drop for Lock {
    fn drop(&mut self) {
        self.heartbeat = None;
        let exclusive = set_record_lock(&self.file, libc::F_UNLCK, WHOLE_FILE)
            .and_then(|_| set_record_lock(&self.file, libc::F_WRLCK, WHOLE_FILE));
        if *self.can_tell_last.get_mut() && !matches!(exclusive, Ok(false)) && self.check().is_ok() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
