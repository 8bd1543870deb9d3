// Decodes our own streams: finds their segments, gives each segment to a thread block, and checks every bit
// of the framing. A stream that departs from our layout is then decoded as an ordinary zlib stream.
#pragma once
#include "inflate.cuh"
#include "runs.cuh"

namespace gw {

GW_DEVICE bool is_same(uint4 a, uint4 b) { return a.x == b.x && a.y == b.y && a.z == b.z && a.w == b.w; }

// Finds the segments by following their recorded lengths, with one thread for each stream.
GW_DEVICE void find_segments(const GwInflation& inflation) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= inflation.stream_count) return;
    GwStream& stream = array_at<GwStream>(inflation.streams_dev)[index];
    if (stream.route != GW_BY_SEGMENTS) return;

    const uint2* halves = array_at<const uint2>(stream.stream_dev);
    const u32 planes = stream.planes, elements = stream.output_bytes / planes;
    const u32 tail = stream.stream_bytes / GW_UNIT_BYTES - 1;
    GwSlice* slice = array_at<GwSlice>(inflation.slices_dev) + stream.first_slice;
    bool is_sound = stream.stream_bytes % GW_UNIT_BYTES == 0 && stream.stream_bytes > GW_UNIT_BYTES &&
                    is_same(load_unit(halves, 0), stream_head(planes));
    u32 unit = 1;
    for (u32 plane = 0; plane < planes; plane++) {
        for (u32 start = 0; start < elements; start += GW_SEGMENT_BYTES) {
            const u32 bytes = min(elements - start, u32(GW_SEGMENT_BYTES));
            const uint4 head = is_sound ? load_unit(halves, unit) : uint4{};
            const u32 units = (head.x >> 3 & 31) | (head.y >> 21 & 7) << 5 | head.z >> 27 << 8;
            is_sound = is_sound && units > 1 && units <= min(tail - unit, MOST_SEGMENT_UNITS) &&
                       is_same(head, segment_head(units * GW_UNIT_BYTES, head.w & 0xffff ? bytes : 0));
            *slice++ = {index, unit * GW_UNIT_BYTES, plane * elements + start, u16(is_sound ? units : 0),
                        u16(bytes)};
            unit += units;
        }
    }
    if (!is_sound || unit != tail) stream.route = GW_AS_ZLIB;
}

// Returns whether the bits from `position` to the end are exactly a segment's padding.
GW_DEVICE bool is_padding(Input input, u32 position) {
    if (position >= input.end) return position == input.end;
    while ((input.at(position) & low_bits(EMPTY_BLOCK_BITS)) == FIXED_BLOCK << 1)
        position += EMPTY_BLOCK_BITS;
    const u32 aligned = (position + BLOCK_HEAD_BITS + 7) / 8 * 8;
    return (input.at(position) & low_bits(aligned - position)) == 0 && input.at(aligned) == EMPTY_STORED &&
           aligned + 32 == input.end;
}

// Decodes a coded segment into `shared.bytes`, from byte `start` to `end`, in the XOR form that runs.cuh
// describes. Returns whether the segment is valid and has no matches other than runs.
GW_DEVICE bool decode_differences(SegmentShared& shared, const uint2* halves, Input input, u32 start,
                                  u32 end) {
    // The segment must be a dynamic block with two distance codes.
    if ((input.at(UNIT_BITS) & 0x1f07) != (1 << 8 | DYNAMIC_BLOCK << 1)) return false;
    const u32 data = shared.codes.take_dynamic(input, UNIT_BITS + BLOCK_HEAD_BITS);
    if (data == 0 || !shared.codes.literals.is_complete(MAX_CODE_BITS) ||
        !shared.codes.distances.is_complete(DISTANCE_BITS) || shared.codes.distances.symbols[0] != 0)
        return false;
    tabulate_tokens(shared);
    if (threadIdx.x == 0) shared.first_stop = ALL;
    __syncthreads();

    const u32 units = input.end / UNIT_BITS, each = (units - data / UNIT_BITS + THREADS - 1) / THREADS;
    const u32 first = data / UNIT_BITS + threadIdx.x * each;
    const Stretch stretch = {halves, first, min(first + each, units)};
    const Counted counted = count_bytes(shared, stretch, data % UNIT_BITS);

    for (u32 unit = threadIdx.x; unit * GW_UNIT_BYTES < end; unit += THREADS) shared.units[unit] = {};
    const u32 at = start + shared.scan.before(counted.bytes);
    const u32 first_literal = write_literals(shared, stretch, counted.entry, at, end);
    const u32 stop = shared.first_stop;
    return !__syncthreads_or(threadIdx.x == 0 && (first_literal != start || stop % 2 != 0 ||
                                                  stop / 2 == input.end || !is_padding(input, stop / 2)));
}

