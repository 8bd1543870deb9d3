//! Measures what a step costs rank 0, and what it costs the last rank. docs/scale.md has the results.
//!
//!     mpirun -n 64 bench-scale OUTPUT CHUNKS...
//!     bench-scale --threads 1024 OUTPUT CHUNKS...
//!
//! Those costs depend on the numbers of ranks and chunks, and not on the bytes. So the chunks are tiny, no GPU is
//! needed, and the ranks can be threads. Each line of JSON has the medians of one rank's steps for one number of chunks.

#[allow(dead_code, reason = "some of it is for the other benchmarks")]
#[path = "../common/mod.rs"]
mod common;
mod communicators;

use std::sync::{Arc, Mutex};

use common::{Result, median};
use communicators::{Costs, Timed, cpu_time, on_threads};
use gpuwrite::{Block, Context, ContextOptions, DType, DatasetSpec, Device, File, Group, Kind, Mpi, mpi};

const ROW: u64 = 16;
/// A slab of 4 GiB goes through the default working memory in so many rounds.
const ROUNDS: u64 = 4;
/// A run writes three to five steps, until it has written about so many chunks.
const CHUNKS_IN_ALL: u64 = 1 << 20;

fn measure(context: &Context, costs: &Mutex<Costs>, ranks: [u64; 2], path: &str, chunks: u64) -> Result<()> {
    let [rank, ranks] = ranks;
    let rows = chunks.div_ceil(ranks * ROUNDS);
    let (chunks, steps) = (rows * ROUNDS * ranks, (CHUNKS_IN_ALL / chunks).clamp(3, 5));
    let values: Vec<f32> = (0..rows * ROW).map(|i| (i + rank) as f32).collect();

    let mut file = File::create(context, path, &common::unsynced())?;
    let spec = DatasetSpec::new("u", &[chunks, ROW], DType::Float32).kind(Kind::Steps).chunks(&[1, ROW]);
    let dataset = file.create_dataset(&spec.block(&[rank * rows * ROUNDS, 0], &[rows * ROUNDS, ROW]))?;
    let take = || std::mem::take(&mut *costs.lock().expect("no rank has panicked"));
    let mut each = Vec::new();
    for step in 0..steps {
        take();
        let start = cpu_time();
        file.begin_step(step as f64)?;
        for round in 0..ROUNDS {
            file.write(dataset, &[Block::new(&values, &[(rank * ROUNDS + round) * rows, 0], &[rows, ROW])])?;
        }
        file.end_step()?;
        each.push((take(), cpu_time() - start));
        file.flush()?;
    }
    let report = file.close()?;
    if report.datasets[0].chunks_stored != chunks * steps {
        return Err("some chunks were not stored".into());
    }
    if rank == 0 || rank == ranks - 1 {
        let of = |figure: fn(&Costs) -> f64| median(each.iter().map(|(costs, _)| figure(costs)));
        let working = each.iter().map(|(costs, all)| (*all - costs.communicating).as_secs_f64() * 1e3);
        let line = serde_json::json!({
            "rank": rank,
            "ranks": ranks,
            "chunks": chunks,
            "steps": steps,
            "allocating_ms": of(|costs| costs.allocating.as_secs_f64() * 1e3),
            "collectives": of(|costs| costs.collectives as f64),
            "gathered_bytes": of(|costs| costs.gathered as f64),
            "working_ms": median(working),
            "index_ms": report.seconds.index * 1e3 / steps as f64,
            "commit_ms": report.seconds.commit * 1e3 / steps as f64,
        });
        println!("{line}");
    }
    Ok(())
}

fn run(comm: impl Group + 'static, path: &str, counts: &[String]) -> Result<()> {
    let (ranks, costs) = ([comm.rank() as u64, comm.size() as u64], Arc::<Mutex<Costs>>::default());
    let mut options = ContextOptions::default();
    options.device = Device::Cpu;
    let context = Context::new(Timed::new(comm, costs.clone()), &options)?;
    counts.iter().try_for_each(|chunks| measure(&context, &costs, ranks, path, chunks.parse()?))
}

fn main() -> Result<()> {
    match &common::arguments()[..] {
        [flag, ranks, path, counts @ ..] if flag == "--threads" => {
            on_threads(ranks.parse()?, |comm| run(comm, path, counts).map_err(|error| error.to_string()))
                .map_err(Into::into)
        }
        [path, counts @ ..] if !counts.is_empty() => {
            let universe = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("no MPI")?.0;
            run(Mpi::new(&universe.world())?, path, counts)
        }
        _ => Err("usage: bench-scale [--threads RANKS] OUTPUT CHUNKS...".into()),
    }
}
