// Codes: rounds the elements that a thread has loaded, and turns them into the integers whose differences the
// predictor stores. predictor.h has the arithmetic.
#pragma once
#include "numbers.cuh"
#include "strips.cuh"

namespace gw {

// The number of quads, and of elements, that a thread loads and codes at a time.
constexpr int QUADS_AT_ONCE = 4, AT_ONCE = 4 * QUADS_AT_ONCE;

template <int W>
struct Unsigned {
    using Bits = typename Word<W>::Bits;
    static constexpr int SIZE = W;
};

// Rounds one number to the format's lattice, with all checks.
template <class F>
GW_DEVICE typename F::Bits round_to_lattice(const GwFormat& format, const Lattice<F>& lattice, typename F::Bits bits) {
    const typename F::Bits before[1] = {bits};
    typename F::Bits after[1] = {sparing_fill<F>(lattice, format, typename F::Bits(format.fill[0]))(bits)};
    apply_guard<F>(format, before, after);
    return after[0];
}

// Rounds the quads as the tile's format says, which must not be to a lattice.
template <int W, int N>
GW_DEVICE void round_off_lattice(const Tile<W>& tile, Quad<W> (&quads)[N]) {
    if constexpr (W > 1)
        if (tile.format->rounding != GW_EXACT) round_as<typename Word<W>::Float, true>(tile, quads);
}

// Rounds the quads as the tile's format says, in whichever way that is.
template <int W, int N>
GW_DEVICE void round_anyhow(const Tile<W>& tile, Quad<W> (&quads)[N]) {
    if constexpr (W > 2) {
        using F = typename Word<W>::Float;
        if (tile.format->rounding == GW_TO_LATTICE) {
            const Lattice<F> lattice(tile.format->precision);
            // The numbers pass through the first place in turn, so that they stay in registers.
#pragma unroll 1
            for (int turn = 0; turn < 4; turn++) {
#pragma unroll
                for (Quad<W>& quad : quads) quad.push(round_to_lattice<F>(*tile.format, lattice, number_of<F>(quad, 0)));
            }
            return;
        }
    }
    round_off_lattice(tile, quads);
}

// Codes elements that are not rounded to a lattice. The deflate encoder's first pass also reads such chunks, to see whether
// they are smaller without prediction, and that pass collects their statistics.
template <int W>
struct AnyCodes {
    using Bits = typename Word<W>::Bits;
    Coder<W> coder;

    __device__ __forceinline__ AnyCodes(const Tile<W>&, const GwPredictedHeader& header) : coder(header) {}

    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[QUADS_AT_ONCE], Bits (&codes)[AT_ONCE],
                                         bool, u32) {
        round_off_lattice(tile, quads);
        coder.with_constant_method([&](const Coder<W>& known) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) codes[i] = known.code(number_of<Unsigned<W>>(quads[i / 4], i % 4));
        });
    }

    __device__ __forceinline__ void finish(const GwBatch&, u32) {}
};

// Codes floats that are rounded to a lattice, and collects their statistics. Nearly every number takes a
// short way, on which its index gives both its rounded value and its code.
template <int W>
struct LatticeCodes {
    using F = typename Word<W>::Float;
    using Bits = typename F::Bits;
    using Value = typename F::Value;

    Coder<W> coder;
    // The element whose code is 0. Rounding leaves it as it is, since it is the missing value or a point.
    Bits usual;
    // Whether the fill value is among the near points, where an easy number could be it or become it.
    bool minds_fill;
    bool is_guarded;
    // The bits that the base has once it is added to the lattice's INDEXER.
    Bits indexed_base;
    Value error = 0;
    Summarised<AsBytes> statistics;

    __device__ __forceinline__ LatticeCodes(const Tile<W>& tile, const GwPredictedHeader& header)
        : coder(GW_ON_LATTICE, header.parameter, header.base, header.missing),
          usual(coder.element(0)),
          minds_fill(tile.format->has_fill && coder.lattice.is_near(F::value(Bits(tile.fill)) / 2)),
          is_guarded(tile.format->missing_values + tile.format->fences > 0),
          indexed_base((F::bits(Lattice<F>::INDEXER) & F::INFINITE) + coder.base) {}

