// Framing: the bytes around the data, as docs/format.md specifies them. The framing consists of empty deflate
// blocks, which an inflater skips. These blocks keep segments on 16-byte boundaries, and the bits that
// deflate ignores before a stored block tell a parallel decoder where the segments are. In this file, a block
// is always a deflate block.
#pragma once
#include "warp.cuh"

namespace gw {

constexpr u32 STREAM_VERSION = 1;
constexpr u32 UNIT_BITS = 8 * GW_UNIT_BYTES;

// An empty block with the fixed code has 10 bits, of which only the second is set.
constexpr u32 EMPTY_BLOCK_BITS = 10;
// The length field of an empty stored block, followed by its complement.
constexpr u32 EMPTY_STORED = 0xffff0000;

// Returns word `index` of a stream in which `blocks` empty blocks start at bit `start`.
GW_DEVICE u32 empty_blocks(u32 index, u32 start, u32 blocks) {
    constexpr u32 EVERY_TENTH_BIT = 0x40100401;
    const int first = int(start + 1 - 32 * index);
    const int end = first + int(EMPTY_BLOCK_BITS * blocks);
    if (first >= 32 || end <= 0) return 0;
    const u32 shift = first >= 0 ? first : (first % 10 + 10) % 10;
    return EVERY_TENTH_BIT << shift & low_bits(min(end, 32));
}

// Returns the first unit: the zlib header, seven empty blocks, and an empty stored block that carries the
// format.
GW_DEVICE uint4 stream_head(u32 element_bytes) {
    const u32 format = STREAM_VERSION | (31 - __clz(element_bytes)) << 4;
    return {0x0178 | empty_blocks(0, 16, 7), empty_blocks(1, 16, 7), empty_blocks(2, 16, 7) | format << 25,
            EMPTY_STORED};
}

// Returns the last unit: nine empty blocks, of which the last is marked final, and the big-endian checksum.
GW_DEVICE uint4 stream_tail(u32 adler) {
    constexpr u32 FINAL = 1u << (8 * EMPTY_BLOCK_BITS - 64);
    return {empty_blocks(0, 0, 9), empty_blocks(1, 0, 9), empty_blocks(2, 0, 9) | FINAL,
            __byte_perm(adler, 0, 0x0123)};
}

// Returns a segment's first unit: three stored blocks, with an empty block after the first. Their ignored
// bits (5, 3 and 5) hold the segment's length in units. The third stored block has `stored_bytes` bytes,
// which is 0 in a coded segment.
GW_DEVICE uint4 segment_head(u32 segment_bytes, u32 stored_bytes) {
    const u32 units = segment_bytes / GW_UNIT_BYTES;
    return {0xff000000 | (units & 31) << 3, 0x000002ff | (units >> 5 & 7) << 21,
            0x00ffff00 | (units >> 8) << 27, stored_bytes | ~stored_bytes << 16};
}

// The padding from the end of a segment's data to the end of a unit: `blocks` empty blocks, and then an empty
// stored block.
struct Padding {
    u32 blocks;
    u32 segment_bytes;
};

// Returns the padding for a segment of `bits` bits. Each lane tries one number of blocks, and one of the
// first 27 numbers always fits.
GW_DEVICE Padding padding_after(u32 bits) {
    const u32 bytes = (bits + EMPTY_BLOCK_BITS * lane_id() + 3 + 7) / 8 + 4;
    const u32 blocks = __ffs(__ballot_sync(ALL, bytes % GW_UNIT_BYTES == 0)) - 1;
    return {blocks, __shfl_sync(ALL, bytes, blocks)};
}

GW_DEVICE u32 stored_segment_bytes(u32 data_bytes) {
    const u32 bytes = GW_UNIT_BYTES + data_bytes;
    return bytes % GW_UNIT_BYTES == 0 ? bytes : padding_after(8 * bytes).segment_bytes;
}

// One warp ends a segment whose data stops at bit `end`, by appending `last_length` more bits and the
// padding. The unit that holds bit `end - 1` must already be written, with zeros after the data.
GW_DEVICE void end_segment(u32* segment, u32 end, u32 last_bits, u32 last_length) {
    const Padding padding = padding_after(end + last_length);
    const u32 lane = lane_id(), index = end / 32 + lane, words = padding.segment_bytes / 4;
    u32 word = index + 1 == words ? EMPTY_STORED : empty_blocks(index, end + last_length, padding.blocks);
    if (lane == 0) word |= last_bits << end % 32;
    if (lane == 1) word |= __funnelshift_l(last_bits, 0, end);
    if (index / 4 == (end - 1) / UNIT_BITS) {
        atomicOr(&segment[index], word);
    } else if (index < words) {
        segment[index] = word;
    }
}

}  // namespace gw
