// Staged chunks: for filter pipelines in which deflate does not simply follow the shuffle. gw_plain writes the
// chunks to scratch space, these kernels append any Fletcher-32, and the deflate encoder takes the result as a
// batch of its own.
#pragma once
#include "fletcher.cuh"

namespace gw {

// Gives each warp's share of the checksums, with `blocks` consecutive thread blocks for each chunk.
GW_DEVICE void sum_staged(const GwChecked* chunks, u32 blocks, GwFletcher* shares) {
    constexpr u32 UNIT = sizeof(uint4);
    const GwChecked chunk = chunks[blockIdx.x / blocks];
    const u32 plane_bytes = chunk.bytes / chunk.planes;
    const auto unshuffled = [&](u32 at) { return at % plane_bytes * chunk.planes + at / plane_bytes; };
    Fletcher sums(chunk.bytes);
    for (u64 start = u64(blockIdx.x % blocks * GW_BLOCK_THREADS + threadIdx.x) * UNIT; start < chunk.bytes;
         start += u64(blocks) * GW_BLOCK_THREADS * UNIT) {
        const u32 at = start;
        if (plane_bytes - at % plane_bytes < UNIT) {
#pragma unroll 1
            for (u32 byte = at; byte - at < min(chunk.bytes - at, UNIT); byte++)
                sums.add(unshuffled(byte), array_at<const u8>(chunk.bytes_dev)[byte]);
        } else {
            const uint4 unit = __ldg(array_at<const uint4>(chunk.bytes_dev + at));
            const u32 words[4] = {unit.x, unit.y, unit.z, unit.w};
            // The even and the odd bytes are summed apart. In each set, neighbours are `planes` 16-bit words
            // apart before the shuffle.
#pragma unroll
            for (u32 odd = 0; odd < 2; odd++) {
                u32 bytes = 0, moment = 0;
#pragma unroll
                for (u32 i = 0; i < 4; i++) {
                    bytes = __dp4a(words[i], 0x00010001u << 8 * odd, bytes);
                    moment = __dp4a(words[i], (2 * i * 0x00010001u + 0x00010000u) << 8 * odd, moment);
                }
                sums.add(unshuffled(at) + odd * chunk.planes, bytes, moment * chunk.planes);
            }
        }
        sums.fold();
    }
    const GwFletcher share = sums.of_warp();
    if (lane_id() == 0) shares[u64(blockIdx.x) * WARPS + threadIdx.x / 32] = share;
}

// Appends each chunk's checksum, with one warp for each chunk.
GW_DEVICE void seal_staged(const GwChecked* chunks, u32 blocks, const GwFletcher* shares, u32 count) {
    const u32 lane = lane_id(), index = blockIdx.x * WARPS + warp_id();
    if (index >= count) return;
    const GwChecked chunk = chunks[index];
    Fletcher sums(chunk.bytes);
    for (u32 i = lane; i < blocks * WARPS; i += 32) sums.add(shares[u64(index) * blocks * WARPS + i]);
    const u32 checksum = fletcher32(sums.of_warp());
    if (lane < FLETCHER_BYTES) array_at<u8>(chunk.bytes_dev)[chunk.bytes + lane] = checksum >> 8 * lane;
}

// The deflate encoder cannot tell from staged bytes whether a chunk holds only the fill value. This gives its
// segments the verdict of gw_plain, which is still in the sizes. One warp takes each chunk.
GW_DEVICE void mark_fill(const GwBatch& batch) {
    const u32 chunk = blockIdx.x * WARPS + warp_id();
    if (chunk >= batch.chunk_count) return;
    const GwChunk source = array_at<const GwChunk>(batch.chunks_dev)[chunk];
    const GwFormat& format = array_at<const GwFormat>(batch.formats_dev)[source.format];
    const u32 verdict = array_at<const u32>(batch.sizes_dev)[chunk] == 0 ? GW_SEGMENT_ALL_FILL : 0;
    GwSegment* segments = array_at<GwSegment>(batch.segments_dev) + source.first_segment;
    for (u32 i = lane_id(); i < format.element_bytes * format.tiles_per_chunk; i += 32)
        segments[i].flags = (segments[i].flags & ~GW_SEGMENT_ALL_FILL) | verdict;
}

}  // namespace gw
