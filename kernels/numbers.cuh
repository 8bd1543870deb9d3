// Numbers: rounding and statistics, which are applied to elements in registers between gather and shuffle.
// Each kernel is compiled for one of the classes here, so a kernel that only moves bytes pays for neither.
#pragma once
#include "gather.cuh"
#include "summary.h"

namespace gw {

// Returns the number at `index` in a quad that holds numbers of type T.
template <class T, int W>
GW_DEVICE typename T::Bits number_of(const Quad<W>& quad, int index) {
    if constexpr (T::SIZE == 8) {
        return u64(quad.word[2 * index + 1]) << 32 | quad.word[2 * index];
    } else if constexpr (T::SIZE == 4) {
        return quad.word[index];
    } else {
        return quad.word[index * T::SIZE / 4] >> index * T::SIZE % 4 * 8 & ((1u << 8 * T::SIZE) - 1);
    }
}

template <class T, int W>
GW_DEVICE void set_number(Quad<W>& quad, int index, typename T::Bits bits) {
    if constexpr (T::SIZE == 8) {
        quad.word[2 * index] = u32(bits), quad.word[2 * index + 1] = u32(bits >> 32);
    } else if constexpr (T::SIZE == 4) {
        quad.word[index] = bits;
    } else {
        quad.word[index / 2] = __byte_perm(quad.word[index / 2], bits, index % 2 ? 0x5410 : 0x3254);
    }
}

// Returns one number of the tile's fill value. `part` is 1 for the imaginary part, and otherwise 0.
template <class T, int W>
GW_DEVICE typename T::Bits fill_of(const Tile<W>& tile, int part) {
    return typename T::Bits(tile.fill >> 8 * T::SIZE * part & ~u64(0) >> (64 - 8 * T::SIZE));
}

// Rounds the quads in place, and returns the largest error. The compiler drops the error if no caller uses
// it.
template <class F, bool GUARDED, int W, int N>
GW_DEVICE double round_as(const Tile<W>& tile, Quad<W> (&quads)[N]) {
    constexpr int PARTS = W / F::SIZE;
    typename F::Value error = 0;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        if constexpr (GUARDED) {
            typename F::Bits before[4 * N], after[4 * N];
#pragma unroll
            for (int i = 0; i < 4 * N; i++) before[i] = number_of<F>(quads[i / 4], i % 4 * PARTS + part);
            round_guarded<F>(*tile.format, fill_of<F>(tile, part), before, after);
#pragma unroll
            for (int i = 0; i < 4 * N; i++) {
                error = larger_error<F>(error, before[i], after[i]);
                set_number<F>(quads[i / 4], i % 4 * PARTS + part, after[i]);
            }
        } else {
            with_rounding<F>(*tile.format, fill_of<F>(tile, part), [&](auto round) {
#pragma unroll
                for (int i = 0; i < 4 * N; i++) {
                    const auto before = number_of<F>(quads[i / 4], i % 4 * PARTS + part), after = round(before);
                    error = larger_error<F>(error, before, after);
                    set_number<F>(quads[i / 4], i % 4 * PARTS + part, after);
                }
            });
        }
    }
    return error;
}

template <bool GUARDED, int W, int N>
GW_DEVICE double round_quads(const Tile<W>& tile, Quad<W> (&quads)[N]) {
    if (tile.format->rounding == GW_EXACT) return 0;
    if constexpr (W == 2) return round_as<Float16, GUARDED>(tile, quads);
    if constexpr (W == 4) return round_as<Float32, GUARDED>(tile, quads);
    if constexpr (W == 8)
        return tile.format->number_bytes == 8 ? round_as<Float64, GUARDED>(tile, quads)
                                              : round_as<Float32, GUARDED>(tile, quads);
    return 0;
}

// Gives every lane the summary of the whole warp.
GW_DEVICE void merge_warp(GwSummary& summary) {
#pragma unroll 1
    for (u32 distance = 1; distance < 32; distance *= 2) {
        struct Words {
            u32 word[sizeof(GwSummary) / 4];
        } other = same_bits<Words>(summary);
#pragma unroll
        for (u32& word : other.word) word = __shfl_xor_sync(ALL, word, distance);
        merge(summary, same_bits<GwSummary>(other));
    }
}

