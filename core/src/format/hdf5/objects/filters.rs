//! HDF5's filters: gives the library those of our codecs, and identifies those that a file uses.

use std::sync::OnceLock;

use crate::codec::Codec;
use crate::codec::decode::Filter;

/// Gives our HDF5 the codecs that it lacks. HDF5 needs them to read inputs, and to clear the rest of a chunk
/// when a dataset shrinks. A plugin from disk would be linked against another HDF5.
pub(crate) fn register() -> h5::Result<()> {
    static REGISTERED: OnceLock<h5::Result<()>> = OnceLock::new();
    let register = |(number, codec): (i32, Codec)| {
        let encode = move |parameters: &[u32], input: &[u8]| codec.encode_as_plugin(parameters, input);
        let decode = move |_: &[u32], input: &[u8]| codec.decode_as_plugin(input);
        h5::register_filter(number, codec.name_in_hdf5(), encode, decode)
    };
    REGISTERED.get_or_init(|| Codec::hdf5_plugins().try_for_each(register)).clone()
}

/// Returns the decoder's counterpart of a stored filter.
pub(crate) fn identify(h5::Filter { number, parameter, name }: &h5::Filter) -> Filter {
    if let Some(filter) = Filter::from_hdf5(*number, *parameter) {
        return filter;
    }
    let name = match number {
        4 => "szip",
        307 => "bzip2",
        32008 => "bitshuffle",
        32013 => "zfp",
        _ if name.is_empty() || name.starts_with("Unknown") => "filter",
        _ => name.split(';').next().unwrap_or(name),
    };
    Filter::Lacking(format!("{name} ({number})"))
}
