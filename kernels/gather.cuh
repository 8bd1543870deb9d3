// Gather: reads a chunk's elements, in the chunk's own order, from wherever they lie in the
// caller's array, and supplies the fill value where the chunk reaches past the array.
#pragma once
#include "warp.cuh"

namespace gw {

// A warp takes one piece of 1024 elements at a time. A round is one piece for each warp of the thread block.
constexpr u32 PIECE = GW_PIECE_ELEMENTS;
constexpr u32 ROUND = PIECE * WARPS;
// A piece is 8 rows of 32 quads. A lane loads one quad of each row, so that loads coalesce.
constexpr u32 PIECE_ROWS = 8;
constexpr u32 ROW = PIECE / PIECE_ROWS;

template <int W>
struct ElementOf;
template <>
struct ElementOf<1> {
    using type = u8;
};
template <>
struct ElementOf<2> {
    using type = u16;
};
template <>
struct ElementOf<4> {
    using type = u32;
};
template <>
struct ElementOf<8> {
    using type = unsigned long long;
};

// Four consecutive elements of W bytes, which is what one lane loads at a time.
template <int W>
struct Quad {
    using Element = typename ElementOf<W>::type;
    static constexpr u32 ALIGNMENT = W < 4 ? 4 * W : 16;

    u32 word[W];

    __device__ __forceinline__ void load_aligned(u64 address) {
        if constexpr (W == 1) {
            word[0] = __ldg(array_at<const u32>(address));
        } else if constexpr (W == 2) {
            const uint2 v = __ldg(array_at<const uint2>(address));
            word[0] = v.x, word[1] = v.y;
        } else {
#pragma unroll
            for (int i = 0; i < W; i += 4) {
                const uint4 v = __ldg(array_at<const uint4>(address) + i / 4);
                word[i] = v.x, word[i + 1] = v.y, word[i + 2] = v.z, word[i + 3] = v.w;
            }
        }
    }

    __device__ __forceinline__ void load_each(u64 address, int64_t stride) {
        *this = {};
#pragma unroll
        for (int e = 0; e < 4; e++) push(__ldg(array_at<const Element>(address + e * stride)));
    }

    // Moves the elements down by one place and puts `element` last.
    __device__ __forceinline__ void push(Element element) {
        if constexpr (W < 4) {
#pragma unroll
            for (int i = 0; i < W; i++)
                word[i] = __funnelshift_r(word[i], i + 1 < W ? word[(i + 1) % W] : element, 8 * W);
        } else {
#pragma unroll
            for (int i = 0; i < W; i++)
                word[i] = i < 3 * W / 4 ? word[(i + W / 4) % W] : u32(u64(element) >> 32 * (i % (W / 4)));
        }
    }
};

GW_DEVICE u32 blocks_per_chunk(const GwFormat& format) {
    return format.tiles_per_chunk * (format.element_bytes > GW_MAX_PLANES ? 2 : 1);
}

GW_DEVICE u32 chunk_of_block(const GwBatch& batch, u32 block) {
    return batch.owners_dev ? array_at<const u32>(batch.owners_dev)[block] : block / batch.blocks_per_chunk;
}

// The work of one thread block: up to GW_SEGMENT_BYTES elements of W planes, which make W segments.
template <int W>
class Tile {
    using Element = typename Quad<W>::Element;

    const GwGeometry* geometry;
    u64 origin;
    u32 dense;
    u32 first_segment;

public:
    const GwFormat* format;
    u32 chunk;
    u32 first;        // the index of the tile's first element in the chunk
    u32 elements;     // the number of elements in this tile
    u32 first_plane;  // 8 for the second half of 16-byte elements, and otherwise 0
    bool skips_fill;
    u64 fill;

    __device__ __forceinline__ Tile(const GwBatch& batch, u32 block) {
        chunk = chunk_of_block(batch, block);
        const GwChunk source = array_at<const GwChunk>(batch.chunks_dev)[chunk];
        format = array_at<const GwFormat>(batch.formats_dev) + source.format;
        geometry = array_at<const GwGeometry>(batch.geometries_dev) + source.geometry;

        const bool halved = W == GW_MAX_PLANES && format->element_bytes > GW_MAX_PLANES;
        const u32 in_chunk = block - source.first_block, tile = halved ? in_chunk / 2 : in_chunk;
        first_plane = halved ? in_chunk % 2 * GW_MAX_PLANES : 0;
        first = tile * GW_SEGMENT_BYTES;
        elements = min(format->chunk_elements - first, u32(GW_SEGMENT_BYTES));
        first_segment = source.first_segment + first_plane * format->tiles_per_chunk + tile;
        fill = format->fill[first_plane / GW_MAX_PLANES];
        origin = source.origin_dev + first_plane;
        dense = source.dense, skips_fill = source.skips_fill;
    }

