//! A communicator of threads, which also shows that `Group` can be implemented without MPI.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use gpuwrite::{Group, Result};

/// Only a deadlock takes this long.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Thread {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

/// Runs `body` on each of `size` ranks, and returns what each returned.
pub fn on_ranks<T: Send>(size: usize, body: impl Fn(usize, Thread) -> T + Sync) -> Vec<T> {
    let mut threads: Vec<Thread> =
        (0..size).map(|rank| Thread { rank, to: Vec::new(), from: Vec::new() }).collect();
    for sender in 0..size {
        for receiver in 0..size {
            let (to, from) = channel();
            threads[sender].to.push(to);
            threads[receiver].from.push(from);
        }
    }
    std::thread::scope(|scope| {
        let running: Vec<_> =
            threads.into_iter().map(|thread| scope.spawn(|| body(thread.rank, thread))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

impl Thread {
    fn to_all(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.exchange(vec![bytes.to_vec(); self.size()])
    }
}

impl Group for Thread {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.to.len()
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.to_all(mine).map(|all| if self.rank == 0 { all } else { Vec::new() })
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.to_all(&bytes)?.swap_remove(0))
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        let all = self.to_all(&mine.to_le_bytes())?;
        Ok(all[..self.rank].iter().map(|bytes| u64::from_le_bytes(bytes[..].try_into().unwrap())).sum())
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        for (to, bytes) in self.to.iter().zip(outgoing) {
            to.send(bytes).expect("another rank has left");
        }
        Ok(self
            .from
            .iter()
            .map(|from| from.recv_timeout(PATIENCE).expect("another rank never came"))
            .collect())
    }
}
