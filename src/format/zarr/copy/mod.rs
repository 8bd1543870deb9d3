//! Copies objects into and out of a Zarr store.
