//! Reads a config's file and decodes its text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gpuwrite_core::error::{Error, Result};
use gpuwrite_core::storage::fresh;

/// The largest config, which is enough for tens of thousands of datasets. Parsing can take a hundred times
/// the text's size in memory.
const MAX_BYTES: u64 = 4 << 20;

pub(crate) fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    // A config may come through a pipe, which `fresh::open` would not wait for.
    fresh::look_up(path);
    File::open(path)
        .inspect(fresh::refresh)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::input(format!("cannot read the config: {error}")))?;
    if bytes.starts_with(b"\x93NUMPY") || bytes.starts_with(b"\x89HDF") {
        return Err(Error::invalid("this is an array, not a config; name it as an `input` in a TOML file"));
    }
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::invalid("this is over the limit of 4 MiB for a config"));
    }
    decode(&bytes)
}

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark.
fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    for (line, number) in text.lines().zip(1..) {
        if is_malformed && line.contains(char::REPLACEMENT_CHARACTER) {
            let encoding = encoding.name();
            return Err(Error::invalid(format!("line {number} is not {encoding}; save the config as UTF-8")));
        }
        // TOML forbids these characters too, but the parser's message would quote a line that looks right.
        if let Some(control) = line.bytes().find(|&byte| byte.is_ascii_control() && byte != b'\t') {
            return Err(Error::invalid(format!(
                "line {number} has the control character U+{control:04X}; \
                 save the config as UTF-8 without such characters, and with LF or CRLF line ends"
            )));
        }
    }
    Ok(text.into_owned())
}
