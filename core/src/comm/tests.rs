//! Runs the collectives on threads, with and without the provided methods of [`Group`], and under MPI.

use std::sync::{Arc, Barrier, Mutex};

use super::*;

/// The name of the collective that a rank is in, and its message to each rank.
type Post = (&'static str, Vec<Vec<u8>>);
/// A collective that takes what the ranks are doing, and this rank's outcome.
type Agreement<'c> = &'c dyn Fn(&str, Result<()>) -> Result<()>;

/// The state that the threads of one communicator share.
struct Board {
    barrier: Barrier,
    posts: Mutex<Vec<Post>>,
    /// The board of each color, during a split.
    parts: Mutex<std::collections::HashMap<u16, Arc<Board>>>,
}

impl Board {
    fn new(size: usize) -> Arc<Self> {
        let posts = Mutex::new(vec![Default::default(); size]);
        Arc::new(Self { barrier: Barrier::new(size), posts, parts: Mutex::default() })
    }
}

/// A communicator that has only the required methods. It panics where MPI's collectives would mismatch.
struct Basic {
    rank: usize,
    board: Arc<Board>,
}

impl Basic {
    fn post(&self, collective: &'static str, outgoing: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        self.board.posts.lock().unwrap()[self.rank] = (collective, outgoing);
        self.board.barrier.wait();
        let posts = self.board.posts.lock().unwrap().clone();
        self.board.barrier.wait();
        assert!(posts.iter().all(|post| post.0 == collective), "{collective} meets another collective");
        posts.into_iter().map(|mut post| post.1.swap_remove(self.rank)).collect()
    }

    fn all_gather<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        name: &'static str,
        mine: T,
    ) -> Vec<T> {
        let all = self.post(name, vec![to_bytes(&mine).unwrap(); self.size()]);
        all.iter().map(|bytes| from_bytes(bytes).unwrap()).collect()
    }
}

/// A communicator that overrides the provided methods too.
struct Full(Basic);

macro_rules! required_methods {
    ($($basic:tt)?) => {
        fn rank(&self) -> usize {
            self$(.$basic)?.rank
        }

        fn size(&self) -> usize {
            self$(.$basic)?.board.posts.lock().unwrap().len()
        }

        fn gather(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
            let all = self$(.$basic)?.all_gather("gather", mine.to_vec());
            Ok(if self.rank() == 0 { all } else { Vec::new() })
        }

        fn broadcast(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
            Ok(self$(.$basic)?.all_gather("broadcast", bytes).swap_remove(0))
        }

        fn prefix_sum(&self, mine: u64) -> Result<u64> {
            Ok(self$(.$basic)?.all_gather("scan", mine)[..self.rank()].iter().sum())
        }

        fn exchange(&self, outgoing: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
            Ok(self$(.$basic)?.post("exchange", outgoing))
        }
    };
}

impl Group for Basic {
    required_methods!();
}

impl Group for Full {
    required_methods!(0);

    fn all_reduce_min(&self, values: &mut [i64]) -> Result<()> {
        for theirs in self.0.all_gather("all-reduce", values.to_vec()) {
            assert_eq!(theirs.len(), values.len());
            for (least, value) in values.iter_mut().zip(theirs) {
                *least = value.min(*least);
            }
        }
        Ok(())
    }

    fn split(&self, color: u16) -> Result<Option<Box<dyn Group>>> {
        let colors = self.0.all_gather("split", color);
        let count = |colors: &[u16]| colors.iter().filter(|&&other| other == color).count();
        let rank = count(&colors[..self.rank()]);
        if rank == 0 {
            self.0.board.parts.lock().unwrap().insert(color, Board::new(count(&colors)));
        }
        self.0.board.barrier.wait();
        let board = self.0.board.parts.lock().unwrap()[&color].clone();
        Ok(Some(Box::new(Full(Basic { rank, board }))))
    }
}

const RANKS: usize = 4;

fn check_reductions(comm: &Communicator) {
    let rank = comm.rank() as i64;
    let extreme = if rank == 2 { i64::MIN } else { i64::MAX };
    assert_eq!(comm.minima("testing", Ok([rank, -rank, extreme])), Ok([0, -3, i64::MIN]));
    assert_eq!(comm.any("testing", Ok([rank == 3, false, true])), Ok([true, false, true]));
    assert_eq!(comm.all_succeed("testing", Ok(rank)), Ok(rank));
    assert_eq!(comm.share("testing", Ok(rank)), Ok(vec![0, 1, 2, 3]));
    for length in (0..140).chain([5000]) {
        let answer = Vec::from_iter((0..length).map(|at| at as u8));
        let part = |rank: i64| answer[..length * rank as usize / 3].to_vec();
        assert_eq!(
            comm.scatter_from_root(Ok(rank), |all| Ok(all.into_iter().map(part).collect())),
            Ok(part(rank))
        );
        assert_eq!(comm.if_same("testing", Ok(length), || Ok(answer.clone())), Ok(answer));
    }
    let to_lower_ranks = (0..=comm.rank()).map(|to| (to, rank)).collect();
    assert_eq!(comm.send_sparse(to_lower_ranks), Ok((rank..4).map(|from| (from as usize, from)).collect()));
    let (next, last) = ((comm.rank() + 1) % RANKS, (comm.rank() + RANKS - 1) % RANKS);
    let passed_on =
        comm.exchange_with_neighbours(vec![(next, vec![7; next + 1])], &[(last, comm.rank() + 1)]);
    assert_eq!(passed_on, Ok(vec![(last, vec![7; comm.rank() + 1])]));
}

