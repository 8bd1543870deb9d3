// Turns nvCOMP's scattered outputs into consecutive chunks in the formats of HDF5's zstd and LZ4 filters,
// each followed by its Fletcher-32. plugin.h explains items and spans. The stages are:
//
//   skip_fill > nvCOMP > size_frames > place_frames > pack_span > seal_frames
#pragma once
#include "fletcher.cuh"

namespace gw {

GW_DEVICE bool is_stored(u32 size) { return size != 0 && size != GW_FAILED; }

// Cuts the items of each chunk of fill values to one byte, so that nvCOMP wastes no time on a chunk that will
// not be stored. One warp takes each chunk.
GW_DEVICE void skip_fill(const GwFraming& framing) {
    const u32 chunk = blockIdx.x * WARPS + warp_id();
    if (chunk >= framing.chunk_count || array_at<const u32>(framing.sizes_dev)[chunk] != 0) return;
    const GwFrame frame = array_at<const GwFrame>(framing.frames_dev)[chunk];
    for (u32 i = lane_id(); i < frame.item_count; i += 32)
        array_at<u64>(framing.items.input_bytes_dev)[frame.first_item + i] = 1;
}

struct Stored {
    const u8* from;
    u32 bytes;
};

// Returns the bytes that go to the file for an item: its output, or its input if it is an LZ4 block that has
// not shrunk.
GW_DEVICE Stored stored_form(const GwFraming& framing, u32 item) {
    const GwItems& items = framing.items;
    const u32 input_bytes = array_at<const u64>(items.input_bytes_dev)[item];
    const u32 output_bytes = array_at<const u64>(items.output_bytes_dev)[item];
    const bool is_raw = framing.is_lz4 && output_bytes >= input_bytes;
    const u64 address = array_at<const u64>(is_raw ? items.inputs_dev : items.outputs_dev)[item];
    return {array_at<const u8>(address), is_raw ? input_bytes : output_bytes};
}

// Returns whether a zstd frame records its decoded size, according to its descriptor (RFC 8878, 3.1.1.1.1).
GW_DEVICE bool states_content_size(const Stored& frame) { return frame.bytes > 4 && frame.from[4] >> 5 != 0; }

// Computes each chunk's size and the offsets of its items, with one warp for each chunk.
GW_DEVICE void size_frames(const GwFraming& framing) {
    const u32 lane = lane_id(), chunk = blockIdx.x * WARPS + warp_id();
    u32* sizes = array_at<u32>(framing.sizes_dev);
    if (chunk >= framing.chunk_count || sizes[chunk] == 0) return;

    const GwFrame frame = array_at<const GwFrame>(framing.frames_dev)[chunk];
    const u32 prefix = framing.is_lz4 ? GW_LZ4_SIZE_BYTES : 0;
    u32 size = framing.is_lz4 ? GW_LZ4_HEAD_BYTES : 0;
    bool failed = false;
    for (u32 i = lane; i - lane < frame.item_count; i += 32) {
        const u32 item = frame.first_item + i;
        const bool exists = i < frame.item_count;
        const Stored stored = exists ? stored_form(framing, item) : Stored{};
        const u32 end = size + warp_scan(exists ? prefix + stored.bytes : 0);
        if (exists) {
            array_at<u32>(framing.offsets_dev)[item] = end - stored.bytes;
            failed |= array_at<const u32>(framing.items.statuses_dev)[item] != 0 ||
                      !(framing.is_lz4 || states_content_size(stored));
        }
        size = __shfl_sync(ALL, end, 31);
    }
    failed = __any_sync(ALL, failed);
    if (lane == 0) sizes[chunk] = failed ? GW_FAILED : size + FLETCHER_BYTES;
}

// Computes each chunk's offset in the output, with a single thread block.
GW_DEVICE void place_frames(const GwFraming& framing) {
    __shared__ u32 warp_bytes[WARPS];
    const u32* sizes = array_at<const u32>(framing.sizes_dev);
    const auto space = [&](u32 chunk) { return is_stored(sizes[chunk]) ? sizes[chunk] : 0; };
    const u32 each = (framing.chunk_count + GW_BLOCK_THREADS - 1) / GW_BLOCK_THREADS;
    const u32 first = threadIdx.x * each, end = min(first + each, framing.chunk_count);
    const u32 warp = warp_id();

    u32 bytes = 0;
    for (u32 chunk = first; chunk < end; chunk++) bytes += space(chunk);
    const u32 through = warp_scan(bytes);
    if (lane_id() == 31) warp_bytes[warp] = through;
    __syncthreads();

    u32 offset = through - bytes;
    for (u32 earlier = 0; earlier < warp; earlier++) offset += warp_bytes[earlier];
    for (u32 chunk = first; chunk < end; chunk++) {
        array_at<GwFrame>(framing.frames_dev)[chunk].offset = offset;
        offset += space(chunk);
    }
}

// Copies a span to the output and computes its share of the checksum, with one thread block for each span. A
// stream may start at any byte, so the copy moves single bytes, which is still far faster than nvCOMP.
GW_DEVICE void pack_span(const GwFraming& framing) {
    const GwSpan span = array_at<const GwSpan>(framing.spans_dev)[blockIdx.x];
    const u32 size = array_at<const u32>(framing.sizes_dev)[span.chunk];
    if (!is_stored(size)) return;

    const GwFrame frame = array_at<const GwFrame>(framing.frames_dev)[span.chunk];
    const Stored stored = stored_form(framing, span.item);
    const u32 offset = array_at<const u32>(framing.offsets_dev)[span.item];
    u8* stream = array_at<u8>(framing.output_dev + frame.offset);
    Fletcher checksum(size - FLETCHER_BYTES);

    const auto put_big_endian = [&](u32 at, u64 number, u32 bytes) {
        if (threadIdx.x >= bytes) return;
        const u8 byte = number >> 8 * (bytes - 1 - threadIdx.x);
        stream[at + threadIdx.x] = byte;
        checksum.add(at + threadIdx.x, byte);
    };
    // An LZ4 block is one span.
    if (framing.is_lz4) put_big_endian(offset - GW_LZ4_SIZE_BYTES, stored.bytes, GW_LZ4_SIZE_BYTES);
    if (framing.is_lz4 && span.item == frame.first_item) {
        put_big_endian(0, frame.bytes, 8);
        put_big_endian(8, min(frame.bytes, u32(GW_LZ4_BLOCK_BYTES)), 4);
    }

    constexpr u32 IN_FLIGHT = 8;
    const u32 first = span.start + threadIdx.x, end = min(span.start + GW_SPAN_BYTES, stored.bytes);
    u32 sum = 0, moment = 0;
    for (u32 turn = 0; first + turn * GW_BLOCK_THREADS < end; turn += IN_FLIGHT) {
        u32 bytes[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) {
            const u32 at = first + (turn + i) * GW_BLOCK_THREADS;
            bytes[i] = at < end ? stored.from[at] : 0;
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) {
            const u32 at = first + (turn + i) * GW_BLOCK_THREADS;
            if (at < end) stream[offset + at] = bytes[i];
            sum += bytes[i], moment += bytes[i] * (turn + i);
        }
    }
    checksum.add(offset + first, sum, u64(moment) * (GW_BLOCK_THREADS / 2));

    const GwFletcher share = checksum.of_warp();
    if (lane_id() == 0)
        array_at<GwFletcher>(framing.shares_dev)[blockIdx.x * WARPS + threadIdx.x / 32] = share;
}

// Appends the checksum to each chunk, with one warp for each chunk.
GW_DEVICE void seal_frames(const GwFraming& framing) {
    const u32 lane = lane_id(), chunk = blockIdx.x * WARPS + warp_id();
    const u32 size = chunk < framing.chunk_count ? array_at<const u32>(framing.sizes_dev)[chunk] : 0;
    if (!is_stored(size)) return;

    const GwFrame frame = array_at<const GwFrame>(framing.frames_dev)[chunk];
    const GwFletcher* shares = array_at<const GwFletcher>(framing.shares_dev) + frame.first_span * WARPS;
    Fletcher checksum(size - FLETCHER_BYTES);
    for (u32 i = lane; i < frame.span_count * WARPS; i += 32) checksum.add(shares[i]);
    const u32 value = fletcher32(checksum.of_warp());
    u8* after = array_at<u8>(framing.output_dev + frame.offset + size - FLETCHER_BYTES);
    if (lane < FLETCHER_BYTES) after[lane] = value >> 8 * lane;
}

}  // namespace gw
