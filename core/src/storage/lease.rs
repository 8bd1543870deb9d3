//! The lease at the start of the lock file, which keeps jobs apart where record locks do not reach.
//!
//! It is a list of 64-bit numbers: the job's, the time of its last heartbeat in milliseconds, and the hosts
//! from which a free record lock proves that the job is dead. A zero ends the list. On any other host, a
//! new job must watch the heartbeat.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use super::fresh;
use super::fresh::Caching;
use crate::comm::host_id;
use crate::system::signals::HeldBack;

/// The lease never takes more of the lock file.
pub(crate) const BYTES: u64 = 4096;
const MOST_HOSTS: usize = BYTES as usize / 8 - 3;
const HEARTBEAT_ADDRESS: u64 = 8;

pub(super) const BEAT: Duration = Duration::from_secs(1);
/// A job counts as dead once its last heartbeat is this old.
const TERM: Duration = Duration::from_secs(20);
/// The hosts' clocks may differ, so even a heartbeat that looks old is watched for this long.
const SHORTEST_SILENCE: Duration = Duration::from_secs(4);
/// A rank that has found its job in the lease starts writes for this long without looking again.
pub(super) const TRUSTED: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(200);

/// What has become of the job that left a lock file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Predecessor {
    Alive,
    /// The job has removed the lock file meanwhile.
    Finished,
    /// The job's record locks would reach this host, and they are gone.
    Dead,
    /// The job's heartbeat has stopped.
    Silent,
}

/// The time of day, in milliseconds.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Writes bytes of the lock file, so that other hosts can read them.
pub(crate) fn publish(file: &File, bytes: &[u8], address: u64) -> io::Result<()> {
    let _limit = HeldBack::file_size_signal();
    file.write_all_at(bytes, address)?;
    if Caching::of(file).can_be_stale() { file.sync_data() } else { Ok(()) }
}

pub(super) fn write(file: &File, job: u64, hosts: &[u64]) -> io::Result<()> {
    let mut hosts = hosts.to_vec();
    hosts.dedup();
    hosts.truncate(MOST_HOSTS);
    publish(file, bytemuck::cast_slice(&[&[job, now()], &hosts[..], &[0]].concat()), 0)
}

/// A failure needs no report: if another job takes over because of it, the next check finds that.
pub(super) fn renew(file: &File) {
    let _ = publish(file, &now().to_le_bytes(), HEARTBEAT_ADDRESS);
}

/// Reads the lease by name, since a file that is open may no longer be the lock file.
fn read(path: &Path) -> io::Result<Vec<u64>> {
    fresh::look_up(path);
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    fresh::refresh(&file);
    let mut bytes = Vec::with_capacity(BYTES as usize);
    file.take(BYTES).read_to_end(&mut bytes)?;
    let numbers = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    Ok(numbers.take_while(|&number| number != 0).collect())
}

/// The number of the job that has the lease, or 0 if none is written.
pub(super) fn holder(path: &Path) -> io::Result<u64> {
    Ok(read(path)?.first().copied().unwrap_or(0))
}

/// Returns the same number for an open lock file, which costs a server less than `holder` does.
pub(super) fn holder_in(file: &File) -> io::Result<u64> {
    let mut job = [0; 8];
    fresh::refresh(file);
    file.read_exact_at(&mut job, 0).map(|()| u64::from_le_bytes(job))
}

/// Whether a record lock on this lock file lasts for as long as its holder. A FUSE daemon may hold the locks of
/// all its clients as one, and lose them when any of those closes the file.
pub(super) fn keeps_locks(path: &Path) -> bool {
    Caching::at(path.parent().unwrap_or(path)) != Caching::ByName
}

/// Finds out about the job whose lock file is at `path`, which can take as long as a lease lasts.
pub(super) fn judge(path: &Path, has_record_lock: bool) -> Predecessor {
    let Ok(first) = read(path) else { return Predecessor::Finished };
    let locks_reach = has_record_lock && first.iter().skip(2).any(|&host| host == host_id());
    if locks_reach && keeps_locks(path) {
        return Predecessor::Dead;
    }
    let age = Duration::from_millis(now().saturating_sub(first.get(1).copied().unwrap_or(0)));
    let patience =
        if locks_reach { SHORTEST_SILENCE } else { TERM.saturating_sub(age).max(SHORTEST_SILENCE) };
    log::info!(
        "waiting up to {} s to see whether the job that left {} is alive",
        patience.as_secs(),
        path.display()
    );
    let started = Instant::now();
    while started.elapsed() < patience {
        sleep(POLL);
        match read(path) {
            Err(_) => return Predecessor::Finished,
            Ok(lease) if lease != first => return Predecessor::Alive,
            Ok(_) => {}
        }
    }
    Predecessor::Silent
}

/// Call this after writing over a lease that has run out. By its end, any surviving rank of the old job has
/// stopped trusting its lease. And of two new jobs that have both written theirs, only the later one's is there.
pub(super) fn let_others_notice() {
    sleep(TRUSTED + POLL);
}
