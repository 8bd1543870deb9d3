//! The work of `libgpuwrite_hdf5.so`, which compresses under a program's own HDF5. docs/drop-in.md is its manual.
//!
//! `shim.c` has HDF5's symbols, and calls the functions of `exports`. From there:
//!
//! - `route` sends each dataset of a call to gpuwrite or on to HDF5, and `staging` copies device memory for HDF5.
//!   `glance` finds the writes that are not worth taking, and `opened` keeps what a lone rank could not ask for.
//! - `write` and `read` take a transfer through the library's pipelines, with the encoders of `guests`.
//! - `candidate` examines a dataset, `selection` turns selections into boxes, and `chunks` moves stored chunks.
//! - `configured` applies `GPUWRITE_CONFIG`, and `report` serves `GPUWRITE_LOG`.
//! - `call` has the program's libraries, which `hdf5` and `mpi` call through `symbols` and `shim`.

mod call;
mod candidate;
mod chunks;
mod configured;
mod exports;
mod glance;
mod guests;
mod hdf5;
mod mpi;
mod opened;
mod read;
mod report;
mod route;
mod selection;
mod shim;
mod staging;
mod symbols;
mod write;
