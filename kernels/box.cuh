// Box: a short way to gather the elements of the usual chunk, which has up to three axes and rows of whole
// quads. The predictor's chunks are near cubes, so their elements are seldom contiguous.
#pragma once
#include "gather.cuh"

namespace gw {

struct alignas(16) Box {
    u32 length[2];
    u32 reciprocal[2];  // ceil(2^32 / length), or 0 for an axis that the chunk lacks
    u32 present[3];
    u32 alignment;  // that of every quad, or 0 if the chunk is no such box
    int32_t stride[2];
    u64 origin;

    template <int W>
    __device__ __forceinline__ void describe(const GwBatch& batch, const GwChunk& chunk, u32 elements) {
        const GwGeometry& geometry = array_at<const GwGeometry>(batch.geometries_dev)[chunk.geometry];
        const u32 ndim = u32(geometry.ndim);
        bool is_box = ndim <= 3 && geometry.axes[0].stride == W && (ndim == 1 || geometry.axes[0].length % 4 == 0);
        u64 bits = origin = chunk.origin_dev;
#pragma unroll
        for (u32 d = 0; d < 3; d++) present[d] = d < ndim ? geometry.axes[d].present : 1;
#pragma unroll
        for (u32 d = 0; d < 2; d++) {
            const bool is_inner = d + 1 < ndim;
            length[d] = is_inner ? geometry.axes[d].length : 0;
            reciprocal[d] = is_inner ? 0xffffffff / length[d] + 1 : 0;
            const int64_t whole = is_inner ? geometry.axes[d + 1].stride : 0;
            bits |= stride[d] = int32_t(whole);
            is_box &= stride[d] == whole;
            // A reciprocal of 32 bits divides exactly only up to here.
            is_box &= (u64(elements) + ROUND) * length[d] <= u64(1) << 32;
        }
        alignment = !is_box ? 0 : bits % Quad<W>::ALIGNMENT == 0 ? Quad<W>::ALIGNMENT : W;
    }

    // Does what `tile.load_strided` does with a spacing of one row. `is_own` says that `start` is a multiple
    // of 4 and not a round past the chunk's end. What lies past that end reads as anything.
    template <int W, int N>
    __device__ __forceinline__ void load(const Tile<W>& tile, Quad<W> (&quads)[N], u32 start, bool is_own) const {
        u64 address[N];
        u32 x[N];
        bool has_row[N], is_inside = true, is_box = is_own && alignment != 0;
#pragma unroll
        for (int i = 0; i < N; i++) {
            const u32 index = start + i * ROW, row = __umulhi(index, reciprocal[0]), z = __umulhi(row, reciprocal[1]);
            const u32 y = row - z * length[1];
            x[i] = index - row * length[0];
            address[i] = origin + u64(x[i]) * W + int64_t(int32_t(y)) * stride[0] + int64_t(int32_t(z)) * stride[1];
            has_row[i] = (y < present[1]) & (z < present[2]);
            is_inside &= has_row[i] & (x[i] + 4 <= present[0]);
        }
        if (GW_USUALLY(is_box && is_inside && alignment == Quad<W>::ALIGNMENT)) {
#pragma unroll
            for (int i = 0; i < N; i++) quads[i].load_aligned(address[i]);
        } else if (is_box && is_inside) {
#pragma unroll
            for (int i = 0; i < N; i++) quads[i].load_each(address[i], W);
        } else if (is_box) {
            using Element = typename Quad<W>::Element;
#pragma unroll
            for (int i = 0; i < N; i++) {
                quads[i] = {};
#pragma unroll
                for (u32 e = 0; e < 4; e++)
                    quads[i].push(has_row[i] && x[i] + e < present[0] ? __ldg(array_at<const Element>(address[i]) + e) : Element(tile.fill));
            }
        } else {
            tile.load_strided(quads, start, ROW);
        }
    }
};

}  // namespace gw
