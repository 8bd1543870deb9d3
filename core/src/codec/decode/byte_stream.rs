//! Readers that carry a chunk's faults through `std::io`.

use std::io::{self, BufRead, BufReader, Read};

use crate::codec::Checksum;

/// Bytes that are read, and perhaps decoded, a piece at a time.
pub(crate) type ByteStream<'a> = Box<dyn BufRead + 'a>;

/// The number of bytes of its input that each filter buffers.
const BUFFER_BYTES: usize = 64 << 10;

/// A fault that our own checks have found and worded, as opposed to a decompressor's error.
#[derive(Debug)]
struct WordedFault(String);

impl std::fmt::Display for WordedFault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WordedFault {}

pub(super) fn to_error(fault: String) -> io::Error {
    io::Error::other(WordedFault(fault))
}

pub(crate) fn to_fault(error: io::Error) -> String {
    match error.downcast::<WordedFault>() {
        Ok(fault) => fault.0,
        Err(error) => format!("its stream is invalid or cut short, or its checksum is wrong ({error})"),
    }
}

pub(crate) fn buffered<'a>(reader: impl Read + 'a) -> ByteStream<'a> {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, reader))
}

/// Replaces `output` with all of `input`, but stops once there are more than `most` bytes.
pub(crate) fn read_at_most(input: impl Read, most: u64, output: &mut Vec<u8>) -> io::Result<()> {
    output.clear();
    input.take(most.saturating_add(1)).read_to_end(output).map(drop)
}

/// Returns `input` without the checksum at its end. Reading fails there if the checksum is wrong.
pub(super) fn checking(checksum: Checksum, input: ByteStream<'_>) -> ByteStream<'_> {
    buffered(Checksummed { input, held: Vec::new(), given: 0, summed: 0, checksum, has_ended: false })
}

struct Checksummed<'a> {
    input: ByteStream<'a>,
    /// Buffered input. The bytes from `given` to `summed` are summed but not yet given out, and those after
    /// them may be the checksum.
    held: Vec<u8>,
    given: usize,
    summed: usize,
    checksum: Checksum,
    has_ended: bool,
}

impl Checksummed<'_> {
    fn refill(&mut self) -> io::Result<()> {
        self.held.drain(..self.summed);
        // The buffer's size is even, as Fletcher-32 needs of every piece but the last.
        let space = BUFFER_BYTES + Checksum::BYTES - self.held.len();
        self.has_ended = (&mut self.input).take(space as u64).read_to_end(&mut self.held)? < space;
        let (bytes, found) = Checksum::split(&self.held).map_err(to_error)?;
        (self.given, self.summed) = (0, bytes.len());
        self.checksum = self.checksum.and(bytes);
        if self.has_ended { self.checksum.check(found).map_err(to_error) } else { Ok(()) }
    }
}

impl Read for Checksummed<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.given == self.summed && !self.has_ended {
            self.refill()?;
        }
        let bytes = (&self.held[self.given..self.summed]).read(to)?;
        self.given += bytes;
        Ok(bytes)
    }
}
