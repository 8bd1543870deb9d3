// Tokens: splits a piece of a plane into literals and runs. A run is a deflate match at
// distance 1 (RFC 1951, 3.2.5). Both passes use these functions, so they see the same tokens.
#pragma once
#include "shuffle.cuh"

namespace gw {

// A plane's histogram and its code table have the same slots. Deflate's symbols come first: the literals, the
// end of the block, and 29 match lengths. The last 32 slots are for matches that end inside a strip. They are
// indexed by length, so the inner loops need not work out a symbol.
constexpr u32 END_OF_BLOCK = 256;
constexpr u32 FIRST_LENGTH = 257;
constexpr u32 SYMBOLS = 286;
constexpr u32 NO_SYMBOL = 287;
constexpr u32 SHORT_MATCH = 288;
constexpr u32 SLOTS = 320;
static_assert(sizeof(GwCode::table) == 4 * SLOTS);

// Inner loops choose between slots by their offsets in bytes, which needs no branch.
GW_DEVICE u32 offset_of_slot(u32 plane, u32 slot) { return 4 * (plane * SLOTS + slot); }

// Returns the offset of the slot that one byte of `word` selects. The dot product extracts the byte, scales
// it and adds the plane's offset in one instruction.
GW_DEVICE u32 offset_of_literal(u32 plane, u32 word, u32 byte) {
    return __dp4a(word, 4u << 8 * byte, offset_of_slot(plane, 0));
}

template <int W>
struct alignas(16) PlaneTables {
    u32 slot[W][SLOTS];

    __device__ __forceinline__ u32& at(u32 offset) {
        return *reinterpret_cast<u32*>(reinterpret_cast<u8*>(slot) + offset);
    }

    __device__ __forceinline__ void clear() {
#pragma unroll
        for (u32 first = 0; first < W * SLOTS / 4; first += GW_BLOCK_THREADS)
            if (first + threadIdx.x < W * SLOTS / 4) reinterpret_cast<uint4*>(slot)[first + threadIdx.x] = {};
    }
};

constexpr u32 MIN_MATCH = 3;
constexpr u32 MAX_MATCH = 258;

// Returns how many extra bits follow the symbol of a match length below MAX_MATCH.
GW_DEVICE u32 extra_bits_of_length(u32 length) { return 29 - __clz((length - MIN_MATCH) | 4); }

GW_DEVICE u32 symbol_of_length(u32 length) {
    const u32 extra = extra_bits_of_length(length);
    return FIRST_LENGTH + 4 * extra + ((length - MIN_MATCH) >> extra);
}

GW_DEVICE u32 extra_bits_of_symbol(u32 symbol) {
    return symbol < FIRST_LENGTH + 8 || symbol == SYMBOLS - 1 ? 0 : (symbol - FIRST_LENGTH) / 4 - 1;
}

// A piece whose bytes are all equal is coded as a literal and four matches, which the first four lanes write.
// Three matches have the greatest length, whose symbol needs no extra bits, and the fourth covers the rest.
constexpr u32 LONGEST_MATCHES = 3;
constexpr u32 REST_MATCH = PIECE - 1 - LONGEST_MATCHES * MAX_MATCH;

GW_DEVICE bool is_constant(const Strip& strip) {
    const u32 first = __byte_perm(__shfl_sync(ALL, strip.word[0], 0), 0, 0x0000);
    u32 difference = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) difference |= strip.word[i] ^ first;
    return __all_sync(ALL, difference == 0);
}

// In the masks below, bit i stands for byte i of the lane's strip.

// Returns the mask of the bytes that exist, in a piece of `elements`.
GW_DEVICE u32 present_bytes(u32 elements) { return low_bits(elements - min(elements, 32 * lane_id())); }

// Records which bytes of `step` are not zero. `step` is the XOR of word `i` of two strips. Each entry of
// `changed` is the mask of eight bytes, times 128.
GW_DEVICE void note_changes(u32 (&changed)[4], int i, u32 step) {
    const u32 nonzero = (((step & 0x7f7f7f7f) + 0x7f7f7f7f) | step) & 0x80808080;
    changed[i / 2] = __dp4a(nonzero, 0x08040201u << i % 2 * 4, changed[i / 2]);
}

GW_DEVICE u32 changed_mask(const u32 (&changed)[4]) {
    return (changed[0] >> 7) + (changed[1] << 1) + (changed[2] << 9) + (changed[3] << 17);
}

// Returns the mask of the bytes that equal the byte before them.
GW_DEVICE u32 repeated_bytes(const Strip& strip) {
    u32 before = __shfl_up_sync(ALL, strip.word[7], 1);
    u32 changed[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) {
        note_changes(changed, i, strip.word[i] ^ __funnelshift_l(before, strip.word[i], 8));
        before = strip.word[i];
    }
    const u32 starts_piece = lane_id() == 0;
    return ~(changed_mask(changed) | starts_piece);
}

// Returns the mask of the bytes that matches cover. A match needs three repeats in a row within the strip.
GW_DEVICE u32 matched_bytes(const Strip& strip, u32 present) {
    const u32 repeated = repeated_bytes(strip) & present;
    const u32 third = repeated & repeated << 1 & repeated << 2;
    return third | third >> 1 | third >> 2;
}

// The matches that start in one strip.
struct Matches {
    u32 inner;        // the mask of the bytes in matches that also end in this strip
    u32 last_length;  // the full length of the match that reaches the strip's end, or 0 if there is none
};

// Joins matches across strips. Every eighth lane starts afresh, which keeps lengths within 256.
GW_DEVICE Matches join_matches(u32 matched) {
    const u32 lane = lane_id();
    const u32 carried_in = __shfl_up_sync(ALL, matched, 1) >> 31 & (lane % 8 != 0);
    const u32 own = matched & (matched + carried_in);
    const u32 continued = __popc(matched ^ own);

    const u32 whole_strips = trailing_ones(__ballot_sync(ALL, continued == 32) >> 1 >> lane);
    const u32 beyond = 32 * whole_strips + __shfl_sync(ALL, continued, lane + 1 + whole_strips);
    const u32 at_end = __clz(~own);
    return {own & low_bits(32 - at_end), at_end ? at_end + beyond : 0};
}

}  // namespace gw
