//! What all files that a rank writes through one context share: the communicator, the encoder and the
//! background thread.
//!
//! `call_start` has the collective that starts every call, and `closing` finishes the closes that run in the
//! background.

mod call_start;
mod closing;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use self::call_start::{Ends, Partings, Votes};
pub(crate) use self::closing::Closing;
use crate::buffer::Keeper;
use crate::codec::{Budget, Encoder, Processor};
use crate::comm::{Communicator, Node};
use crate::system::lock;
use crate::system::signals::{Catcher, Stop};
use crate::system::worker::Worker;

/// A handle to an [`Engine`], which the context and each of its files hold.
#[derive(Clone)]
pub(crate) struct SharedEngine(Arc<Mutex<Engine>>);

impl SharedEngine {
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(Mutex::new(engine)))
    }

    /// Locks the engine for the length of one call.
    pub fn lock(&self) -> MutexGuard<'_, Engine> {
        lock(&self.0)
    }
}

pub struct Engine {
    /// A number that tells this process's contexts apart.
    pub id: u64,
    pub closing: Closing,
    pub partings: Partings,
    pub files_opened: u64,
    pub catcher: Option<Catcher>,
    /// The most urgent request to stop that any rank had caught when the last call started.
    pub stop: Stop,
    pub comm: Box<Communicator<'static>>,
    /// The thread that writes to files. It reads the encoder's buffers, so it must be dropped before the
    /// encoder.
    pub background: Arc<Worker>,
    pub encoder: Box<dyn Encoder>,
    pub keeper: Keeper,
    pub processor: Processor,
    /// The working memory, which is the same on all ranks.
    pub budget: Budget,
    pub node: Node,
    pub device: String,
}

impl Engine {
    pub(crate) fn next_id() -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(1, Ordering::Relaxed)
    }

    /// Makes this the engine of a new context on `comm`. Only the device, the buffers and the threads stay.
    pub(crate) fn start_over(&mut self, comm: Box<Communicator<'static>>, catcher: Option<Catcher>) {
        let Self {
            id,
            closing,
            partings,
            files_opened,
            catcher: own_catcher,
            stop,
            comm: own_comm,
            background: _,
            encoder: _,
            keeper: _,
            processor: _,
            budget: _,
            node: _,
            device: _,
        } = self;
        *id = Self::next_id();
        *closing = Closing::default();
        *partings = Partings::default();
        *files_opened = 0;
        *own_catcher = catcher;
        *stop = Stop::No;
        *own_comm = comm;
    }
}
