//! What the ranks tell each other in a write.

use std::sync::{Arc, Mutex};

use gpuwrite::{Block, DType, DatasetSpec, File, Group, Kind, Result};

use crate::backend::Backend;
use crate::ranks::{Thread, on_ranks};
use crate::steps::{appending, numbers};

on_every_backend!(a_steady_write_takes_two_collective_rounds);

/// The name of each call on a communicator, with the bytes that the rank has received in it.
type Log = Arc<Mutex<Vec<(&'static str, usize)>>>;

struct Logged(Thread, Log);

impl Logged {
    fn note<T>(&self, name: &'static str, outcome: Result<T>, bytes: impl Fn(&T) -> usize) -> Result<T> {
        outcome.inspect(|received| self.1.lock().unwrap().push((name, bytes(received))))
    }
}

impl Group for Logged {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn size(&self) -> usize {
        self.0.size()
    }

    fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.note("gather", self.0.gather(mine), |all| all.concat().len())
    }

    fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.note("broadcast", self.0.broadcast(bytes), Vec::len)
    }

    fn prefix_sum(&self, mine: u64) -> Result<u64> {
        self.note("prefix sum", self.0.prefix_sum(mine), |_| 0)
    }

    fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.note("exchange", self.0.exchange(outgoing), |all| all.concat().len())
    }

    fn scatter(&self, parts: Vec<Vec<u8>>) -> Result<Vec<u8>> {
        self.note("scatter", self.0.scatter(parts), Vec::len)
    }

    fn exchange_with_neighbours(
        &self,
        outgoing: Vec<(usize, Vec<u8>)>,
        incoming: &[(usize, usize)],
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        let received = self.0.exchange_sparse(outgoing)?;
        assert!(received.iter().map(|(rank, bytes)| (*rank, bytes.len())).eq(incoming.iter().copied()));
        Ok(received)
    }

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        self.note("all-reduce", self.0.all_reduce_min(values), |()| 0)
    }
}

fn a_steady_write_takes_two_collective_rounds(backend: Backend) {
    const LENGTH: u64 = 96;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("steady.h5");
    let value = |step: u64, at: u64| (step * 1000 + at + 1) as u32;
    on_ranks(3, |rank, group| {
        let log = Log::default();
        let mut file =
            File::create(&backend.context(Logged(group, log.clone()), 1 << 28), &path, &appending()).unwrap();
        let [boxes, cut, left, right] = ["boxes", "cut", "left", "right"].map(|name| {
            let spec = DatasetSpec::new(name, &[LENGTH], DType::UInt32).kind(Kind::Steps).chunks(&[8]);
            file.create_dataset(&spec).unwrap()
        });
        for step in 0..8 {
            // The boxes move to other ranks halfway.
            let is_steady = step % 4 >= 2;
            let turn = (rank as u64 + step / 4) % 3;
            let values = Vec::from_iter((0..LENGTH).map(|at| value(step, at)));
            let block = |start: u64, end: u64| {
                Block::new(&values[start as usize..end as usize], &[start], &[end - start])
            };
            let rounds = |write: Result<()>| {
                write.unwrap();
                let calls = Vec::from_iter(log.lock().unwrap().drain(..).map(|call| call.0));
                let expected = [&["all-reduce", "gather", "scatter"][..], &["all-reduce", "all-reduce"]];
                assert!(!is_steady || expected.contains(&&calls[..]), "step {step}: {calls:?}");
            };
            file.begin_step(step as f64).unwrap();
            log.lock().unwrap().clear();
            rounds(file.write(
                boxes,
                &Vec::from_iter((0..4).map(|n| (3 * n + turn) * 8).map(|at| block(at, at + 8))),
            ));
            let ends = [0, 29, 61, LENGTH];
            rounds(file.write(cut, &[block(ends[turn as usize], ends[turn as usize + 1])]));
            // The ranks without blocks cannot tell these two writes apart.
            for dataset in [left, right] {
                rounds(
                    file.write_batch_async(&Vec::from_iter((turn == 1).then(|| (dataset, block(0, LENGTH))))),
                );
            }
            file.end_step().unwrap();
        }
        file.close().unwrap();
    });
    let expected = Vec::from_iter((0..8).flat_map(|step| (0..LENGTH).map(move |at| value(step, at))));
    for name in ["boxes", "cut", "left", "right"] {
        assert_eq!(numbers::<u32>(&path, name), expected, "{name}");
    }
}

#[test]
fn planning_sends_no_rank_more_when_other_ranks_have_more_blocks() {
    const BLOCKS: u64 = 200;
    let most_received = |ranks: usize| {
        let directory = tempfile::tempdir().unwrap();
        let received = on_ranks(ranks, |rank, group| {
            let log = Log::default();
            let context = Backend::Cpu.context(Logged(group, log.clone()), 1 << 28);
            let mut file = File::create(&context, directory.path().join("wide.h5"), &appending()).unwrap();
            let spec = DatasetSpec::new("u", &[4 * BLOCKS * ranks as u64], DType::UInt8).chunks(&[16]);
            let dataset = file.create_dataset(&spec).unwrap();
            // No chunk is complete, so the write places none, and all its messages are for planning.
            let block = |n: u64| Block::new(&[1u8; 3], &[4 * (rank as u64 * BLOCKS + n)], &[3]);
            log.lock().unwrap().clear();
            file.write(dataset, &Vec::from_iter((0..BLOCKS).map(block))).unwrap();
            let received: usize = log.lock().unwrap().iter().map(|call| call.1).sum();
            file.close().unwrap();
            received
        });
        received.into_iter().max().unwrap()
    };
    let (few, many) = (most_received(4), most_received(24));
    assert!(many < 2 * few, "{few} bytes on 4 ranks, and {many} on 24");
}
