//! The log that `GPUWRITE_LOG` asks for: what became of each dataset's calls, and its totals at the close.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use bytesize::ByteSize;
use gpuwrite_core::Group;
use gpuwrite_core::system::lock;
use log::{LevelFilter, Log, Metadata, Record};

use crate::call::Call;
use crate::candidate::ranks_of;
use crate::hdf5::{Hid, Library};

struct Stderr;

impl Log for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record<'_>) {
        // One write keeps the lines of several ranks apart.
        let _ = std::io::stderr().write_all(format!("gpuwrite: {}\n", record.args()).as_bytes());
    }

    fn flush(&self) {}
}

/// Returns whether the log takes what this module has to say. The first call starts the log.
pub fn is_wanted() -> bool {
    extern "C" fn at_exit() {
        if let Ok(mut open) = OPEN.try_lock() {
            std::mem::take(&mut *open).into_values().for_each(Tally::close);
        }
    }
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
        let level = std::env::var("GPUWRITE_LOG").ok().filter(|level| !level.is_empty());
        let level = level.map_or(LevelFilter::Off, |level| level.parse().unwrap_or(LevelFilter::Info));
        let _ = log::set_logger(&Stderr);
        log::set_max_level(level);
        // SAFETY: this library is never unloaded.
        level >= LevelFilter::Info && unsafe { libc::atexit(at_exit) } == 0
    });
    *IS_WANTED
}

/// What has happened to one open dataset.
#[derive(Default)]
struct Tally {
    /// The names of the file and the dataset, or None on a rank that leaves the log to rank 0.
    names: Option<String>,
    process: u32,
    said: BTreeSet<String>,
    writes: u64,
    taken: u64,
    bytes_in: u64,
    bytes_out: u64,
    time: Duration,
}

/// The open datasets, by their library's address and their identifier.
static OPEN: Mutex<BTreeMap<(usize, Hid), Tally>> = Mutex::new(BTreeMap::new());

fn key(hdf5: &Library, id: Hid) -> (usize, Hid) {
    (std::ptr::from_ref(hdf5) as usize, id)
}

impl Tally {
    fn close(self) {
        let Self { names: Some(names), writes: 1.., .. } = &self else { return };
        if self.process == std::process::id() {
            log::info!(
                "{names}: closed; took {} of {} writes, {} to {} in {:.3} s",
                self.taken,
                self.writes,
                ByteSize(self.bytes_in),
                ByteSize(self.bytes_out),
                self.time.as_secs_f64()
            );
        }
    }
}

/// Changes a dataset's tally, and logs `message` unless that has been said of the dataset before.
fn note(call: Call, dataset: Hid, message: impl FnOnce() -> String, change: impl FnOnce(&mut Tally)) {
    if !is_wanted() {
        return;
    }
    let key = key(call.hdf5, dataset);
    // The lock is not held over calls of HDF5, which may have a lock of its own.
    let is_new = !lock(&OPEN).contains_key(&key);
    let speaks = || !matches!(ranks_of(call, dataset), Ok((Some(ranks), _)) if ranks.rank() > 0);
    let names = (is_new && speaks()).then(|| {
        Some(format!("{}: {:?}", call.hdf5.file_name_of(dataset).ok()?, call.hdf5.path_of(dataset).ok()?))
    });
    let mut open = lock(&OPEN);
    let tally = open.entry(key).or_insert_with(|| Tally {
        names: names.flatten(),
        process: std::process::id(),
        ..Tally::default()
    });
    change(tally);
    if let Some(names) = &tally.names {
        let message = message();
        if tally.said.len() < 16 && tally.said.insert(message.clone()) {
            log::info!("{names}: {message}");
        }
    }
}

pub fn taken_write(
    call: Call,
    dataset: Hid,
    device: impl FnOnce() -> String,
    [bytes_in, bytes_out]: [u64; 2],
    time: Duration,
) {
    note(
        call,
        dataset,
        || format!("writes are taken, on {}", device()),
        |tally| {
            tally.writes += 1;
            tally.taken += 1;
            tally.bytes_in += bytes_in;
            tally.bytes_out += bytes_out;
            tally.time += time;
        },
    );
}

pub fn left_write(call: Call, dataset: Hid, reason: &str) {
    note(call, dataset, || format!("a write is left to HDF5, because {reason}"), |tally| tally.writes += 1);
}

pub fn taken_read(call: Call, dataset: Hid) {
    note(call, dataset, || "reads are decoded by gpuwrite".to_owned(), |_| {});
}

pub fn left_read(call: Call, dataset: Hid, reason: &str) {
    note(call, dataset, || format!("a read is left to HDF5, because {reason}"), |_| {});
}

/// Logs the totals of those of the library's datasets among `ids` that are no longer open.
pub fn closed(hdf5: &Library, ids: RangeInclusive<Hid>) {
    let keys: Vec<_> =
        lock(&OPEN).range(key(hdf5, *ids.start())..=key(hdf5, *ids.end())).map(|(&key, _)| key).collect();
    for key in keys.into_iter().filter(|key| !hdf5.is_valid(key.1)) {
        if let Some(tally) = lock(&OPEN).remove(&key) {
            tally.close();
        }
    }
}

/// Logs the totals of all datasets of a library that is being closed.
pub fn all_closed(hdf5: &Library) {
    let mut open = lock(&OPEN);
    let (closed, others): (BTreeMap<_, _>, _) =
        std::mem::take(&mut *open).into_iter().partition(|(own, _)| own.0 == key(hdf5, 0).0);
    *open = others;
    closed.into_values().for_each(Tally::close);
}
