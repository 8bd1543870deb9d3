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
    if constexpr (W > 1)
        if (tile.format->rounding != GW_EXACT) round_as<typename Word<W>::Float, true>(tile, quads);
}

// Codes the elements of any format. The deflate encoder's first pass also reads such chunks, to see whether
// they are smaller without prediction, and that pass collects their statistics.
template <int W>
struct AnyCodes {
    using Bits = typename Word<W>::Bits;
    Coder<W> coder;

    __device__ __forceinline__ AnyCodes(const Tile<W>&, const GwPredictedHeader& header) : coder(header) {}

    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[QUADS_AT_ONCE], Bits (&codes)[AT_ONCE],
                                         bool, u32) {
        round_anyhow(tile, quads);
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
    Value error = 0;
    Summarised<AsBytes> statistics;

    __device__ __forceinline__ LatticeCodes(const Tile<W>& tile, const GwPredictedHeader& header)
        : coder(GW_ON_LATTICE, header.parameter, header.base, header.missing),
          usual(coder.element(0)),
          minds_fill(tile.format->has_fill && coder.lattice.is_near(F::value(Bits(tile.fill)) / 2)) {}

    // `is_own` says whether these are the tile's elements from `start` on, and not just their neighbours.
    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[QUADS_AT_ONCE], Bits (&codes)[AT_ONCE],
                                         bool is_own, u32 start) {
        const GwFormat& format = *tile.format;
        const Lattice<F>& lattice = coder.lattice;
        Bits before[AT_ONCE] = {}, after[AT_ONCE] = {};
        // A number is easy if its guess is surely the nearest point, and nothing spares it.
        const auto is_easy = [&](int i) {
            const Value value = F::value(before[i]);
            return (fabs(value - F::value(after[i])) < lattice.step / 2) & lattice.is_near(value) & (before[i] != F::SIGN);
        };
        const auto is_fill = [&](int i) { return (before[i] == Bits(tile.fill)) | (F::value(after[i]) == F::value(Bits(tile.fill))); };
        bool are_easy = true;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            before[i] = number_of<F>(quads[i / 4], i % 4);
            const Value shifted = fma(F::value(before[i]), lattice.inverse, Lattice<F>::INDEXER);
            after[i] = F::bits((shifted - Lattice<F>::INDEXER) * lattice.step);
            codes[i] = F::bits(shifted) - (F::bits(Lattice<F>::INDEXER) & F::INFINITE);
            are_easy &= is_easy(i);
        }
        if (minds_fill) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) are_easy &= !is_fill(i);
        }
        u32 doubtful = 0;
        if (format.missing_values + format.fences > 0) {
            Bits guarded[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) guarded[i] = after[i];
            apply_guard<F>(format, before, guarded);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (guarded[i] != after[i]) doubtful |= 1u << i;
        }
        if (!are_easy || doubtful != 0) {
            const Bits usual_integer = coder.integer_of_code(0);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (before[i] == usual) {
                    after[i] = usual, codes[i] = usual_integer, doubtful &= ~(1u << i);
                } else if (!is_easy(i) || (minds_fill && is_fill(i))) {
                    doubtful |= 1u << i;
                }
            }
#pragma unroll 1
            for (; doubtful != 0; doubtful &= doubtful - 1) {
                const u32 which = __ffs(doubtful) - 1;
                const Bits rounded = round_to_lattice<F>(format, lattice, pick(before, which)), code = lattice.exchange(rounded);
#pragma unroll
                for (u32 i = 0; i < AT_ONCE; i++)
                    if (i == which) after[i] = rounded, codes[i] = code;
            }
        }
        __syncwarp();
        if (coder.missing == 0) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) codes[i] -= coder.base;
        } else {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) codes[i] = coder.code_of_integer(codes[i]);
        }
        if (!is_own) return;
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            error = larger_error<F>(error, before[i], after[i]);
            set_number<F>(quads[i / 4], i % 4, after[i]);
        }
        if (format.summarised) statistics.template add<F>(tile, quads, start, ROW);
        __syncwarp();
    }

    __device__ __forceinline__ void finish(const GwBatch& batch, u32 block) {
        statistics.summary.error = error;
        statistics.finish(batch, block);
    }
};

}  // namespace gw
