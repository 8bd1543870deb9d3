//! Checks a zlib stream (RFC 1950): its length, its Adler-32, and in gpuwrite's own streams the bits that
//! inflate ignores. The GPU's streams keep their segments' lengths in some of those bits, as docs/format.md
//! specifies. All other ignored bits are zero.

use libdeflater::Adler32;

use super::is_zlib_header;
use crate::codec::Checked;
use crate::codec::decode::Expected;
use crate::codec::zlib::{Framing, InflateStatus, Inflater};

/// The size of the buffer through which inflated bytes pass, however many there are.
const WINDOW_BYTES: usize = 256 << 10;
const UNIT: usize = 16;
const SEGMENT_BYTES: u64 = 32768;
/// The bytes that the GPU's streams have just before their checksum.
const TAIL: [u8; 12] = [2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0x80, 0, 3, 0];

fn stream_head(element_bytes: u64) -> [u8; UNIT] {
    let format = 1 | (element_bytes.ilog2() as u8) << 4;
    [0x78, 1, 2, 8, 0x20, 0x80, 0, 2, 8, 0x20, 0, format << 1, 0, 0, 0xff, 0xff]
}

fn segment_head(units: usize, stored_bytes: u16) -> [u8; UNIT] {
    let [low, middle, high] =
        [(units & 31) << 3, (units >> 5 & 7) << 5, units >> 8 << 3].map(|bits| bits as u8);
    let [a, b] = stored_bytes.to_le_bytes();
    [low, 0, 0, 0xff, 0xff, 2, middle, 0, 0, 0xff, 0xff, high, a, b, !a, !b]
}

/// Returns the bits from `bit` to the end of its byte, or 0 if `bit` starts a byte.
fn rest_of_byte(bytes: &[u8], bit: usize) -> u8 {
    bytes.get(bit / 8).filter(|_| !bit.is_multiple_of(8)).map_or(0, |byte| byte >> (bit % 8))
}

/// Returns the ignored bits of the block that starts at `bit`. Only a stored block has any.
fn ignored_bits(bytes: &[u8], bit: usize) -> u8 {
    let is_set = |bit: usize| bytes.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 != 0);
    if is_set(bit + 1) || is_set(bit + 2) { 0 } else { rest_of_byte(bytes, bit + 3) }
}

/// Returns the fault of a stream whose values are whole, but whose bytes are not as they were written.
fn changed(what: &str) -> String {
    format!("{what} has changed, though inflate still gives the right values")
}

/// The result of inflating a run of deflate blocks.
struct InflatedBlocks {
    bytes: u64,
    /// The bit after the last block.
    end: usize,
    has_last: bool,
    /// The first bit of the last block that has an ignored bit set.
    stray: Option<usize>,
}

pub(super) fn check(stream: &[u8], expected: Expected, window: &mut Vec<u8>) -> Checked {
    window.resize(WINDOW_BYTES, 0);
    let mut checker = Checker { inflater: Inflater::new(Framing::None), window };
    let gpu = expected.bytes.zip(expected.element_bytes).and_then(|(bytes, element_bytes)| {
        let suits = |size: &u64| {
            [1, 2, 4, 8, 16].contains(size) && bytes % size == 0 && stream.starts_with(&stream_head(*size))
        };
        let one_plane = (!expected.is_of_planes).then_some(1);
        Some((bytes, [element_bytes].into_iter().chain(one_plane).find(suits)?))
    });
    let Some((bytes, element_bytes)) = gpu else { return checker.check_whole(stream, expected) };
    if checker.has_sound_segments(stream, bytes / element_bytes, element_bytes) {
        return Ok(());
    }
    // The segments are not sound. An ordinary inflate tells whether any values are lost.
    checker.check_whole(stream, Expected { ours: false, ..expected })?;
    Err(changed("the framing of its segments"))
}

struct Checker<'w> {
    inflater: Inflater,
    window: &'w mut [u8],
}

impl Checker<'_> {
    fn check_whole(&mut self, stream: &[u8], expected: Expected) -> Checked {
        let header = stream.split_first_chunk().filter(|(header, _)| is_zlib_header(**header));
        let (_, body) = header.ok_or("it does not start with a zlib header")?;
        let mut adler = Adler32::new();
        let blocks = self.inflate(body, expected.bytes.unwrap_or(u64::MAX), &mut adler)?;
        let checksum = body[blocks.end.div_ceil(8)..].split_first_chunk().filter(|_| blocks.has_last);
        let (&checksum, after) = checksum.ok_or("its deflate stream is cut short")?;
        match expected.bytes {
            Some(bytes) if bytes != blocks.bytes => {
                Err(format!("it decodes to {} bytes, not {bytes}", blocks.bytes))
            }
            _ if checksum != adler.sum().to_be_bytes() => Err("its Adler-32 checksum is wrong".into()),
            _ if expected.ours
                && (blocks.stray.is_some() || rest_of_byte(body, blocks.end) != 0 || !after.is_empty()) =>
            {
                Err(changed("its padding"))
            }
            _ => Ok(()),
        }
    }

    /// Finds the segments as a parallel decoder does, and inflates each by itself.
    fn has_sound_segments(&mut self, stream: &[u8], elements: u64, element_bytes: u64) -> bool {
        let (mut rest, mut adler) = (&stream[UNIT..], Adler32::new());
        for start in (0..element_bytes).flat_map(|_| (0..elements).step_by(SEGMENT_BYTES as usize)) {
            let bytes = SEGMENT_BYTES.min(elements - start);
            let Some(head) = rest.first_chunk::<UNIT>() else { return false };
            let units =
                usize::from(head[0] >> 3) | usize::from(head[6] >> 5) << 5 | usize::from(head[11] >> 3) << 8;
            let Some((segment, later)) = rest.split_at_checked(UNIT * units) else { return false };
            let is_sound = [0, bytes as u16].iter().any(|&stored| *head == segment_head(units, stored))
                && self.inflate(segment, bytes, &mut adler).is_ok_and(|blocks| {
                    (blocks.bytes, blocks.end, blocks.has_last) == (bytes, 8 * segment.len(), false)
                        && blocks.stray.is_none_or(|bit| bit < 8 * UNIT)
                });
            if !is_sound {
                return false;
            }
            rest = later;
        }
        rest.strip_prefix(&TAIL) == Some(&adler.sum().to_be_bytes())
    }

    /// Inflates up to the last block, or to a block that ends with `input`.
    fn inflate(&mut self, input: &[u8], most: u64, adler: &mut Adler32) -> Checked<InflatedBlocks> {
        let mut blocks = InflatedBlocks { bytes: 0, end: 0, has_last: false, stray: None };
        let mut used = 0;
        self.inflater.reset();
        while !blocks.has_last && blocks.end < 8 * input.len() {
            if ignored_bits(input, blocks.end) != 0 {
                blocks.stray = Some(blocks.end);
            }
            let (taken, made, stop) = self.inflater.advance(&input[used..], self.window);
            adler.update(&self.window[..made]);
            used += taken;
            blocks.bytes += made as u64;
            match stop {
                _ if blocks.bytes > most => return Err(format!("it decodes to more than {most} bytes")),
                InflateStatus::Border { unused_bits, is_last } => {
                    (blocks.end, blocks.has_last) = (8 * used - unused_bits, is_last)
                }
                InflateStatus::Within => {}
                InflateStatus::Starved => return Err("its deflate stream is cut short".into()),
                InflateStatus::Invalid | InflateStatus::End => {
                    return Err("its deflate stream is invalid".into());
                }
            }
        }
        Ok(blocks)
    }
}