// Copies a stored segment into `shared.bytes`, from byte `start` on. Returns whether the segment is valid.
GW_DEVICE bool fetch_stored(SegmentShared& shared, const uint2* halves, Input input, u32 start, u32 bytes) {
    constexpr u32 IN_FLIGHT = 8, HALF = sizeof(uint2);
    if (UNIT_BITS + 8 * bytes > input.end) return false;
    for (u32 first = threadIdx.x; first * HALF < bytes; first += IN_FLIGHT * THREADS) {
        uint2 loaded[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            loaded[i] = __ldg(halves + 2 + min(first + i * THREADS, (bytes - 1) / HALF));
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++) {
            u8* to = shared.bytes + start + (first + i * THREADS) * HALF;
            if (start % HALF == 0) {
                *reinterpret_cast<uint2*>(to) = loaded[i];
            } else {
#pragma unroll
                for (u32 byte = 0; byte < HALF; byte++)
                    to[byte] = (byte < 4 ? loaded[i].x : loaded[i].y) >> byte % 4 * 8;
            }
        }
    }
    return !__syncthreads_or(threadIdx.x == 0 && !is_padding(input, UNIT_BITS + 8 * bytes));
}

// Returns the running XOR of a word's bytes, starting from `before`, which has one byte repeated four times.
GW_DEVICE u32 running_bytes(u32 word, u32 before) {
    word ^= word << 8;
    return word ^ word << 16 ^ before;
}

GW_DEVICE u32 last_byte_in_all(u32 word) { return __byte_perm(word, 0, 0x3333); }

// Returns the XOR of `x` over this lane and all lanes below it.
GW_DEVICE u32 warp_scan_xor(u32 x) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        const u32 below = __shfl_up_sync(ALL, x, distance);
        if (lane_id() >= distance) x ^= below;
    }
    return x;
}

// Writes `shared.bytes` from `start` to `end` to the chunk, and adds them to the checksum. Byte 0 of the
// buffer belongs at `position` in the chunk.
GW_DEVICE void emit(SegmentShared& shared, bool are_differences, u32 start, u32 end, GwStream& stream,
                    u32 position) {
    const u32 warp = warp_id(), units = (end + GW_UNIT_BYTES - 1) / GW_UNIT_BYTES;
    const u32 each = (units + THREADS - 1) / THREADS * 32;
    const u32 first = warp * each, last = min(first + each, units);
    u32 carry = 0;
    if (are_differences) {
        u32 all = 0;
        for (u32 index = first + lane_id(); index < last; index += 32) {
            const uint4 unit = shared.units[index];
            all ^= unit.x ^ unit.y ^ unit.z ^ unit.w;
        }
        all = warp_scan_xor(last_byte_in_all(running_bytes(all, 0)));
        if (lane_id() == 31) shared.carries[warp] = all;
        __syncthreads();
        for (u32 earlier = 0; earlier < warp; earlier++) carry ^= shared.carries[earlier];
    }

    u8* output = array_at<u8>(stream.output_dev) + position;
    AdlerShare checksum;
#pragma unroll 2
    for (u32 row = first; row < last; row += 32) {
        const u32 index = row + lane_id(), at = index * GW_UNIT_BYTES;
        uint4 unit = shared.units[index];
        if (are_differences) {
            const u32 own = last_byte_in_all(running_bytes(unit.x ^ unit.y ^ unit.z ^ unit.w, 0));
            const u32 through = warp_scan_xor(own) ^ carry;
            carry = __shfl_sync(ALL, through, 31);
            unit.x = running_bytes(unit.x, through ^ own);
            unit.y = running_bytes(unit.y, last_byte_in_all(unit.x));
            unit.z = running_bytes(unit.z, last_byte_in_all(unit.y));
            unit.w = running_bytes(unit.w, last_byte_in_all(unit.z));
        }
        if (at >= start && at + GW_UNIT_BYTES <= end) {
            *reinterpret_cast<uint4*>(output + at) = unit;
            checksum.add(position + at, unit);
        } else if (at < end) {
            shared.units[index] = unit;
#pragma unroll 1
            for (u32 byte = max(at, start); byte < min(at + GW_UNIT_BYTES, end); byte++)
                checksum.add(position + byte, output[byte] = shared.bytes[byte]);
        }
    }
    checksum.add_to(stream.bytes, stream.weighted);
}

