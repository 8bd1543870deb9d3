//! Inflates zlib and gzip streams: all at once with libdeflate, or a piece at a time with zlib.

use std::io::{self, Read};
use std::ops::RangeInclusive;

use libdeflater::{DecompressionError, Decompressor};

use super::byte_stream::{ByteStream, buffered, read_at_most, to_error};
use super::{check_length, resize};
use crate::codec::Checked;
use crate::codec::zlib::{Framing, InflateStatus, Inflater};

/// Inflates `stream` into `output`. libdeflate is used if `sizes` has just one size, which it needs to know.
pub(in crate::codec) fn inflate(
    framing: Framing,
    stream: &[u8],
    sizes: &RangeInclusive<u64>,
    output: &mut Vec<u8>,
) -> Checked {
    let is_gzip = matches!(framing, Framing::Gzip);
    let invalid = || format!("its {} stream is invalid", if is_gzip { "gzip" } else { "deflate" });
    let most = *sizes.end();
    if *sizes.start() != most {
        return read_at_most(inflating(framing, Box::new(stream)), most, output).map_err(|_| invalid());
    }
    resize(output, most)?;
    let decompress = if is_gzip { Decompressor::gzip_decompress } else { Decompressor::zlib_decompress };
    match decompress(&mut Decompressor::new(), stream, output) {
        Ok(found) => output.truncate(found),
        Err(DecompressionError::InsufficientSpace) => check_length(most + 1, sizes)?,
        Err(_) => return Err(format!("{}, or its checksum is wrong", invalid())),
    }
    Ok(())
}

/// Returns the stream that `input` inflates to.
pub(in crate::codec) fn inflating(framing: Framing, input: ByteStream<'_>) -> ByteStream<'_> {
    buffered(Inflated { input, inflater: Inflater::new(framing) })
}

struct Inflated<'a> {
    input: ByteStream<'a>,
    inflater: Inflater,
}

impl Read for Inflated<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while !to.is_empty() {
            let (used, made, stop) = self.inflater.advance(self.input.fill_buf()?, to);
            self.input.consume(used);
            match stop {
                InflateStatus::Invalid => {
                    return Err(to_error("its deflate stream is invalid, or its checksum is wrong".into()));
                }
                _ if made > 0 => return Ok(made),
                InflateStatus::Starved => return Err(to_error("its deflate stream is cut short".into())),
                // The checksum of a later filter is checked at the end of the input.
                InflateStatus::End => return io::copy(&mut self.input, &mut io::sink()).map(|_| 0),
                InflateStatus::Border { .. } | InflateStatus::Within => {}
            }
        }
        Ok(0)
    }
}
