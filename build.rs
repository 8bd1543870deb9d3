//! Links the command as the site's MPI wrapper would, and tells the tests whether this build has kernels.

#[path = "build/mpi_link.rs"]
mod mpi_link;

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(cuda_kernels)");
    if env::var_os("DEP_GPUWRITE_KERNELS_BUILT").is_some() {
        println!("cargo::rustc-cfg=cuda_kernels");
    }
    if env::var_os("CARGO_FEATURE_MPI").is_some() {
        mpi_link::link_as_the_wrapper_does();
    }
}
