//! The compiled kernels. They are a crate of their own so that nvcc runs once, whatever MPI and
//! features the library is then built with.

#[repr(C, align(16))]
struct Aligned<Bytes: ?Sized>(Bytes);

static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

/// The compiled kernels, which the CUDA driver loads. The slice is empty in a CPU-only build.
pub static FATBIN: &[u8] = &ALIGNED.0;

/// The kernels' GPU architectures and the compiler's version. The text is empty in a CPU-only build.
pub const DESCRIPTION: &str = env!("GPUWRITE_KERNELS");
