// Predict: reads a tile from the caller's array, rounds it, takes its differences, and leaves its symbols and
// escapes in scratch space. Those are a fraction of the array, and the deflate encoder takes them from there.
//
// A *near* difference has its neighbours close enough to be in shared memory. For a *far* difference, the
// neighbours are loaded and rounded a second time, usually from the L2 cache.
#pragma once
#include "box.cuh"
#include "codes.cuh"

namespace gw {

// The number of elements that one warp stages at a time.
constexpr u32 SPAN = QUADS_AT_ONCE * ROW;

// A ring of codes after the far differences, which holds a round and the halo before it. Each strip is followed
// by 16 bytes of padding, so that neither writing by rows nor reading by strips has a bank conflict.
template <class Bits>
struct alignas(16) CodeRing {
    struct alignas(16) Four {
        Bits bits[4];
    };
    // The halo has a plane and a row of the usual chunk, if shared memory allows.
    static constexpr u32 HALO = sizeof(Bits) == 4 ? ROUND + SPAN : PIECE, SIZE = HALO + ROUND;
    static constexpr u32 PITCH = STRIP + 16 / sizeof(Bits);
    Bits bits[SIZE / STRIP * PITCH];

    // A place counts from the start of the halo of the tile's first round.
    static __device__ __forceinline__ u32 strip_of(u32 place) { return place % SIZE / STRIP; }

    __device__ __forceinline__ Bits* strip_before(u32 strip, u32 by) {
        return bits + min(strip - by, strip - by + SIZE / STRIP) * PITCH;
    }

    static __device__ __forceinline__ Four& four_at(Bits* first) { return *reinterpret_cast<Four*>(first); }
};

// A chunk's differences, sorted by how the kernel takes them.
struct Stencil {
    const GwDifference* axes;
    u32 adjacent;  // 1 if the first difference has stride 1, which is taken in registers; otherwise 0
    u32 near;      // the number of near differences, which come first and include the adjacent one
    u32 count;
    u32 reach;  // the distance to the farthest neighbour of the near differences
    bool in_fours = true;  // whether the strides of those, other than the adjacent one, are multiples of 4

