// The first pass: reads a tile, and computes the Huffman code and the exact size of each of its segments, and
// the tile's share of the checksum. Nothing is encoded yet.
#pragma once
#include "adler.cuh"
#include "code.cuh"

namespace gw {

template <int W>
struct MeasureShared {
    PlaneTables<W> counts;
    union {
        PlaneBuffer planes[W];
        CodeScratch scratch;
    } of_warp[WARPS];
    u32 verdicts[W];
};

// Counts the tokens of one piece in every chosen plane, and adds the piece to the checksum.
template <int W, class Numbers>
GW_DEVICE void measure_piece(const Tile<W>& tile, Numbers& numbers, u32 start, PlaneChoice choice, PlaneTables<W>& counts,
                             PlaneBuffer (&planes)[W], AdlerSums<W>& sums) {
    // In a plane that is not searched for runs, order does not matter, so its bytes are counted as they are
    // loaded.
    const u32 elements = tile.piece_elements(start);
    const u32 in_strips = elements == PIECE ? choice.searched : choice.counted;
    const u32 as_loaded = choice.counted & ~in_strips;
#pragma unroll
    for (u32 first_row = 0; first_row < PIECE_ROWS; first_row += ROWS_PER_LOAD<W>) {
        u32 rows[ROWS_PER_LOAD<W>][W];
        load_rows(tile, numbers, start, first_row, rows);
#pragma unroll
        for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++)
            sums.add(rows[i], start / ROUND * (ROUND / ROW) + first_row + i);
#pragma unroll
        for (u32 p = 0; p < W; p++) {
            if (in_strips >> p & 1) {
#pragma unroll
                for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++) planes[p].put_row(first_row + i, rows[i][p]);
            } else if (as_loaded >> p & 1) {
#pragma unroll
                for (u32 i = 0; i < ROWS_PER_LOAD<W>; i++) count_word(counts, p, rows[i][p]);
            }
        }
    }
    __syncwarp();
#pragma unroll 1
    for (u32 left = in_strips; left != 0; left &= left - 1) {
        const u32 p = __ffs(left) - 1;
        count_piece(counts, p, planes[p].strip(), elements, choice.searched >> p & 1);
    }
    __syncwarp();
}

template <int W, class Numbers>
GW_DEVICE void measure_tile(const GwBatch& batch) {
    __shared__ MeasureShared<W> shared;
    const u32 block = batch.first_block + blockIdx.x;
    const Tile<W> tile(batch, block);
    if (tile.is_beyond_chunk()) return;
    const u32 warp = warp_id();
    const PlaneChoice choice = sample_planes<typename Numbers::ForSample>(tile, shared.counts, shared.verdicts);

    AdlerSums<W> sums;
    Numbers numbers;
#pragma unroll 1
    for (u32 start = warp * PIECE; start < tile.elements; start += ROUND)
        measure_piece(tile, numbers, start, choice, shared.counts, shared.of_warp[warp].planes, sums);
    numbers.finish(batch, block);
    const GwSums share = sums.finish(tile.first_plane, tile.format->chunk_elements, tile.first + warp * PIECE);
    if (lane_id() == 0) array_at<GwSums>(batch.sums_dev)[u64(block) * WARPS + warp] = share;
    __syncthreads();

    // The same planes need a code in most tiles. Rotating the planes among the warps from tile to tile
    // spreads that work over the multiprocessor's schedulers.
#pragma unroll 1
    for (u32 p = (warp + blockIdx.x) % WARPS; p < W; p += WARPS) {
        GwSegment segment = {};
        segment.bytes = stored_segment_bytes(tile.elements);
        if (choice.counted >> p & 1) {
            u32 count[SYMBOL_ROWS];
            read_counts(shared.counts.slot[p], count);
            if (choice.searched >> p & 1) segment.flags |= GW_SEGMENT_RUNS;
            if (holds_only(count, tile.fill >> 8 * p & 0xff)) segment.flags |= GW_SEGMENT_ALL_FILL;
            build_code(count, array_at<GwCode>(batch.codes_dev)[tile.segment(p)], segment,
                       shared.of_warp[warp].scratch);
        }
        if (lane_id() == 0) array_at<GwSegment>(batch.segments_dev)[tile.segment(p)] = segment;
        __syncwarp();
    }
}

}  // namespace gw