// In each class below, `take` gets quads that lie `spacing` elements apart, from element `start` of the tile
// on.

struct AsBytes {
    using ForSample = AsBytes;
    static constexpr bool ROUNDS = false;

    template <int W, int N>
    __device__ __forceinline__ void take(const Tile<W>&, Quad<W> (&)[N], u32, u32) {}
    __device__ __forceinline__ void finish(const GwBatch&, u32) {}
};

template <bool WITH_GUARD>
struct Rounding {
    static constexpr bool ROUNDS = true, GUARDED = WITH_GUARD;

    template <int W, int N>
    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[N], u32, u32) {
        round_quads<GUARDED>(tile, quads);
    }
};

using Rounded = Rounding<false>;
// Formats with a guard have kernels of their own, so that plain rounding does not pay for the checks.
using Guarded = Rounding<true>;

// Does what the class `Values` does, and also collects the statistics of the resulting numbers.
template <class Values>
struct Summarised {
    using ForSample = Values;
    GwSummary summary = {};

    template <int W, int N>
    __device__ __forceinline__ void take(const Tile<W>& tile, Quad<W> (&quads)[N], u32 start, u32 spacing) {
        if constexpr (Values::ROUNDS)
            summary.error = greater(summary.error, round_quads<Values::GUARDED>(tile, quads));
        if (!tile.format->summarised) return;
        with_number<W>(*tile.format, [&](auto type) { add<decltype(type)>(tile, quads, start, spacing); });
        __syncwarp();
    }

    // Adds the quads, which hold numbers of type T, to the statistics.
    template <class T, int W, int N>
    __device__ __forceinline__ void add(const Tile<W>& tile, const Quad<W> (&quads)[N], u32 start, u32 spacing) {
        const auto bits_of = [&](int i) { return number_of<T>(quads[i / 4], i % 4); };
        const bool is_whole = start + (N - 1) * spacing + 4 <= tile.elements;
        if (is_whole && add_ordinary<T, 4 * N>(summary, bits_of, tile.skips_fill, fill_of<T>(tile, 0))) return;
#pragma unroll
        for (int i = 0; i < 4 * N; i++)
            if (start + i / 4 * spacing + i % 4 < tile.elements)
                add_any<T>(summary, bits_of(i), tile.skips_fill, fill_of<T>(tile, 0));
    }

    // Stores this warp's share of the statistics for `report_chunk`.
    __device__ __forceinline__ void finish(const GwBatch& batch, u32 block) {
        merge_warp(summary);
        if (lane_id() == 0) array_at<GwSummary>(batch.shares_dev)[u64(block) * WARPS + threadIdx.x / 32] = summary;
    }
};

// Returns this warp's chunk, in a kernel that takes each chunk with one warp.
GW_DEVICE u32 chunk_of_warp() { return blockIdx.x * WARPS + warp_id(); }

// One warp tells the host a chunk's size and statistics.
GW_DEVICE void report_chunk(const GwBatch& batch, u32 index) {
    if (index >= batch.chunk_count) return;
    const GwChunk& chunk = array_at<const GwChunk>(batch.chunks_dev)[index];
    const GwFormat& format = array_at<const GwFormat>(batch.formats_dev)[chunk.format];
    GwReport report = {{}, array_at<const u32>(batch.sizes_dev)[index], 0};
    if (format.summarised || format.rounding != GW_EXACT) {
        const GwSummary* shares = array_at<const GwSummary>(batch.shares_dev) + u64(chunk.first_block) * WARPS;
        for (u32 i = lane_id(); i < blocks_per_chunk(format) * WARPS; i += 32) merge(report.summary, shares[i]);
        merge_warp(report.summary);
    }
    // Each lane stores one word of the first lane's report, so that the report crosses PCIe in one piece.
    constexpr u32 WORDS = sizeof(GwReport) / 4;
    struct Words {
        u32 word[WORDS];
    } words = same_bits<Words>(report);
#pragma unroll
    for (u32& word : words.word) word = from_lane(word, 0);
    const u32 own = pick(words.word, lane_id());
    if (lane_id() < WORDS) array_at<u32>(batch.reports_dev)[u64(index) * WORDS + lane_id()] = own;
}

}  // namespace gw
