// Code: one warp turns a segment's histogram into a table of tokens, a deflate block header (RFC 1951, 3.2.7)
// and an exact size, or decides that the segment is better stored uncompressed.
#pragma once
#include "framing.cuh"
#include "histogram.cuh"
#include "huffman.cuh"

namespace gw {

// This limit is below deflate's 15, so that a literal and a match together stay under 32 bits.
constexpr int MAX_CODE_BITS = 12;
// At normal effort every match has distance 1, whose code is a single zero bit.
constexpr u32 DISTANCE_BITS = 1;
// The eight extra words leave space for the lengths of a distance code.
constexpr u32 HEADER_WORDS = sizeof(GwCode::header) / 4 + 8;

struct CodeScratch {
    u32 tally[32];
    u32 header[HEADER_WORDS];

    __device__ __forceinline__ void put_bits(u32 position, u32 bits) {
        const u32 low = bits << position % 32, high = __funnelshift_l(bits, 0, position);
        if (low != 0) atomicOr(&header[position / 32], low);
        if (high != 0) atomicOr(&header[position / 32 + 1], high);
    }
};

// The header lists code lengths in an alphabet of its own, which has symbols for runs of zeros.
constexpr u32 FEW_ZEROS = 17, MANY_ZEROS = 18, LIST_SYMBOLS = 19, NOT_LISTED = 31;

// Returns the nth symbol in the header's order for that alphabet: 16, 17, 18, 0, 8, 7, 9, 6, ... 1, 15.
GW_DEVICE u32 nth_list_symbol(u32 n) { return n < 3 ? 16 + n : n == 3 ? 0 : n % 2 ? 9 - n / 2 : 6 + n / 2; }

struct ListEntry {
    u32 symbol;
    u32 extra;

    __device__ __forceinline__ u32 extra_bits() const {
        return symbol == FEW_ZEROS ? 3 : symbol == MANY_ZEROS ? 7 : 0;
    }
};

// Returns this lane's entry for one row of code lengths. The first lane of a run of zeros stands for the
// whole run.
GW_DEVICE ListEntry list_entry(u32 length, bool listed) {
    const u32 zeros = __ballot_sync(ALL, listed && length == 0);
    const u32 third = zeros & zeros << 1 & zeros << 2;
    const u32 in_run = third | third >> 1 | third >> 2;
    const u32 run = trailing_ones(in_run >> lane_id());
    if (run == 0) return {listed ? length : NOT_LISTED, 0};
    if (in_run << 1 >> lane_id() & 1) return {NOT_LISTED, 0};
    return run < 11 ? ListEntry{FEW_ZEROS, run - 3} : ListEntry{MANY_ZEROS, run - 11};
}

// Writes the header for a code with these lengths into `scratch.header`, and returns its size in bits. If
// `FAR` is set, matches may have any distance, and lane i's `far_length` is the length of distance symbol i.
template <bool FAR = false>
GW_DEVICE u32 write_block_header(const u32 (&length)[SYMBOL_ROWS], CodeScratch& scratch, u32 far_length = 0) {
    const u32 lane = lane_id();
    scratch.tally[lane] = 0;
    for (u32 i = lane; i < HEADER_WORDS; i += 32) scratch.header[i] = 0;
    __syncwarp();

    // The list of lengths stops at the last symbol in use, and continues with the distance code. If the only
    // matches are runs, the distance code has two symbols of one bit, as zlib's has, because not every
    // inflater accepts a code with a single symbol.
    constexpr int LAST = SYMBOL_ROWS - 1, ROWS = SYMBOL_ROWS + FAR;
    const u32 in_last_row = 32 - __clz(__ballot_sync(ALL, length[LAST] != 0));
    const u32 distance_symbols = FAR ? 32 - __clz(__ballot_sync(ALL, far_length != 0)) : 2;
    ListEntry entry[ROWS];
#pragma unroll
    for (int row = 0; row < LAST; row++) entry[row] = list_entry(length[row], true);
    entry[LAST] = list_entry(lane < in_last_row ? length[LAST] : DISTANCE_BITS, lane < in_last_row + (FAR ? 0 : 2));
    if constexpr (FAR) entry[SYMBOL_ROWS] = list_entry(far_length, lane < distance_symbols);
#pragma unroll
    for (int row = 0; row < ROWS; row++) atomicAdd(&scratch.tally[entry[row].symbol], 1);
    __syncwarp();

    // The list's own code needs two different symbols. The list always has them, because no complete code has
    // 257 to 286 symbols of one length.
    const u32 list_count[1] = {lane < LIST_SYMBOLS ? scratch.tally[lane] : 0};
    u32 list_length[1], list_token[1];
    choose_lengths<7>(list_count, list_length, 1, 3);
    assign_codes(list_length, list_token, scratch.tally);

    // In the header, the lengths of the list's own code come before the list.
    const u32 nth = nth_list_symbol(lane);
    const u32 nth_length = __shfl_sync(ALL, list_length[0], lane < LIST_SYMBOLS ? nth : NOT_LISTED);
    const u32 lengths_given = 32 - __clz(__ballot_sync(ALL, nth_length != 0));
    constexpr u32 DYNAMIC_BLOCK = 0b100, FIXED_FIELD_BITS = 17;
    const u32 fields = DYNAMIC_BLOCK | (in_last_row - 1) << 3 | (distance_symbols - 1) << 8 | (lengths_given - 4) << 13;
    scratch.put_bits(lane == 31 ? 0 : FIXED_FIELD_BITS + 3 * lane, lane == 31 ? fields : nth_length);

    u32 position = FIXED_FIELD_BITS + 3 * lengths_given;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const u32 token = __shfl_sync(ALL, list_token[0], entry[row].symbol);
        const u32 bits = token_length(token) + entry[row].extra_bits();
        const u32 end = position + warp_scan(bits);
        scratch.put_bits(end - bits, token_bits(token) | entry[row].extra << token_length(token));
        position = __shfl_sync(ALL, end, 31);
    }
    __syncwarp();
    return position;
}

