//! The tools above the library: configs and their jobs, `convert`, `tune`, `info` and `verify`.
//!
//! Each module uses only those after it. `job` runs a config, and hands over to `convert` for a whole file or
//! to `tune` for trials of codecs. `copy_loop` writes what `input` loads, and `config` parses the config.
//! `sparing` applies the rule of rounding before anything is written, `paths` keeps an output from replacing
//! an input, and `ranks` has what the tools need of a context. `inspect` has `info` and `verify`.

#![forbid(unsafe_code)]

mod config;
mod convert;
mod copy_loop;
mod input;
pub mod inspect;
pub mod job;
mod paths;
mod ranks;
mod sample;
mod sparing;
mod tune;