    __device__ __forceinline__ Stencil(const GwDifference* axes, u32 halo) : axes(axes), near(0), count(0), reach(0) {
        adjacent = axes[0].length != 0 && axes[0].stride == 1;
        while (count < GW_MOST_DIFFERENCES && axes[count].length != 0) count++;
        while (near < count && axes[near].stride <= halo - reach) reach += axes[near++].stride;
        for (u32 d = adjacent; d < near; d++) in_fours &= axes[d].stride % 4 == 0;
    }
};

// Returns a mask of those elements of a thread's quads that have a neighbour along a far axis. The quads start
// at `index`, and lie a row apart. The period of a far axis is longer than all of those rows.
GW_DEVICE u32 quads_have_neighbours(u32 index, GwDifference axis) {
    const u32 period = axis.stride * axis.length, first = index % period;
    if (first >= axis.stride && period - first >= SPAN) return low_bits(AT_ONCE);
    u32 valid = 0;
#pragma unroll 1
    for (u32 i = 0; i < AT_ONCE; i++) {
        const u32 ahead = i / 4 * ROW + i % 4;
        valid |= u32((ahead >= period - first ? ahead - (period - first) : first + ahead) >= axis.stride) << i;
    }
    return valid;
}

// One warp puts a span into the ring, from element `start` of the chunk on, at `place`.
template <int W, class Codes, class Bits>
GW_DEVICE void stage_span(const Tile<W>& tile, const Box& box, Codes& coder, const Stencil& stencil, u32 start,
                          CodeRing<Bits>& ring, u32 place) {
    using Ring = CodeRing<Bits>;
    const u32 first = start + 4 * lane_id();
    Bits* own = ring.bits + Ring::strip_of(place) * Ring::PITCH + 4 * lane_id() / STRIP * Ring::PITCH + 4 * lane_id() % STRIP;
#pragma unroll 1
    for (u32 corner = 0; corner < 1u << (stencil.count - stencil.near); corner++) {
        u32 lag = 0, valid = low_bits(AT_ONCE);
#pragma unroll 1
        for (u32 left = corner; left != 0; left &= left - 1) {
            const GwDifference axis = stencil.axes[stencil.near + __ffs(left) - 1];
            lag += axis.stride, valid &= quads_have_neighbours(first, axis);
        }
        if (corner != 0 && !__any_sync(ALL, valid != 0)) continue;
        Quad<W> quads[QUADS_AT_ONCE];
        Bits codes[AT_ONCE];
        box.load(tile, quads, first - lag, lag % 4 == 0 && lag <= start);
        coder.take(tile, quads, codes, corner == 0 && place >= Ring::HALO, first - tile.first);
        if (GW_SELDOM(corner != 0)) {
            const Bits sign = __popc(corner) % 2 ? ~Bits(0) : 1;
#pragma unroll
            for (int row = 0; row < QUADS_AT_ONCE; row++) {
                const auto earlier = Ring::four_at(own + row * (ROW / STRIP) * Ring::PITCH);
#pragma unroll
                for (int i = 4 * row; i < 4 * row + 4; i++) codes[i] = earlier.bits[i % 4] + (valid >> i & 1 ? sign * codes[i] : 0);
            }
        }
#pragma unroll
        for (int row = 0; row < QUADS_AT_ONCE; row++)
            Ring::four_at(own + row * (ROW / STRIP) * Ring::PITCH) = {{codes[4 * row], codes[4 * row + 1], codes[4 * row + 2], codes[4 * row + 3]}};
    }
}

// Adds `sign` times some codes to those residuals that are in the mask `valid`. The codes start `lag` before the
// ring's strip number `own`. Returns the code before them.
template <class Bits>
GW_DEVICE Bits add_corner(CodeRing<Bits>& ring, u32 own, u32 lag, bool in_fours, u32 valid, Bits sign, Bits (&residuals)[STRIP]) {
    // The codes end in the strip `upper`, and what is left of them is at the end of the strip before.
    const u32 rest = lag % STRIP;
    Bits* upper = ring.strip_before(own, lag / STRIP) - rest;
    Bits* lower = ring.strip_before(own, lag / STRIP + 1) + STRIP - rest;
    if (GW_USUALLY(in_fours)) {
#pragma unroll
        for (u32 i = 0; i < STRIP; i += 4) {
            const auto four = ring.four_at((i < rest ? lower : upper) + i);
            const Bits factor = valid >> i & 1 ? sign : 0;
#pragma unroll
            for (u32 j = 0; j < 4; j++) residuals[i + j] += factor * four.bits[j];
        }
    } else {
#pragma unroll
        for (u32 i = 0; i < STRIP; i++)
            if (valid >> i & 1) residuals[i] += sign * (i < rest ? lower : upper)[i];
    }
    return lower[-1];
}

// Takes the near differences of the strip that starts at element `start` of the chunk and at `place`.
template <class Bits>
GW_DEVICE void take_near_differences(CodeRing<Bits>& ring, const Stencil& stencil, u32 start, u32 place,
                                     Bits (&residuals)[STRIP]) {
    u32 masks[GW_MOST_DIFFERENCES];
#pragma unroll
    for (u32 d = 0; d < GW_MOST_DIFFERENCES; d++) masks[d] = d < stencil.near ? have_neighbours(start, stencil.axes[d]) : 0;
    // `previous` is the element before the strip. It is used only if it is in the row of the strip's first.
    const u32 own = ring.strip_of(place);
    Bits previous = ring.strip_before(own, 1)[STRIP - 1];
#pragma unroll
    for (u32 i = 0; i < STRIP; i += 4) {
        const auto four = ring.four_at(ring.strip_before(own, 0) + i);
#pragma unroll
        for (u32 j = 0; j < 4; j++) residuals[i + j] = four.bits[j];
    }
#pragma unroll 1
    for (u32 corner = 1 + stencil.adjacent; corner < 1u << stencil.near; corner += 1 + stencil.adjacent) {
        u32 lag = 0, valid = ALL;
#pragma unroll
        for (u32 d = 0; d < GW_MOST_DIFFERENCES; d++)
            if (corner >> d & 1) lag += stencil.axes[d].stride, valid &= masks[d];
        const Bits sign = __popc(corner) % 2 ? ~Bits(0) : 1;
        const Bits before = add_corner(ring, own, lag, stencil.in_fours, valid, sign, residuals);
        if (valid & 1) previous += sign * before;
    }
    const u32 valid = stencil.adjacent ? masks[0] : 0;
#pragma unroll
    for (int i = STRIP - 1; i >= 0; i--)
        if (valid >> i & 1) residuals[i] -= i > 0 ? residuals[(i + STRIP - 1) % STRIP] : previous;
}

// Stores a strip's symbols of BITS bits, which make BITS words. Returns the number of escapes.
template <u32 BITS, class Bits>
GW_DEVICE u32 store_symbols(const Bits (&zigzagged)[STRIP], u32* to) {
    struct alignas(BITS < 4 ? 4 * BITS : 16) Words {
        u32 word[BITS];
    } words = {};
#pragma unroll
    for (u32 i = 0; i < STRIP; i++)
        words.word[i * BITS / 32] += u32(lesser(zigzagged[i], Bits(escape_symbol(BITS)))) << i * BITS % 32;
    reinterpret_cast<Words&>(*to) = words;
    u32 escapes = 0;
#pragma unroll
    for (const u32 word : words.word) escapes += __popc(escapes_among(word, BITS));
    return escapes;
}

// One warp stores the symbols of the piece from element `piece_start` of the chunk on, and the zigzagged
// residuals that escape. Each lane has one strip's residuals. Returns the largest of this lane's.
template <int W, class Bits>
GW_DEVICE Bits store_piece(Bits (&residuals)[STRIP], u32 piece_start, u32 chunk_elements, u32 symbol_bits,
                           const GwPlaces& places, u32* counts) {
    using Element = typename Quad<W>::Element;
    const u32 start = piece_start + STRIP * lane_id(), top = escape_symbol(symbol_bits);
    const u32 present = start < chunk_elements ? min(chunk_elements - start, STRIP) : 0;
    Element* escapes = array_at<Element>(places.escapes_dev) + piece_start;
    u32* count = counts + places.first_count + piece_start / PIECE;
    Bits largest = 0;
#pragma unroll
    for (u32 i = 0; i < STRIP; i++) residuals[i] = Word<W>::zigzag(residuals[i]);
    if (GW_SELDOM(present < STRIP)) {
#pragma unroll
        for (u32 i = 0; i < STRIP; i++) residuals[i] = i < present ? residuals[i] : 0;
    }
#pragma unroll
    for (u32 i = 0; i < STRIP; i++) largest = greater(largest, residuals[i]);

    if (symbol_bits == 0) {
        struct alignas(16) Unit {
            Element elements[16 / W];
        };
#pragma unroll
        for (u32 i = 0; i < STRIP; i += 16 / W) {
            Unit unit;
#pragma unroll
            for (u32 j = 0; j < 16 / W; j++) unit.elements[j] = Element(residuals[i + j]);
            if (i < present) reinterpret_cast<Unit&>(escapes[STRIP * lane_id() + i]) = unit;
        }
        if (lane_id() == 0) *count = min(chunk_elements - piece_start, PIECE);
        return largest;
    }

    u32* symbols = array_at<u32>(places.streams_dev) + start / STRIP * symbol_bits;
    u32 own = 0;
    if (present > 0 && symbol_bits == 1) own = store_symbols<1>(residuals, symbols);
    if (present > 0 && symbol_bits == 2) own = store_symbols<2>(residuals, symbols);
    if (present > 0 && symbol_bits == 4) own = store_symbols<4>(residuals, symbols);
    if (present > 0 && symbol_bits == 8) own = store_symbols<8>(residuals, symbols);
    const u32 through = warp_scan(own);
    if (lane_id() == 31) *count = through;
    if (own == 0) return largest;
    escapes += through - own;
#pragma unroll
    for (u32 i = 0; i < STRIP; i++) append_if_at_least(escapes, residuals[i], Bits(top));
    return largest;
}

template <int W, class Codes>
GW_DEVICE void predict_tile(const GwBatch& batch, const GwPredicting& predicting) {
    using Bits = typename Word<W>::Bits;
    constexpr u32 HALO = CodeRing<Bits>::HALO;
    __shared__ CodeRing<Bits> ring;
    __shared__ Box box;
    __shared__ GwPlaces places;
    __shared__ u32 chunk_elements, symbol_bits;
    __shared__ GwDifference axes[GW_MOST_DIFFERENCES];

    const u32 block = batch.first_block + blockIdx.x, warp = warp_id();
    const Tile<W> tile(batch, block);
    const GwChunk& chunk = array_at<const GwChunk>(batch.chunks_dev)[tile.chunk];
    if (!array_at<const GwCandidates>(predicting.candidates_dev)[chunk.format].is_predicted) return;
    GwPrediction& prediction = array_at<GwPrediction>(predicting.predictions_dev)[tile.chunk];
    if (predicting.is_second_try && !prediction.is_redone) return;
    if (threadIdx.x < GW_MOST_DIFFERENCES) axes[threadIdx.x] = prediction.header.differences[threadIdx.x];
    if (threadIdx.x == 64) {
        places = array_at<const GwPlaces>(predicting.places_dev)[tile.chunk];
        chunk_elements = tile.format->chunk_elements, symbol_bits = prediction.header.head.symbol_bits;
    }
    if (threadIdx.x == 32) box.describe<W>(batch, chunk, tile.format->chunk_elements);
    __syncthreads();
    const Stencil stencil(axes, HALO);
    Codes coder(tile, prediction.header);

    Bits largest = 0;
#pragma unroll 1
    for (u32 round = 0; round < tile.elements; round += ROUND) {
        // The halo of a tile's first round is loaded, and that of a later round is left by the round before.
        const u32 halo = round == 0 && tile.first > 0 ? (stencil.reach + SPAN - 1) / SPAN * SPAN : 0;
        const u32 end = HALO + min(tile.elements, round + ROUND);
#pragma unroll 1
        for (u32 place = HALO + round - halo + warp * SPAN; place < end; place += WARPS * SPAN)
            stage_span(tile, box, coder, stencil, tile.first + place - HALO, ring, place);
        __syncthreads();

        const u32 piece_start = tile.first + round + warp * PIECE;
        const bool has_piece = round + warp * PIECE < tile.elements;
        Bits residuals[STRIP];
        if (has_piece)
            take_near_differences(ring, stencil, piece_start + STRIP * lane_id(), HALO + round + STRIP * threadIdx.x, residuals);
        __syncthreads();
        if (has_piece)
            largest = greater(largest, store_piece<W>(residuals, piece_start, chunk_elements, symbol_bits, places,
                                                      array_at<u32>(predicting.counts_dev)));
    }
    const Bits escape_bits = largest - lesser(largest, Bits(escape_symbol(symbol_bits)));
    // Only the highest byte that is used matters, so the largest value stands for all of the warp's.
    const u32 low = warp_max(u32(escape_bits)), high = W == 8 ? warp_max(u32(u64(escape_bits) >> 32)) : 0;
    if (lane_id() == 0 && low != 0) atomicOr(&prediction.escape_bits[0], low);
    if (lane_id() == 0 && high != 0) atomicOr(&prediction.escape_bits[1], high);
    coder.finish(batch, block);
}

}  // namespace gw
