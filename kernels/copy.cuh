// Copies, for what the encoder cannot read in place: chunks that come from several blocks, pieces
// that go to another rank, and chunks that are not compressed.
#pragma once
#include "warp.cuh"

namespace gw {

template <class Grain>
GW_DEVICE void copy_grains(const GwCopy& copy, u32 block, u32 blocks) {
    for (u64 grain = block * GW_BLOCK_THREADS + threadIdx.x; grain < copy.grains;
         grain += blocks * GW_BLOCK_THREADS) {
        u64 from = copy.from_dev, to = copy.to_dev;
        u32 index = grain;  // a box is at most a chunk, so under 4 GiB
        for (u32 d = 0; d < copy.ndim; d++) {
            const u32 at = d + 1 < copy.ndim ? index % copy.length[d] : index;
            if (d + 1 < copy.ndim) index /= copy.length[d];
            from += at * copy.from_stride[d];
            to += at * copy.to_stride[d];
        }
        *array_at<Grain>(to) = *array_at<const Grain>(from);
    }
}

// `blocks` consecutive blocks share each copy.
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

// Sets the size, zero before, of each chunk in the output that holds anything but the fill value.
// Chunks lie `pitch` bytes apart, a multiple of 8, and `batch.fill` repeats the value to 16 bytes.
GW_DEVICE void find_values(const GwBatch& batch, u64 pitch, u32 blocks) {
    const u32 chunk = blockIdx.x / blocks, bytes = batch.chunk_elements * batch.element_bytes;
    const u64* words = array_at<const u64>(batch.output_dev + chunk * pitch);
    u64 difference = 0;
    for (u32 i = blockIdx.x % blocks * GW_BLOCK_THREADS + threadIdx.x; u64(i) * 8 < bytes;
         i += blocks * GW_BLOCK_THREADS) {
        const u32 past_end = 8 - min(bytes - i * 8, 8u);
        difference |= (words[i] ^ (i % 2 ? batch.fill[1] : batch.fill[0])) << 8 * past_end;
    }
    if (__any_sync(ALL, difference != 0) && lane_id() == 0)
        atomicOr(&array_at<u32>(batch.sizes_dev)[chunk], bytes);
}

}  // namespace gw
