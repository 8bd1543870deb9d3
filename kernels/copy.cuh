// Strided copies, for the data that the encoder cannot read in place: chunks that are assembled from several
// of the caller's arrays, and pieces of chunks that go to another rank.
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

}  // namespace gw
