// Plain chunks: these are gathered, rounded and optionally shuffled, but not compressed. They are either
// stored as they are, or passed on to nvCOMP.
#pragma once
#include "shuffle.cuh"

namespace gw {

// Writes the first `count` elements of a quad that starts at element `index` of the chunk.
template <int W>
GW_DEVICE void store_elements(u8* chunk, const Tile<W>& tile, const Quad<W>& quad, u32 index, u32 count) {
    using Element = typename Quad<W>::Element;
    struct alignas(Quad<W>::ALIGNMENT) Whole {
        Element element[4];
    };
    const Whole whole = same_bits<Whole>(quad);
    const u32 size = tile.format->element_bytes;
    u8* first = chunk + u64(index) * size + tile.first_plane;
    if (count == 4 && size == W) {
        *reinterpret_cast<Whole*>(first) = whole;
        return;
    }
#pragma unroll
    for (u32 i = 0; i < 4; i++)
        if (i < count) *reinterpret_cast<Element*>(first + i * size) = whole.element[i];
}

// Does what `store_elements` does, but puts each byte in its plane.
template <int W>
GW_DEVICE void store_planes(u8* chunk, const Tile<W>& tile, const u32 (&planes)[W], u32 index, u32 count) {
    const u32 length = tile.format->chunk_elements;
#pragma unroll
    for (u32 p = 0; p < W; p++) {
        u8* first = chunk + u64(tile.first_plane + p) * length + index;
        if (length % 4 == 0) {
            *reinterpret_cast<u32*>(first) = planes[p];
        } else {
            for (u32 i = 0; i < count; i++) first[i] = planes[p] >> 8 * i;
        }
    }
}

// Copies one tile, and sets the chunk's size if the tile holds anything but the fill value. The sizes must
// start as 0.
template <int W, class Values>
GW_DEVICE void copy_tile(const GwBatch& batch, bool shuffled) {
    constexpr u32 QUADS = 2, SPACING = 4 * GW_BLOCK_THREADS;
    const u32 block = batch.first_block + blockIdx.x;
    const Tile<W> tile(batch, block);
    u8* chunk = array_at<u8>(batch.output_dev) + array_at<const u64>(batch.offsets_dev)[tile.chunk];
    Summarised<Values> numbers;
    u32 difference = 0;
#pragma unroll 1
    for (u32 round = 0; round < tile.elements; round += QUADS * SPACING) {
        const u32 start = round + 4 * threadIdx.x;
        Quad<W> quads[QUADS];
        tile.load(quads, start, SPACING, round + QUADS * SPACING);
        numbers.take(tile, quads, start, SPACING);
#pragma unroll
        for (u32 i = 0; i < QUADS; i++) {
            const u32 at = start + i * SPACING, count = min(tile.elements - min(tile.elements, at), 4u);
            if (count == 0) continue;
            u32 planes[W];
            split_planes(quads[i], planes);
#pragma unroll
            for (u32 p = 0; p < W; p++)
                difference |= (planes[p] ^ u32(tile.fill >> 8 * p & 0xff) * 0x01010101) & low_bits(8 * count);
            if (shuffled) {
                store_planes(chunk, tile, planes, tile.first + at, count);
            } else {
                store_elements(chunk, tile, quads[i], tile.first + at, count);
            }
        }
    }
    if (batch.shares_dev) numbers.finish(batch, block);
    if (__any_sync(ALL, difference != 0) && lane_id() == 0)
        atomicOr(&array_at<u32>(batch.sizes_dev)[tile.chunk], tile.format->chunk_elements * tile.format->element_bytes);
}

}  // namespace gw