// Returns the token of a match, given the token of its length symbol, which has space for the extra bits.
GW_DEVICE u32 match_token(u32 symbol_token, u32 length) {
    const u32 extra_bits = extra_bits_of_length(length);
    return symbol_token | ((length - MIN_MATCH) << (31 - extra_bits) & 0x7fffffff);
}

// Builds `code`, and records the coded size in `segment`. If coding would save less than 1%, `segment` is
// left unchanged and so is stored uncompressed, because stored bytes are far cheaper to write and to read.
GW_DEVICE void build_code(const u32 (&count)[SYMBOL_ROWS], GwCode& code, GwSegment& segment,
                          CodeScratch& scratch) {
    constexpr int LAST = SYMBOL_ROWS - 1;
    const u32 lane = lane_id();
    const u32 worthwhile_bytes = segment.bytes - segment.bytes / 100;

    u32 length[SYMBOL_ROWS];
    choose_lengths<MAX_CODE_BITS>(count, length, 4, 6);
    const u32 after_code = lane == 0 ? 0 : extra_bits_of_symbol(32 * LAST + lane) + DISTANCE_BITS;
    u32 data_bits = count[LAST] * after_code;
#pragma unroll
    for (int row = 0; row < SYMBOL_ROWS; row++) data_bits += count[row] * length[row];
    data_bits = warp_sum(data_bits);
    if (GW_UNIT_BYTES + data_bits / 8 >= worthwhile_bytes) return;

    const u32 header_bits = write_block_header(length, scratch);
    const u32 bytes = padding_after(UNIT_BITS + header_bits + data_bits).segment_bytes;
    if (bytes >= worthwhile_bytes) return;
    segment.bytes = bytes;
    segment.header_bits = header_bits;
    for (u32 i = lane; i / 4 * UNIT_BITS < header_bits; i += 32) code.header[i] = scratch.header[i];

    u32 token[SYMBOL_ROWS];
    assign_codes(length, token, scratch.tally);
    token[LAST] = (token[LAST] & ~LENGTH_SUM_MASK) >> after_code | (length[LAST] + after_code);
#pragma unroll
    for (int row = 0; row < SYMBOL_ROWS; row++) code.table[32 * row + lane] = token[row];
    const u32 match = max(lane, MIN_MATCH);
    const u32 symbol_token = __shfl_sync(ALL, token[LAST], symbol_of_length(match) % 32);
    code.table[SHORT_MATCH + lane] = lane < MIN_MATCH ? 0 : match_token(symbol_token, match);
}

}  // namespace gw
