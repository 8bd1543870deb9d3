//! Keeps the creation properties of open datasets, in a program that reads HDF5's metadata collectively.
//!
//! Asking for those properties can then be a broadcast, so a rank that writes or reads by itself would hang. They
//! are asked for when the dataset is opened, which all ranks do together.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use gpuwrite_core::Result;
use gpuwrite_core::system::lock;

use crate::call::Call;
use crate::hdf5::{Hid, Id, Quiet};

static READS_TOGETHER: AtomicBool = AtomicBool::new(false);

/// The properties, by the library's address and the dataset's identifier. The lock is not held over calls of HDF5.
static KEPT: Mutex<BTreeMap<(usize, Hid), Id<'static>>> = Mutex::new(BTreeMap::new());

fn key(call: Call, id: Hid) -> (usize, Hid) {
    (std::ptr::from_ref(call.hdf5) as usize, id)
}

/// Notes that the program has asked for collective reads of metadata.
pub fn expect_reads_together() {
    READS_TOGETHER.store(true, Ordering::Relaxed);
}

pub fn may_read_together() -> bool {
    READS_TOGETHER.load(Ordering::Relaxed)
}

/// Notes an object that the program has just opened or created.
pub fn note(call: Call, id: Hid) {
    if may_read_together() && id >= 0 && call.hdf5.is_dataset(id) {
        let _quiet = Quiet::new(call.hdf5);
        if let Ok(creation) = call.hdf5.creation_of(id) {
            lock(&KEPT).insert(key(call, id), creation);
        }
    }
}

/// Returns a copy of a dataset's creation properties, if they are kept.
pub fn creation_of(call: Call, id: Hid) -> Option<Result<Id<'static>>> {
    let kept = lock(&KEPT).get(&key(call, id))?.id;
    Some(call.hdf5.copied(kept))
}

/// Drops what is kept of those datasets among `ids` that `is_closed` accepts.
pub fn forget(call: Call, ids: RangeInclusive<Hid>, is_closed: impl Fn(Hid) -> bool) {
    let keys = Vec::from_iter(
        lock(&KEPT).range(key(call, *ids.start())..=key(call, *ids.end())).map(|(&key, _)| key),
    );
    for key in keys.into_iter().filter(|key| is_closed(key.1)) {
        let creation = lock(&KEPT).remove(&key);
        drop(creation);
    }
}
