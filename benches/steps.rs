//! Times how a simulation is held up when it writes steps. docs/performance.md has the results.
//!
//!     cargo bench --bench steps -- hold|long|safety FLOAT32_NPY_FILE SCRATCH_FOLDER
//!     mpirun -n 12 bench-steps uneven FLOAT32_NPY_FILE SCRATCH_FOLDER
//!
//! The array is repeated to fill each slab. Figures are medians, with the default working memory.

#[allow(dead_code, reason = "some of it is for the other benchmarks")]
mod common;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use common::{Array, MIB, Result, median};
use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, result};
use gpuwrite::mpi::topology::SimpleCommunicator;
use gpuwrite::mpi::traits::{Communicator, CommunicatorCollectives};
use gpuwrite::{Block, Context, ContextOptions, DType, Dataset, DatasetSpec, Device, File, Kind, Mpi, mpi};

struct Bench {
    context: Context,
    stream: Arc<CudaStream>,
    input: PathBuf,
    path: PathBuf,
}

/// A block on the device.
struct Slab {
    array: CudaSlice<u8>,
    offset: [u64; 3],
    shape: [u64; 3],
}

fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64() * 1e3)
}

impl Bench {
    fn slab(&self, offset: [u64; 3], shape: [u64; 3]) -> Result<Slab> {
        let array = Array::tiled(&self.input, shape.iter().product::<u64>() as usize * 4)?;
        let array = self.stream.clone_htod(&array.bytes)?;
        self.stream.synchronize()?;
        Ok(Slab { array, offset, shape })
    }

