// Scan: between the two passes, these kernels turn the exact sizes into offsets in the output. The second
// pass then writes every byte where it belongs, and nothing has to be compacted.
#pragma once
#include "adler.cuh"
#include "numbers.cuh"

namespace gw {

// One warp computes a chunk's segment offsets, size and checksum. A chunk on a lattice has no segments of its own.
GW_DEVICE void size_chunk(const GwBatch& batch, u32 chunk) {
    const u32 lane = lane_id();
    if (chunk >= batch.chunk_count) return;

    const GwChunk source = array_at<const GwChunk>(batch.chunks_dev)[chunk];
    const GwFormat& format = array_at<const GwFormat>(batch.formats_dev)[source.format];
    if (format.rounding == GW_TO_LATTICE) return;
    const u32 count = format.element_bytes * format.tiles_per_chunk;
    GwSegment* segments = array_at<GwSegment>(batch.segments_dev) + source.first_segment;
    u32 size = GW_UNIT_BYTES, all_fill = GW_SEGMENT_ALL_FILL;
    for (u32 i = lane; i - lane < count; i += 32) {
        const u32 bytes = i < count ? segments[i].bytes : 0;
        const u32 end = size + warp_scan(bytes);
        if (i < count) segments[i].offset = end - bytes, all_fill &= segments[i].flags;
        size = __shfl_sync(ALL, end, 31);
    }
    size = __all_sync(ALL, all_fill) ? 0 : size + GW_UNIT_BYTES;

    const GwSums* shares = array_at<const GwSums>(batch.sums_dev) + u64(source.first_block) * WARPS;
    const u32 adler =
        combine_adler(shares, blocks_per_chunk(format) * WARPS, format.chunk_elements * format.element_bytes);
    if (lane == 0) {
        array_at<u32>(batch.sizes_dev)[chunk] = size;
        array_at<u32>(batch.adlers_dev)[chunk] = adler;
    }
}

// Computes each chunk's offset in the output, with a single thread block. The output must be under 64 GiB.
GW_DEVICE void place_chunks(const GwBatch& batch) {
    __shared__ u32 warp_units[WARPS];
    const u32* sizes = array_at<const u32>(batch.sizes_dev);
    const u32 each = (batch.chunk_count + GW_BLOCK_THREADS - 1) / GW_BLOCK_THREADS;
    const u32 first = threadIdx.x * each, end = min(first + each, batch.chunk_count);
    const u32 warp = warp_id();

    u32 units = 0;
    for (u32 i = first; i < end; i++) units += sizes[i] / GW_UNIT_BYTES;
    const u32 through = warp_scan(units);
    if (lane_id() == 31) warp_units[warp] = through;
    __syncthreads();

    u32 before = through - units;
    for (u32 earlier = 0; earlier < warp; earlier++) before += warp_units[earlier];
    u64 offset = u64(before) * GW_UNIT_BYTES;
    for (u32 i = first; i < end; i++) {
        array_at<u64>(batch.offsets_dev)[i] = offset;
        offset += sizes[i];
    }
}

// Sizes and reports the chunks in one launch. A single thread block also places them, since a small batch spends
// much of its time between launches.
GW_DEVICE void conclude_chunks(const GwBatch& batch) {
    for (u32 chunk = chunk_of_warp(); chunk < batch.chunk_count; chunk += gridDim.x * WARPS) {
        size_chunk(batch, chunk);
        __syncwarp();
        report_chunk(batch, chunk);
    }
    if (gridDim.x > 1) return;
    __syncthreads();
    place_chunks(batch);
}

}  // namespace gw