    GW_DEVICE bool is_fill(const Tile<W>& tile, Bits before, Bits after) {
        return (before == Bits(tile.fill)) | (F::value(after) == F::value(Bits(tile.fill)));
    }

    // Mends the rounded numbers and their offsets from the base, for those that are doubtful or not easy.
    __device__ __forceinline__ void take_long_way(const Tile<W>& tile, const Bits (&before)[AT_ONCE], u32 doubtful,
                                                  Bits (&after)[AT_ONCE], Bits (&offsets)[AT_ONCE]) const {
        const Lattice<F>& lattice = coder.lattice;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const Value value = F::value(before[i]);
            const bool is_easy = (fabs(value - F::value(after[i])) <= lattice.step / 2) & lattice.is_near(value) &
                                 (before[i] != F::SIGN) & !(minds_fill & is_fill(tile, before[i], after[i]));
            if (!is_easy) doubtful |= 1u << i;
            if (before[i] == usual) after[i] = usual, offsets[i] = coder.missing, doubtful &= ~(1u << i);
        }
#pragma unroll 1
        for (; doubtful != 0; doubtful &= doubtful - 1) {
            const u32 which = __ffs(doubtful) - 1;
            const Bits rounded = round_to_lattice<F>(*tile.format, lattice, pick(before, which));
            const Bits offset = lattice.exchange(rounded) - coder.base;
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; i++)
                if (i == which) after[i] = rounded, offsets[i] = offset;
        }
    }

    // `is_own` says whether these are the tile's elements from `start` on, and not just their neighbours.
    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[QUADS_AT_ONCE], Bits (&codes)[AT_ONCE],
                                         bool is_own, u32 start) {
        const GwFormat& format = *tile.format;
        const Lattice<F>& lattice = coder.lattice;
        Bits before[AT_ONCE], after[AT_ONCE];
        // A number is easy if its guess is the nearest point, and nothing spares it. The extremes show whether
        // all are: the sum finds a NaN, and the least integer finds a negative zero.
        Value worst = 0, largest = 0, sum = 0;
        std::make_signed_t<Bits> least = 0;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            before[i] = number_of<F>(quads[i / 4], i % 4);
            const Value value = F::value(before[i]), shifted = value * lattice.inverse + Lattice<F>::INDEXER;
            const Value point = (shifted - Lattice<F>::INDEXER) * lattice.step;
            after[i] = F::bits(point), codes[i] = F::bits(shifted) - indexed_base;
            worst = greater(worst, fabs(value - point)), largest = greater(largest, fabs(value));
            sum += value, least = lesser(least, decltype(least)(before[i]));
        }
        bool are_easy = worst <= lattice.step / 2 && lattice.is_near(largest) && sum == sum && Bits(least) != F::SIGN;
        if (minds_fill) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) are_easy &= !is_fill(tile, before[i], after[i]);
        }
        u32 doubtful = 0;
        if (GW_SELDOM(is_guarded)) {
            Bits guarded[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) guarded[i] = after[i];
            apply_guard<F>(format, before, guarded);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (guarded[i] != after[i]) doubtful |= 1u << i;
        }
        if (GW_SELDOM(!are_easy || doubtful != 0)) {
            take_long_way(tile, before, doubtful, after, codes);
            worst = 0;
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) worst = larger_error<F>(worst, before[i], after[i]);
        }
        __syncwarp();
        if (coder.missing != 0) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) codes[i] = coder.code_of_offset(codes[i]);
        }
        if (!is_own) return;
        error = greater(error, worst);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) set_number<F>(quads[i / 4], i % 4, after[i]);
        if (format.summarised) statistics.template add<F>(tile, quads, start, ROW);
        __syncwarp();
    }

    __device__ __forceinline__ void finish(const GwBatch& batch, u32 block) {
        statistics.summary.error = error;
        statistics.finish(batch, block);
    }
};

}  // namespace gw