fn check_faults(comm: &Communicator) {
    let says = |outcome: Result<()>, words: &str| {
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
    };
    let collectives: [Agreement<'_>; 3] = [
        &|doing, mine| comm.all_succeed(doing, mine),
        &|doing, mine| comm.if_same(doing, mine, || Ok(())),
        &|doing, mine| comm.reduce_on_root(doing, mine, |_| Ok(())),
    ];
    let strays = comm.rank() == 2;
    for (i, usual) in collectives.iter().enumerate() {
        says(usual("testing", Err(Error::invalid("everywhere"))), "everywhere");
        for (j, other) in collectives.iter().enumerate() {
            let mixed = |doing, mine| if strays { other(doing, mine) } else { usual("testing", Ok(())) };
            says(mixed("testing", Err(Error::io("test", "no"))), "rank 2: cannot test");
            says(mixed("straying", Ok(())), "rank 0 is testing while rank 2 is straying");
            assert_eq!(mixed("testing", Ok(())).is_ok(), i == j);
        }
    }
    let refuse = |_: Vec<()>| Err::<Vec<()>, _>(Error::io("test", "no"));
    says(
        comm.scatter_from_root(if strays { Err(Error::invalid("no")) } else { Ok(()) }, refuse),
        "rank 2: no",
    );
    says(comm.scatter_from_root(Ok(()), refuse), "rank 0: cannot test");
    says(comm.if_same("testing", Ok(strays), || unreachable!()), "ranks 0 and 2 passed different arguments");
    says(comm.if_same("testing", Ok(()), || Err(Error::io("test", "no"))), "rank 0: cannot test");
}

fn check_nodes(comm: &Communicator) {
    let page = rustix::param::page_size() as u64;
    // In the last case, two hosts have one color.
    for (hosts, local_ranks, alignment) in [
        ([7, 7, 7, 7], [0, 1, 2, 3], 1),
        ([u64::MAX, 7, u64::MAX, 8], [0, 0, 1, 0], page),
        ([7, 7 + (1 << 16), 9, 7], [0, 0, 0, 1], page),
    ] {
        let node = Node::survey_as(comm, hosts[comm.rank()]).unwrap();
        assert_eq!((node.local_rank, node.alignment), (local_ranks[comm.rank()], alignment));
    }
}

fn check_all(comm: &Communicator, can_split: bool) {
    check_reductions(comm);
    check_faults(comm);
    check_nodes(comm);
    let parity = comm.rank() % 2;
    let half = comm.split(u16::MAX - parity as u16).unwrap();
    let members = half.map(|half| half.share("testing", Ok(comm.rank())).unwrap());
    assert_eq!(members, can_split.then(|| vec![parity, parity + 2]));
}

fn on_threads(body: fn(Basic)) {
    let board = Board::new(RANKS);
    let (report, reports) = std::sync::mpsc::channel();
    for rank in 0..RANKS {
        let (board, report) = (board.clone(), report.clone());
        std::thread::spawn(move || {
            report.send(std::panic::catch_unwind(|| body(Basic { rank, board })).is_ok())
        });
    }
    // The threads are not joined, since the others would wait for ever for one that has panicked.
    assert!(reports.iter().take(RANKS).all(|has_passed| has_passed));
}

#[test]
fn a_communicator_needs_only_the_required_methods() {
    on_threads(|comm| check_all(&comm, false));
}

#[test]
fn a_communicator_may_have_its_own_all_reduce_and_split() {
    on_threads(|comm| check_all(&Full(comm), true));
}

/// The test starts itself again under mpirun.
#[cfg(feature = "mpi")]
#[test]
fn mpi_has_all_reduce_and_split() {
    const IS_RANK: &str = "GPUWRITE_TEST_IS_RANK";
    if std::env::var_os(IS_RANK).is_some() {
        let universe = ::mpi::initialize().unwrap();
        // A rank that unwound into `MPI_Finalize` would wait for the others.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        return check_all(&Mpi::new(&universe.world()).unwrap(), true);
    }
    let mpirun = std::env::var("MPIRUN").unwrap_or("mpirun".into());
    let mut words = mpirun.split_whitespace();
    let output = std::process::Command::new(words.next().unwrap())
        .args(words)
        .args(["-n", &RANKS.to_string()])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", "comm::tests::mpi_has_all_reduce_and_split"])
        .envs([IS_RANK, "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1")))
        .env("OMPI_MCA_rmaps_base_oversubscribe", "1")
        .env("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    assert!(printed.contains("1 passed"), "{printed}");
}
