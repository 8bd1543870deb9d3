//! Two communicators: one that times its rank, and one whose ranks are threads.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use gpuwrite::{Error, ErrorKind, Group, Result};

#[derive(Default)]
pub struct Costs {
    /// The CPU time between a gather and its answer, for which all other ranks wait.
    pub allocating: Duration,
    /// The CPU time within collective calls, much of which MPI spends in polling.
    pub communicating: Duration,
    pub collectives: u64,
    pub gathered: usize,
}

/// Returns the CPU time of this thread alone, so that ranks which share its core do not count.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this writes one `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub struct Timed<G> {
    comm: G,
    costs: Arc<Mutex<Costs>>,
    waiting_since: Cell<Option<Duration>>,
}

impl<G> Timed<G> {
    pub fn new(comm: G, costs: Arc<Mutex<Costs>>) -> Self {
        Self { comm, costs, waiting_since: Cell::new(None) }
    }

    /// Makes a collective call, and counts it and its CPU time.
    fn call<T>(&self, call: impl FnOnce(&G) -> T) -> T {
        let start = cpu_time();
        let outcome = call(&self.comm);
        let mut costs = self.costs();
        costs.collectives += 1;
        costs.communicating += cpu_time() - start;
        outcome
    }

    /// Makes a collective call in which rank 0 answers the others.
    fn answer<T>(&self, call: impl FnOnce(&G) -> T) -> T {
        self.costs().allocating += self.waiting_since.take().map_or(Duration::ZERO, |then| cpu_time() - then);
        self.call(call)
    }

    fn costs(&self) -> MutexGuard<'_, Costs> {
        self.costs.lock().expect("no rank has panicked")
    }
}

impl<G: Group> Group for Timed<G> {
    fn rank(&self) -> usize {
        self.comm.rank()
    }

    fn size(&self) -> usize {
        self.comm.size()
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let all = self.call(|comm| comm.gather(mine))?;
        self.costs().gathered += all.iter().map(Vec::len).sum::<usize>();
        self.waiting_since.set(Some(cpu_time()));
        Ok(all)
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.answer(|comm| comm.broadcast(bytes))
    }

    fn scatter(&self, parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        self.answer(|comm| comm.scatter(parts))
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        self.call(|comm| comm.prefix_sum(mine))
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.call(|comm| comm.exchange(outgoing))
    }

    fn exchange_sparse(&self, outgoing: Vec<(usize, Vec<u8>)>) -> Result<Vec<(usize, Vec<u8>)>> {
        self.call(|comm| comm.exchange_sparse(outgoing))
    }

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        self.call(|comm| comm.all_reduce_min(values))
    }
}

type Line = (Sender<Vec<u8>>, Receiver<Vec<u8>>);

/// A rank that is a thread. Rank 0 has a line to each other rank, and the others have only their line to it.
pub struct Thread {
    rank: usize,
    size: usize,
    lines: Vec<Line>,
}

pub fn on_threads<E: Send>(size: usize, body: impl Fn(Thread) -> Result<(), E> + Sync) -> Result<(), E> {
    let mut threads = vec![Thread { rank: 0, size, lines: Vec::new() }];
    for rank in 1..size {
        let (up, down) = (channel(), channel());
        threads[0].lines.push((down.0, up.1));
        threads.push(Thread { rank, size, lines: vec![(up.0, down.1)] });
    }
    std::thread::scope(|scope| {
        let running: Vec<_> = threads.into_iter().map(|thread| scope.spawn(|| body(thread))).collect();
        running.into_iter().try_for_each(|thread| thread.join().expect("no rank has panicked"))
    })
}

fn gone<E>(_: E) -> Error {
    Error::new(ErrorKind::Communication, "another rank has ended")
}

impl Thread {
    /// Gives rank r the r-th of rank 0's `parts`.
    fn deal(&self, mut parts: impl Iterator<Item = Vec<u8>>) -> Result<Vec<u8>> {
        if self.rank > 0 {
            return self.lines[0].1.recv().map_err(gone);
        }
        let mine = parts.next().unwrap_or_default();
        self.lines.iter().zip(parts).try_for_each(|(line, part)| line.0.send(part).map_err(gone))?;
        Ok(mine)
    }
}

impl Group for Thread {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        if self.rank > 0 {
            return self.lines[0].0.send(mine.to_vec()).map(|()| Vec::new()).map_err(gone);
        }
        let theirs = self.lines.iter().map(|line| line.1.recv().map_err(gone));
        [Ok(mine.to_vec())].into_iter().chain(theirs).collect()
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.deal(std::iter::repeat(bytes))
    }

    fn scatter(&self, parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        self.deal(parts.into_iter())
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        let sums = self.gather(&mine.to_ne_bytes())?.into_iter().scan(0u64, |sum, bytes| {
            let before = *sum;
            *sum += bytemuck::pod_read_unaligned::<u64>(&bytes);
            Some(before.to_ne_bytes().to_vec())
        });
        self.deal(sums).map(|bytes| bytemuck::pod_read_unaligned(&bytes))
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let pack = |parts: &Vec<Vec<u8>>| postcard::to_stdvec(parts).expect("bytes can be serialised");
        let unpack =
            |bytes: &[u8]| postcard::from_bytes::<Vec<Vec<u8>>>(bytes).expect("they were packed here");
        let mut all: Vec<_> = self.gather(&pack(&outgoing))?.iter().map(|bytes| unpack(bytes)).collect();
        let to = |rank: usize| pack(&all.iter_mut().map(|from| std::mem::take(&mut from[rank])).collect());
        self.deal((0..self.size).map(to)).map(|bytes| unpack(&bytes))
    }
}
