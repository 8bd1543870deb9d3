//! Makes many calls to the file system at once. A file server answers concurrent calls in about the time of
//! one, and a disk serves concurrent syncs with one flush.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::system::lock;
use crate::system::worker::FirstFailure;

const MOST_THREADS: usize = 32;
/// The number of items that are worth a thread.
const FEWEST_ITEMS: usize = 8;

/// Runs `work` on each of `items`, on several threads. No item is begun after one has failed.
pub(super) fn together<I>(items: I, work: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: IntoIterator<IntoIter: ExactSizeIterator + Send>,
{
    let items = items.into_iter();
    let threads = items.len().div_ceil(FEWEST_ITEMS).min(MOST_THREADS);
    let items = Mutex::new(items);
    let outcome = FirstFailure::default();
    let run = || {
        while outcome.check().is_ok() {
            let Some(item) = lock(&items).next() else { break };
            outcome.record(work(item));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // The other threads do the share of one that cannot be started.
            let _ = std::thread::Builder::new().spawn_scoped(scope, run);
        }
        run();
    });
    outcome.check()
}

pub(super) fn sync_file(path: &Path) -> Result<()> {
    let file = File::options().write(true).open(path);
    file.and_then(|file| file.sync_data()).map_err(|error| Error::io("sync the file", error))
}
