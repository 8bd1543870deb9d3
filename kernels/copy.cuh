// Strided copies, for the data that the encoder cannot read in place: chunks that are assembled from several
// of the caller's arrays, pieces of chunks that go to another rank, and whole arrays that must be dense or of
// another type.
#pragma once
#include "warp.cuh"

namespace gw {

struct GrainPlaces {
    u64 from, to;
};

GW_DEVICE GrainPlaces place_grain(const GwCopy& copy, u32 index) {
    GrainPlaces places = {copy.from_dev, copy.to_dev};
    for (u32 d = 0; d < copy.ndim; d++) {
        const u32 at = d + 1 < copy.ndim ? index % copy.length[d] : index;
        if (d + 1 < copy.ndim) index /= copy.length[d];
        places.from += at * copy.from_stride[d];
        places.to += at * copy.to_stride[d];
    }
    return places;
}

// A box is at most a chunk, so it has fewer than 2^32 grains.
template <class Grain>
GW_DEVICE void copy_grains(const GwCopy& copy, u32 block, u32 blocks) {
    for (u64 grain = block * GW_BLOCK_THREADS + threadIdx.x; grain < copy.grains;
         grain += blocks * GW_BLOCK_THREADS) {
        const GrainPlaces places = place_grain(copy, u32(grain));
        *array_at<Grain>(places.to) = *array_at<const Grain>(places.from);
    }
}

// Makes the copies, with `blocks` consecutive thread blocks for each copy.
GW_DEVICE void copy_boxes(const GwCopy* copies, u32 blocks) {
    const GwCopy& copy = copies[blockIdx.x / blocks];
    const u32 block = blockIdx.x % blocks;
    switch (copy.grain_bytes) {
        case 1:
            return copy_grains<u8>(copy, block, blocks);
        case 2:
            return copy_grains<u16>(copy, block, blocks);
        case 4:
            return copy_grains<u32>(copy, block, blocks);
        case 8:
            return copy_grains<u64>(copy, block, blocks);
        default:
            return copy_grains<uint4>(copy, block, blocks);
    }
}

// Converts the bits of a float64 to those of a float32, as HDF5 does on a CPU. Any number beyond the largest
// float32 becomes an infinity, and a NaN becomes quiet and keeps the start of its payload.
GW_DEVICE u32 narrowed(u64 bits) {
    constexpr u64 LARGEST_FLOAT = 0x47efffffe0000000, INFINITE = 0x7ff0000000000000;
    const u64 magnitude = bits << 1 >> 1;
    const u32 sign = u32(bits >> 63) << 31;
    if (magnitude > INFINITE) return sign | 0x7fc00000 | (u32(bits >> 29) & 0x3fffff);
    if (magnitude > LARGEST_FLOAT) return sign | 0x7f800000;
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return __float_as_uint(float(wide));
}

constexpr u32 REPACKED_EACH = GW_REPACK_GRAINS / GW_BLOCK_THREADS;
using RepackedPlaces = u64[REPACKED_EACH];

// Moves one thread's grains. All are loaded before any is stored, so that the loads overlap.
template <class Grain, class Convert>
GW_DEVICE void move_grains(const RepackedPlaces& from, const RepackedPlaces& to, u32 count, Convert convert) {
    Grain grains[REPACKED_EACH];
#pragma unroll
    for (u32 i = 0; i < REPACKED_EACH; i++) grains[i] = *array_at<const Grain>(from[i]);
#pragma unroll
    for (u32 i = 0; i < REPACKED_EACH; i++)
        if (i < count) *array_at<decltype(convert(grains[i]))>(to[i]) = convert(grains[i]);
}

// Makes large copies, of any mix of sizes. Each has the thread blocks from its entry of `first_blocks` on. With
// `narrows`, the grains are float64 of any alignment, and are stored as float32.
GW_DEVICE void repack_boxes(const GwCopy* copies, const u32* first_blocks, u32 copy_count, bool narrows) {
    u32 own = 0;
    for (u32 end = copy_count; end - own > 1;) {
        const u32 middle = (own + end) / 2;
        (first_blocks[middle] <= blockIdx.x ? own : end) = middle;
    }
    const GwCopy& copy = copies[own];
    const u32 first = (blockIdx.x - first_blocks[own]) * GW_REPACK_GRAINS + threadIdx.x, grains = copy.grains;
    if (first >= grains) return;
    const u32 count = (grains - first - 1) / GW_BLOCK_THREADS + 1;

    RepackedPlaces from, to;
    u32 index[REPACKED_EACH], misalignment = 0;
#pragma unroll
    for (u32 i = 0; i < REPACKED_EACH; i++)
        index[i] = min(first + i * GW_BLOCK_THREADS, grains - 1), from[i] = copy.from_dev, to[i] = copy.to_dev;
#pragma unroll 1
    for (u32 d = 0; d < copy.ndim; d++) {
        const u32 length = copy.length[d];
        const int64_t from_stride = copy.from_stride[d], to_stride = copy.to_stride[d];
        misalignment |= u32(from_stride);
#pragma unroll
        for (u32 i = 0; i < REPACKED_EACH; i++) {
            const u32 slower = index[i] / length, at = index[i] - slower * length;
            index[i] = slower, from[i] += at * from_stride, to[i] += at * to_stride;
        }
    }

    if (narrows && (misalignment | copy.from_dev) % sizeof(u64) != 0) {
#pragma unroll
        for (u32 i = 0; i < REPACKED_EACH; i++) {
            u64 bits = 0;
#pragma unroll 1
            for (u32 byte = sizeof bits; byte-- > 0;) bits = bits << 8 | array_at<const u8>(from[i])[byte];
            if (i < count) *array_at<u32>(to[i]) = narrowed(bits);
        }
        return;
    }
    if (narrows) return move_grains<u64>(from, to, count, [](u64 bits) { return narrowed(bits); });
    const auto same = [](auto grain) { return grain; };
    switch (copy.grain_bytes) {
        case 1: return move_grains<u8>(from, to, count, same);
        case 2: return move_grains<u16>(from, to, count, same);
        case 4: return move_grains<u32>(from, to, count, same);
        case 8: return move_grains<u64>(from, to, count, same);
        default: return move_grains<uint4>(from, to, count, same);
    }
}

}  // namespace gw
