// Moves decoded elements to the caller's array. Unshuffling, swapping bytes, cropping, stepping and
// filling are all a matter of strides.
#pragma once
#include "warp.cuh"

namespace gw {

template <class Grain>
GW_DEVICE Grain gather_bytes(const u8* from, int byte_stride) {
    Grain grain = 0;
#pragma unroll
    for (int byte = 0; byte < int(sizeof(Grain)); byte++)
        grain |= Grain(__ldg(from + byte * byte_stride)) << 8 * byte;
    return grain;
}

// Moves up to GW_SCATTER_GRAINS grains, from grain `start` on. `load` reads a grain from its address.
template <class Grain, class Load>
GW_DEVICE void scatter_grains(const GwScatter& scatter, u32 start, Load load) {
    constexpr u32 IN_FLIGHT = 4;
    const u32 end = min(start + GW_SCATTER_GRAINS, scatter.grains), last_axis = scatter.ndim - 1;
    const u8* source = array_at<const u8>(scatter.from_dev);
#pragma unroll 1
    for (u32 first = start + threadIdx.x; first < end; first += IN_FLIGHT * GW_BLOCK_THREADS) {
        u32 index[IN_FLIGHT];
        int from[IN_FLIGHT] = {};
        u64 to[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            index[i] = min(first + i * GW_BLOCK_THREADS, end - 1), to[i] = scatter.to_dev;
#pragma unroll 1
        for (u32 d = 0; d < last_axis; d++) {
            const GwStride axis = scatter.axes[d];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) {
                const u32 rest =
                    ((axis.reciprocal >> 32) * index[i] + __umulhi(u32(axis.reciprocal), index[i])) >> 32;
                const u32 at = index[i] - rest * axis.length;
                from[i] += int(at) * axis.from, to[i] += at * u64(axis.to), index[i] = rest;
            }
        }
        const GwStride axis = scatter.axes[last_axis];
        Grain grains[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) grains[i] = load(source + (from[i] + int(index[i]) * axis.from));
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (first + i * GW_BLOCK_THREADS < end)
                __stcs(array_at<Grain>(to[i] + index[i] * u64(axis.to)), grains[i]);
    }
}

template <class Grain>
GW_DEVICE void scatter_bytes(const GwScatter& scatter, u32 start) {
    const int byte_stride = scatter.byte_stride;
    scatter_grains<Grain>(scatter, start,
                          [=](const u8* from) { return gather_bytes<Grain>(from, byte_stride); });
}

// Runs `count` scatters. `first_blocks` has the first thread block of each scatter, in rising order.
GW_DEVICE void scatter_boxes(const GwScatter* scatters, const u32* first_blocks, u32 count) {
    u32 index = 0;
    for (u32 left = count; left > 1; left -= left / 2)
        if (__ldg(first_blocks + index + left / 2) <= blockIdx.x) index += left / 2;
    const GwScatter& scatter = scatters[index];
    if (scatter.route_dev != 0 && *array_at<const u32>(scatter.route_dev) == GW_REFUSED) return;
    const u32 start = (blockIdx.x - first_blocks[index]) * GW_SCATTER_GRAINS;
    switch (scatter.grain_bytes) {
        case 1:
            return scatter_bytes<u8>(scatter, start);
        case 2:
            return scatter_bytes<u16>(scatter, start);
        case 4:
            return scatter_bytes<u32>(scatter, start);
        case 8:
            return scatter_bytes<u64>(scatter, start);
        default:
            return scatter_grains<uint4>(
                scatter, start, [](const u8* from) { return __ldg(reinterpret_cast<const uint4*>(from)); });
    }
}

}  // namespace gw
