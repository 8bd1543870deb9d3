//! Each MPI rank writes its own rows of one array.
//!
//!     mpirun -n 4 target/release/examples/slabs out.h5

use gpuwrite::mpi::traits::Communicator;
use gpuwrite::{Block, Context, ContextOptions, DType, DatasetSpec, File, FileOptions, Mpi, mpi};

const ROWS: u64 = 1009;
const COLUMNS: u64 = 733;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of the file to write")?;
    let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Funneled).ok_or("cannot start MPI")?;
    let world = universe.world();

    let context = Context::new(Mpi::new(&world)?, &ContextOptions::default())?;
    let written = write_slab(&context, &world, &path);
    // A rank leaves even after an error of its own, so that the others fail too and do not wait for it.
    let left = context.leave();
    Ok(written.and(left)?)
}

fn write_slab(context: &Context, world: &impl Communicator, path: &str) -> gpuwrite::Result<()> {
    // Slabs need not line up with chunks.
    let row_of = |rank: i32| ROWS * rank as u64 / world.size() as u64;
    let (first, end) = (row_of(world.rank()), row_of(world.rank() + 1));
    let values: Vec<f64> = (first * COLUMNS..end * COLUMNS).map(|index| index as f64 / 8.0).collect();

    let mut file = File::create(context, path, &FileOptions::default())?;
    let ramp = file.create_dataset(&DatasetSpec::new("ramp", &[ROWS, COLUMNS], DType::Float64))?;
    file.set_attribute("ramp", "units", "m")?;
    file.write(ramp, &[Block::new(&values, &[first, 0], &[end - first, COLUMNS])])?;
    let report = file.close()?;

    if world.rank() == 0 {
        println!("{} bytes became {} on {}", report.bytes_in, report.bytes_out, context.device());
    }
    Ok(())
}
