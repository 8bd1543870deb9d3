//! The raw bindings, which `build.rs` generates.

#![allow(
    dead_code,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    reason = "generated"
)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// `H5P_DEFAULT` and `H5E_DEFAULT`, in the type of an identifier.
pub const DEFAULT: hid_t = 0;