    fn block(&self, slab: &Slab) -> Block<'_> {
        let first = slab.array.device_ptr(&self.stream).0 as *const _;
        // SAFETY: every slab and the stream outlive the files that they are written to.
        unsafe {
            Block::from_pointer(first, &slab.offset, &slab.shape).stream(self.stream.cu_stream().cast())
        }
    }

    fn open(&self, shape: &[u64], slab: &Slab, sync: bool) -> Result<(File, Dataset)> {
        let mut options = common::unsynced();
        options.sync = sync;
        let mut file = File::create(&self.context, &self.path, &options)?;
        let spec =
            DatasetSpec::new("u", shape, DType::Float32).kind(Kind::Steps).block(&slab.offset, &slab.shape);
        let dataset = file.create_dataset(&spec)?;
        Ok((file, dataset))
    }

    fn step(&self, file: &mut File, dataset: Dataset, slab: &Slab) -> Result<()> {
        file.begin_step(file.state().steps as f64)?;
        file.write_async(dataset, &[self.block(slab)])?;
        Ok(file.end_step()?)
    }

    /// Measures how long a step of 1 GiB blocks the host and the stream, beside a bare copy of it to the
    /// host.
    fn hold(&self) -> Result<()> {
        const STEPS: usize = 9;
        let slab = self.slab([0; 3], [1024, 512, 512])?;
        let (mut file, dataset) = self.open(&slab.shape, &slab, false)?;
        let mut held = Vec::new();
        for _ in 0..STEPS {
            let before = self.stream.record_event(Some(CU_EVENT_DEFAULT))?;
            let mut after = None;
            let mut queueing = 0.0;
            let host = milliseconds(|| {
                file.begin_step(held.len() as f64)?;
                queueing = milliseconds(|| Ok(file.write_async(dataset, &[self.block(&slab)])?))?;
                file.end_step()?;
                after = Some(self.stream.record_event(Some(CU_EVENT_DEFAULT))?);
                Ok(())
            })?;
            let on_stream = after.map_or(Ok(f32::NAN), |after| before.elapsed_ms(&after))?;
            held.push([queueing, host, on_stream.into()]);
            // The flush frees the working memory, so that the next step does not wait for the storage.
            file.flush()?;
        }
        let kernels = file.close()?.seconds.kernels * 1e3 / STEPS as f64;

        // SAFETY: the buffer is as long as the array, is never read, and is freed after the copies.
        let copies = unsafe {
            let (bytes, from) = (slab.array.len(), slab.array.device_ptr(&self.stream).0);
            let pinned = result::malloc_host(bytes, 0)?;
            let to = std::slice::from_raw_parts_mut(pinned.cast::<std::mem::MaybeUninit<u8>>(), bytes);
            let copies: Result<Vec<f64>> =
                (0..3).map(|_| milliseconds(|| Ok(result::memcpy_dtoh_sync(to, from)?))).collect();
            result::free_host(pinned)?;
            copies?
        };
        let [queueing, host, on_stream] = [0, 1, 2].map(|column| median(held.iter().map(|row| row[column])));
        println!("kernels {kernels:.2} ms; write_async {queueing:.2} ms");
        println!(
            "begin to end of the step: host {host:.2} ms, stream {on_stream:.2} ms (first {:.1} ms)",
            held[0][1]
        );
        println!("pinned copy to the host {:.1} ms", median(copies));
        Ok(())
    }

    /// Measures whether later steps get slower or take more memory. Each step is flushed, so its whole cost
    /// is counted.
    fn long(&self) -> Result<()> {
        let slab = self.slab([0; 3], [64, 64, 64])?;
        let (mut file, dataset) = self.open(&slab.shape, &slab, false)?;
        let mut times = Vec::new();
        for step in 1..=10_000 {
            times.push(milliseconds(|| {
                self.step(&mut file, dataset, &slab).and_then(|()| Ok(file.flush()?))
            })?);
            if [60, 1000, 5000, 10_000].contains(&step) {
                let status = std::fs::read_to_string("/proc/self/status")?;
                let resident =
                    status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or_default();
                let cost = median(times[step - 51..].iter().copied());
                println!("steps {} to {step}: {cost:.3} ms each; resident {}", step - 50, resident.trim());
            }
        }
        Ok(file.close().map(drop)?)
    }

    /// Compares steps that are each committed with the same bytes as one dataset that is committed once.
    fn safety(&self) -> Result<()> {
        const STEPS: u64 = 32;
        let slab = self.slab([0; 3], [64, 512, 512])?;
        let stepped = |sync: bool| {
            let (mut file, dataset) = self.open(&slab.shape, &slab, sync)?;
            for _ in 0..STEPS {
                self.step(&mut file, dataset, &slab)?;
                // The next commit then starts as soon as it can, as in a job that storage keeps up with.
                while file.poll()?.committed_steps + 2 < file.state().steps {}
            }
            Ok(file.close().map(drop)?)
        };
        let at_once = || {
            let mut file = File::create(&self.context, &self.path, &common::unsynced())?;
            let dataset =
                file.create_dataset(&DatasetSpec::new("u", &[STEPS * 64, 512, 512], DType::Float32))?;
            for step in 0..STEPS {
                let first = slab.array.device_ptr(&self.stream).0 as *const _;
                // SAFETY: the slab has this shape, and outlives the write.
                let block = unsafe { Block::from_pointer(first, &[step * 64, 0, 0], &slab.shape) };
                file.write(dataset, &[block])?;
            }
            Ok(file.close().map(drop)?)
        };
        let time = |work: &dyn Fn() -> Result<()>| {
            let _ = std::fs::remove_file(&self.path);
            milliseconds(work)
        };
        let pairs: Vec<[f64; 2]> =
            (0..7).map(|_| Ok([time(&at_once)?, time(&|| stepped(false))?])).collect::<Result<_>>()?;
        let [once, each] = [0, 1].map(|column| median(pairs.iter().map(|pair| pair[column])));
        println!(
            "{STEPS} steps of {} MiB: one commit {once:.0} ms, a commit each {each:.0} ms",
            slab.array.len() / MIB
        );
        println!("a synced commit each {:.0} ms", time(&|| stepped(true))?);
        Ok(())
    }

    /// Times a file from opening to closing, for grids that the ranks divide evenly and unevenly.
    fn uneven(&self, world: &SimpleCommunicator) -> Result<()> {
        if world.size() != 12 {
            return Err("this one needs 12 ranks".into());
        }
        let cases = [
            ([1002, 1000, 1000], [3, 2, 2]),
            ([1000, 1000, 1000], [3, 2, 2]),
            ([1000, 1000, 1000], [2, 2, 3]),
            ([997, 1009, 991], [3, 2, 2]),
        ];
        for (shape, ranks) in cases {
            let rank = world.rank() as u64;
            let at = [rank / ranks[2] / ranks[1], rank / ranks[2] % ranks[1], rank % ranks[2]];
            let start =
                |axis: usize, at: u64| at * (shape[axis] / ranks[axis]) + at.min(shape[axis] % ranks[axis]);
            let offset = [0, 1, 2].map(|axis| start(axis, at[axis]));
            let slab = self.slab(offset, [0, 1, 2].map(|axis| start(axis, at[axis] + 1) - offset[axis]))?;
            let mut runs = Vec::new();
            for _ in 0..4 {
                if rank == 0 {
                    let _ = std::fs::remove_file(&self.path);
                }
                world.barrier();
                let started = Instant::now();
                let (mut file, dataset) = self.open(&shape, &slab, false)?;
                let held = milliseconds(|| self.step(&mut file, dataset, &slab))?;
                runs.push((file.close()?, started.elapsed().as_secs_f64(), held));
            }
            let (report, seconds) = (&runs[0].0, median(runs[1..].iter().map(|run| run.1)));
            if rank == 0 {
                println!(
                    "{shape:?} over {ranks:?}: {:.2} GB/s, held {:.0} ms, ratio {:.3}, chunks {:?}",
                    report.bytes_in as f64 / seconds / 1e9,
                    median(runs[1..].iter().map(|run| run.2)),
                    report.bytes_in as f64 / report.bytes_out as f64,
                    report.datasets[0].chunks.as_deref().unwrap_or_default()
                );
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let [which, input, scratch] = &common::arguments()[..] else {
        return Err("give hold, long, safety or uneven; a .npy file of float32; and a scratch folder".into());
    };
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("cannot start MPI")?;
    let world = universe.world();
    let stream =
        CudaContext::new(world.rank() as usize % CudaContext::device_count()? as usize)?.new_stream()?;
    let mut options = ContextOptions::default();
    options.device = Device::Cuda;
    let context = Context::new(Mpi::new(&world)?, &options)?;
    let bench =
        Bench { context, stream, input: input.into(), path: Path::new(scratch).join("bench-steps.h5") };
    match &which[..] {
        "hold" => bench.hold(),
        "long" => bench.long(),
        "safety" => bench.safety(),
        "uneven" => bench.uneven(&world),
        _ => Err(format!("there is no benchmark called {which}").into()),
    }?;
    let _ = std::fs::remove_file(&bench.path);
    Ok(())
}
