// Histogram: guesses from a sample which planes are worth coding, and counts their tokens.
#pragma once
#include "tokens.cuh"

namespace gw {

template <int W>
GW_DEVICE void count_word(PlaneTables<W>& counts, u32 plane, u32 word) {
#pragma unroll
    for (u32 byte = 0; byte < 4; byte++) atomicAdd(&counts.at(offset_of_literal(plane, word, byte)), 1);
}

// Two sets of a tile's planes, with one bit for each plane.
struct PlaneChoice {
    u32 counted;   // the planes that are not obviously noise, whose tokens are counted
    u32 searched;  // the counted planes that are likely to have runs
};

// Chooses the planes from a sample of 1024 elements spread over the tile, and leaves `counts` cleared. A
// wrong guess lowers the ratio but never harms a value, because a plane that is not counted is stored
// uncompressed.
template <class Numbers, int W>
GW_DEVICE PlaneChoice sample_planes(const Tile<W>& tile, PlaneTables<W>& counts, u32 (&verdicts)[W]) {
    constexpr u32 QUADS = 2, SAMPLED = 4 * QUADS * GW_BLOCK_THREADS;
    constexpr u32 EQUAL_QUADS = NO_SYMBOL;
    const u32 lane = lane_id();

    if (tile.elements < 4 * SAMPLED) {
        counts.clear();
        __syncthreads();
        return {low_bits(W), low_bits(W)};
    }

    // Each thread samples its own stretch, at a place that varies so that no one column is chosen.
    const u32 places = tile.elements / SAMPLED;
    const u32 place = threadIdx.x * places + __umulhi(threadIdx.x * 0x9e3779b9u, places);
    Quad<W> quads[QUADS];
    tile.load(quads, place * 4 * QUADS, 4, tile.elements);
    Numbers().take(tile, quads, place * 4 * QUADS, 4);
    counts.clear();
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < QUADS; i++) {
        u32 planes[W];
        split_planes(quads[i], planes);
#pragma unroll
        for (u32 p = 0; p < W; p++) {
            count_word(counts, p, planes[p]);
            const bool equal = planes[p] == __byte_perm(planes[p], 0, 0x0000);
            atomicAdd(&counts.slot[p][equal ? EQUAL_QUADS : END_OF_BLOCK], 1);
        }
    }
    __syncthreads();

    for (u32 p = warp_id(); p < W; p += WARPS) {
        uint4* units = reinterpret_cast<uint4*>(counts.slot[p]);
        const uint4 a = units[lane], b = units[32 + lane];
        const u32 equal_quads = counts.slot[p][EQUAL_QUADS];
        const u32 squares = warp_sum(a.x * a.x + a.y * a.y + a.z * a.z + a.w * a.w + b.x * b.x + b.y * b.y +
                                     b.z * b.z + b.w * b.w);
        __syncwarp();
        units[lane] = units[32 + lane] = {};
        counts.slot[p][END_OF_BLOCK + lane] = 0;

        // Uniformly random bytes give this many equal pairs. A count 12% higher is five standard deviations
        // away.
        constexpr u32 CHANCE_PAIRS = SAMPLED * (SAMPLED - 1) / 256;
        const bool skewed = squares > SAMPLED + CHANCE_PAIRS * 112 / 100;
        // Runs that are no more frequent than chance makes them are cheaper as literals.
        const float collision = squares * (1.0f / (SAMPLED * SAMPLED));
        const float by_chance = SAMPLED / 4 * collision * collision * collision;
        const bool runs = collision > 0.25f || equal_quads > 1.5f + 4 * by_chance;
        if (lane == 0) verdicts[p] = runs ? 2 : skewed ? 1 : 0;
    }
    __syncthreads();
    const u32 verdict = lane < W ? verdicts[lane] : 0;
    return {__ballot_sync(ALL, verdict >= 1), __ballot_sync(ALL, verdict == 2)};
}

// Counts the tokens in one plane of a piece that has `elements` elements.
template <int W>
GW_DEVICE void count_piece(PlaneTables<W>& counts, u32 plane, const Strip& strip, u32 elements, bool search) {
    u32* slot = counts.slot[plane];
    const u32 lane = lane_id();

    if (search && elements == PIECE && is_constant(strip)) {
        const u32 symbol = lane < LONGEST_MATCHES    ? SYMBOLS - 1
                           : lane == LONGEST_MATCHES ? symbol_of_length(REST_MATCH)
                           : lane == 31              ? strip.word[0] & 0xff
                                                     : NO_SYMBOL;
        atomicAdd(&slot[symbol], 1);
        return;
    }

    const u32 present = present_bytes(elements);
    const u32 matched = search ? matched_bytes(strip, present) : 0;
    const u32 literals = present & ~matched;
    if (__all_sync(ALL, literals == ALL)) {
#pragma unroll
        for (u32 i = 0; i < 8; i++) count_word(counts, plane, strip.word[i]);
        return;
    }

    // Counting the bytes that are not literals in a spare slot is faster than branching round them.
#pragma unroll
    for (u32 i = 0; i < 32; i++) {
        const u32 literal = offset_of_literal(plane, strip.word[i / 4], i % 4);
        atomicAdd(&counts.at(literals >> i & 1 ? literal : offset_of_slot(0, NO_SYMBOL)), 1);
    }
    const Matches matches = join_matches(matched);
    const u32 last = symbol_of_length(max(matches.last_length, MIN_MATCH));
    atomicAdd(&slot[matches.last_length ? last : NO_SYMBOL], 1);
    // All lanes loop together, and a lane that has no matches left counts matches of length 0. If the warp
    // could diverge here, the compiler would guard every later shuffle.
    for (u32 left = matches.inner; __any_sync(ALL, left != 0);) {
        const u32 later = left & ((left | (left - 1)) + 1);
        atomicAdd(&slot[SHORT_MATCH + __popc(left ^ later)], 1);
        left = later;
    }
}

// A warp holds the symbols in registers: symbol 32 * row + lane is entry `row` of that lane's array.
constexpr int SYMBOL_ROWS = 9;

// Reads a finished histogram into a warp's registers.
GW_DEVICE void read_counts(u32* slot, u32 (&count)[SYMBOL_ROWS]) {
    const u32 lane = lane_id();
    if (lane >= MIN_MATCH) atomicAdd(&slot[symbol_of_length(lane)], slot[SHORT_MATCH + lane]);
    __syncwarp();
#pragma unroll
    for (int row = 0; row < SYMBOL_ROWS; row++) {
        const u32 symbol = 32 * row + lane;
        count[row] = symbol == END_OF_BLOCK ? 1 : symbol < SYMBOLS ? slot[symbol] : 0;
    }
}

// Returns whether a segment holds nothing but `byte`. Matches only repeat literals, so the literals decide.
GW_DEVICE bool holds_only(const u32 (&count)[SYMBOL_ROWS], u32 byte) {
    u32 others = 0;
#pragma unroll
    for (u32 row = 0; row < 8; row++) others |= 32 * row + lane_id() == byte ? 0 : count[row];
    return __all_sync(ALL, others == 0);
}

}  // namespace gw
