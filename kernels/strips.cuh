// Strips: the 32 consecutive elements whose differences or sums one thread takes in its registers.
#pragma once
#include "predictor.h"
#include "warp.cuh"

namespace gw {

constexpr u32 STRIP = 32;

// Returns the lowest bit of each symbol in a word that says "escape". The symbols have `bits` bits, from 1 up.
GW_DEVICE u32 escapes_among(u32 word, u32 bits) {
    for (u32 span = 1; span < bits; span *= 2) word &= word >> span;
    return word & ALL / escape_symbol(bits);
}

// Returns a mask of those among the 32 elements from `index` on that have a neighbour along `axis`.
GW_DEVICE u32 have_neighbours(u32 index, GwDifference axis) {
    const u32 period = axis.stride * axis.length, at = index % period;
    u32 first_rows = at < axis.stride ? low_bits(min(axis.stride - at, 32u)) : 0;
    for (u32 start = period - at; start < 32; start += min(period, 32u)) first_rows |= low_bits(min(axis.stride, 32u)) << start;
    return ~first_rows;
}

}  // namespace gw