// Decodes a segment whose matches may have any distance. Returns whether the segment is valid.
GW_DEVICE bool decode_matches(InflateShared& shared, Input input, GwStream& stream, const GwSlice& slice) {
    u8* chunk = array_at<u8>(stream.output_dev);
    const u32 end =
        Inflater(shared, input, UNIT_BITS, chunk + slice.position, slice.output_bytes).take_one_block();
    if (end == 0 || end == input.end || !is_padding(input, end)) return false;
    adler_share(chunk, slice.position, slice.position + slice.output_bytes)
        .add_to(stream.bytes, stream.weighted);
    return true;
}

GW_DEVICE void decode_segment(const GwInflation& inflation) {
    __shared__ union {
        SegmentShared of_runs;
        InflateShared of_matches;
    } shared;
    const GwSlice slice = array_at<const GwSlice>(inflation.slices_dev)[blockIdx.x];
    if (slice.units == 0) return;
    GwStream& stream = array_at<GwStream>(inflation.streams_dev)[slice.stream];
    const uint2* halves = array_at<const uint2>(stream.stream_dev + slice.offset);
    const Input input = {reinterpret_cast<const u32*>(halves), slice.units * UNIT_BITS};

    const u32 start = slice.position % GW_UNIT_BYTES, end = start + slice.output_bytes;
    const bool is_coded = input.word(3) == EMPTY_STORED;
    if (is_coded ? decode_differences(shared.of_runs, halves, input, start, end)
                 : fetch_stored(shared.of_runs, halves, input, start, slice.output_bytes))
        return emit(shared.of_runs, is_coded, start, end, stream, slice.position - start);
    __syncthreads();
    const bool is_sound = is_coded && decode_matches(shared.of_matches, input, stream, slice);
    if (!is_sound && threadIdx.x == 0) stream.route = GW_AS_ZLIB;
}

// Returns whether a stream's last unit is valid and has the checksum of the segments, which must all be
// decoded.
GW_DEVICE bool has_sound_tail(const GwStream& stream) {
    uint4 tail = stream_tail(0);
    tail.w = stored_adler(stream.bytes, stream.weighted, stream.output_bytes);
    return is_same(
        tail, load_unit(array_at<const uint2>(stream.stream_dev), stream.stream_bytes / GW_UNIT_BYTES - 1));
}

// Decodes each stream that was not decoded by segments, and records its final route. One thread block takes
// each stream.
GW_DEVICE void inflate_stream(const GwInflation& inflation) {
    __shared__ InflateShared shared;
    GwStream& stream = array_at<GwStream>(inflation.streams_dev)[blockIdx.x];
    const u32 route = stream.route, skew = stream.stream_dev % 4;
    if (route == GW_BY_SEGMENTS && has_sound_tail(stream)) return;
    const Input input = {array_at<const u32>(stream.stream_dev - skew), 8 * (skew + stream.stream_bytes)};
    Inflater inflater(shared, input, 8 * skew, array_at<u8>(stream.output_dev), stream.output_bytes);
    const bool is_gzip = route == GW_AS_GZIP, is_sound = inflater.take_stream(is_gzip);
    __syncthreads();
    if (threadIdx.x == 0) stream.route = !is_sound ? GW_REFUSED : is_gzip ? GW_AS_GZIP : GW_AS_ZLIB;
}

}  // namespace gw
