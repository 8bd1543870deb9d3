// Huffman code: one warp turns counts into a complete, length-limited, canonical code.
// The lanes hold the symbols: symbol 32 * row + lane is entry `row` of that lane's array.
#pragma once
#include "warp.cuh"

namespace gw {

// A code of at most LIMIT bits has 2^LIMIT places. A symbol of length n takes 2^(LIMIT - n) places, which is
// called the symbol's share. Shares are powers of two, so floats hold shares and their sums exactly.

GW_DEVICE float power_of_two_below(float x) { return __uint_as_float(__float_as_uint(x) & 0x7f800000); }

// Adding a whole number below 2^23 to this float puts that number in the float's low bits.
constexpr float INTEGER_BIAS = 8388608.0f;

GW_DEVICE u32 warp_sum_biased(float sum) { return warp_sum(__float_as_uint(sum) & 0x7fffff); }

// Raises the shares in proportion to the counts, by the largest factor that fits, and rounds each down to a
// power of two. A share that cannot double within `spare` stays as it is. Returns the places that are still
// spare.
template <int ROWS>
GW_DEVICE u32 scale_shares(const u32 (&count)[ROWS], float (&share)[ROWS], u32 places, u32 spare,
                           int bisections) {
    float weight[ROWS], weights = INTEGER_BIAS, held = INTEGER_BIAS;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const bool can_grow = share[row] <= float(spare);
        weight[row] = can_grow ? float(count[row]) : 0.0f;
        weights += weight[row];
        held += can_grow ? share[row] : 0.0f;
    }
    // Rounding down loses less than half, so the factor is within a factor of 2 of the exact one.
    // Bisecting a float's bits walks that range on a roughly logarithmic scale.
    const float exact = float(warp_sum_biased(held) + spare) / float(warp_sum_biased(weights));
    u32 factor_bits = __float_as_uint(0.4999f * exact);
    float factor = 0.0f;
#pragma unroll 1
    for (u32 step = 1u << 23; step > 1u << 23 >> bisections; step /= 2) {
        const float trial = __uint_as_float(factor_bits + step);
        float sum = INTEGER_BIAS;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            sum += fmaxf(share[row], power_of_two_below(weight[row] * trial));
        const u32 taken = warp_sum_biased(sum);
        if (taken <= places) factor_bits += step, factor = trial, spare = places - taken;
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++)
        share[row] = fmaxf(share[row], power_of_two_below(weight[row] * factor));
    return spare;
}

// Chooses code lengths without sorting. At least two symbols must occur, and no count may be over 2^15. The
// resulting code is complete, as inflaters require.
template <int LIMIT, int ROWS>
GW_DEVICE void choose_lengths(const u32 (&count)[ROWS], u32 (&length)[ROWS], int rounds, int bisections) {
    static_assert(LIMIT <= 12, "a claim must fit in 32 bits");
    constexpr u32 PLACES = 1u << LIMIT;

    float share[ROWS];
    u32 used = 0;
#pragma unroll
    for (int row = 0; row < ROWS; row++) share[row] = count[row] != 0, used += count[row] != 0;
    u32 spare = PLACES - warp_sum(used);
#pragma unroll 1
    for (int round = 0; round < rounds && spare > PLACES / 64; round++)
        spare = scale_shares(count, share, PLACES, spare, bisections);

    // The remaining places go to the symbols with the greatest count per place. A claim holds that count per
    // place in its high bits, and the logarithm of the share in its low four bits. The smallest share always
    // divides `spare`, so some symbol can double its share until no place is left.
    u32 claim[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const u32 level = count[row] ? (__float_as_uint(share[row]) >> 23) - 127 : 0;
        claim[row] = count[row] << (LIMIT - level) << 4 | level;
    }
    while (spare != 0) {
        const u32 top_level = 31 - __clz(spare);
        u32 mine = 0;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (claim[row] % 16 <= top_level) mine = max(mine, claim[row]);
        const u32 best = warp_max(mine), level = best % 16;
        const u32 claimants = __ballot_sync(ALL, mine == best);
        const u32 granted = min(u32(__popc(claimants)), spare >> level);
        bool doubles = mine == best && rank_in(claimants) < granted;
#pragma unroll
        for (int row = 0; row < ROWS; row++)
            if (doubles && claim[row] == best) claim[row] = best / 32 * 16 + level + 1, doubles = false;
        spare -= granted << level;
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) length[row] = count[row] ? LIMIT - claim[row] % 16 : 0;
}

// A token is what is written for a symbol. Its bits are at the top of a word, with the first bit of the
// stream lowest, and its length is at the bottom of the word. One funnel shift then takes both from one
// register, and the sum of many tokens holds the sum of their lengths. No token has more than 18 bits.
constexpr u32 LENGTH_SUM_MASK = (1u << 14) - 1;

GW_DEVICE u32 token_length(u32 token) { return token % 32; }
GW_DEVICE u32 token_bits(u32 token) { return __funnelshift_l(token, 0, token); }

// Makes the tokens of the canonical code with these lengths (RFC 1951, 3.2.2). `tally` is scratch space.
template <int ROWS>
GW_DEVICE void assign_codes(const u32 (&length)[ROWS], u32 (&token)[ROWS], u32 (&tally)[32]) {
    const u32 lane = lane_id();
    u32 earlier[ROWS];  // the number of earlier symbols with the same length
    tally[lane] = 0;
    __syncwarp();
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const u32 peers = __match_any_sync(ALL, length[row]);
        earlier[row] = tally[length[row]] + rank_in(peers);
        __syncwarp();
        if (rank_in(peers) == 0) tally[length[row]] = earlier[row] + __popc(peers);
        __syncwarp();
    }
    // Lane n finds the first code of length n, as a fraction of 2^32.
    const u32 span = lane == 0 ? 0 : tally[lane] << (32 - lane);
    const u32 first_code = warp_scan(span) - span;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const u32 n = length[row];
        const u32 code = __funnelshift_l(__shfl_sync(ALL, first_code, n), 0, n) + earlier[row];
        token[row] = n ? __brev(code) | n : 0;
    }
    __syncwarp();
}

}  // namespace gw