    // Returns the batch-wide index of the segment that one of this tile's planes makes.
    __device__ __forceinline__ u32 segment(u32 plane) const {
        return first_segment + plane * format->tiles_per_chunk;
    }

    // The predictor's streams are chunks of bytes whose lengths the host does not know, so each has as many
    // thread blocks as it could need.
    __device__ __forceinline__ bool is_beyond_chunk() const { return W == 1 && first >= format->chunk_elements; }

    // Returns the number of elements in the piece that starts at `start`.
    __device__ __forceinline__ u32 piece_elements(u32 start) const {
        return start < elements ? min(elements - start, PIECE) : 0;
    }

    // Loads N quads, `spacing` elements apart, from element `start` of the tile on. No lane of the warp may
    // ask for an element at or beyond `end`. Elements past the end of the chunk read as zero.
    template <int N>
    __device__ __forceinline__ void load(Quad<W> (&quads)[N], u32 start, u32 spacing, u32 end) const {
        if (first + end <= dense) {
            const u64 address = origin + u64(first + start) * W;
            if (origin % Quad<W>::ALIGNMENT == 0) {
#pragma unroll
                for (int i = 0; i < N; i++) quads[i].load_aligned(address + i * spacing * W);
            } else {
#pragma unroll
                for (int i = 0; i < N; i++) quads[i].load_each(address + i * spacing * W, W);
            }
        } else {
            load_strided(quads, first + start, spacing);
        }
    }

    // Works like `load`, from any element `start` of the chunk on. An index that has wrapped round below 0
    // counts as past the end.
    template <int N>
    __device__ __forceinline__ void load_strided(Quad<W> (&quads)[N], u32 start, u32 spacing) const {
        u64 address[N];
        const u32 found = locate(address, start, spacing, 4);
        const int64_t stride = geometry->axes[0].stride;
#pragma unroll
        for (int i = 0; i < N; i++) {
            quads[i] = {};
            if (!(found >> i & 1)) {
                // The quad crosses the end of a row or the array's edge.
#pragma unroll 1
                for (u32 e = 0; e < 4; e++) quads[i].push(load_element(start + i * spacing + e));
            } else if (stride == W && address[i] % Quad<W>::ALIGNMENT == 0) {
                quads[i].load_aligned(address[i]);
            } else {
                quads[i].load_each(address[i], stride);
            }
        }
    }

private:
    // Returns the coordinate of `index` along `axis`, and leaves in `index` the index over the slower axes.
    GW_DEVICE u32 take_coordinate(u32& index, const GwAxis& axis) {
        const u64 low = __umulhi(index, u32(axis.reciprocal));
        const u32 quotient = (u64(index) * u32(axis.reciprocal >> 32) + low) >> 32;
        const u32 coordinate = index - quotient * axis.length;
        index = quotient;
        return coordinate;
    }

    // Finds the addresses of N runs of `run` elements. Bit i of the result is set if run i lies in the array
    // and within one row. `address[i]` is then the address of the run's first element.
    template <int N>
    __device__ __forceinline__ u32 locate(u64 (&address)[N], u32 start, u32 spacing, u32 run) const {
        u32 index[N], found = low_bits(N);
#pragma unroll
        for (int i = 0; i < N; i++) index[i] = start + i * spacing, address[i] = origin;
#pragma unroll 1
        for (u32 d = 0, ndim = geometry->ndim; d < ndim; d++, run = 1) {
            const GwAxis axis = geometry->axes[d];
#pragma unroll
            for (int i = 0; i < N; i++) {
                // The slowest axis takes what is left, so an index past the chunk is not found.
                const u32 at = d + 1 < ndim ? take_coordinate(index[i], axis) : index[i];
                if (at >= axis.present - min(run - 1, axis.present)) found &= ~(1u << i);
                address[i] += at * axis.stride;
            }
        }
        return found;
    }

    __device__ __forceinline__ Element load_element(u32 index) const {
        if (index >= format->chunk_elements) return 0;
        u64 address[1];
        return locate(address, index, 0, 1) ? __ldg(array_at<const Element>(address[0])) : Element(fill);
    }
};

}  // namespace gw
