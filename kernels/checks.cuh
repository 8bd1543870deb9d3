// The checksums of decoded bytes: zlib's Adler-32 and gzip's CRC-32. Each is combined from shares that the
// threads compute independently.
#pragma once
#include "adler.cuh"

namespace gw {

// One thread's share of the sums that adler.cuh describes.
struct AdlerShare {
    u32 bytes = 0;
    u64 weighted = 0;

    __device__ __forceinline__ void add(u32 position, u32 byte) {
        bytes += byte, weighted += u64(position) * byte;
    }

    __device__ __forceinline__ void add(u32 position, uint4 unit) {
        const u32 words[4] = {unit.x, unit.y, unit.z, unit.w};
        u32 sum = 0, moment = 0;
#pragma unroll
        for (u32 i = 0; i < 4; i++) {
            sum = __dp4a(words[i], 0x01010101u, sum);
            moment = __dp4a(words[i], 0x03020100u + 0x04040404u * i, moment);
        }
        add(position, sum);
        weighted += moment;
    }

    // The whole warp adds its shares to two totals.
    __device__ __forceinline__ void add_to(u32& all_bytes, u32& all_weighted) const {
        const u32 first = warp_sum(bytes % ADLER_MODULUS) % ADLER_MODULUS;
        const u32 second = warp_sum(u32(weighted % ADLER_MODULUS)) % ADLER_MODULUS;
        if (lane_id() == 0) atomicAdd(&all_bytes, first), atomicAdd(&all_weighted, second);
    }
};

// Returns this thread's share of the sums over the bytes from `start` to `end`. `chunk` is aligned to a unit.
GW_DEVICE AdlerShare adler_share(const u8* chunk, u32 start, u32 end) {
    const u32 first = min((start + GW_UNIT_BYTES - 1) / GW_UNIT_BYTES * GW_UNIT_BYTES, end);
    const u32 last = max(end / GW_UNIT_BYTES * GW_UNIT_BYTES, first);
    AdlerShare share;
    if (start + threadIdx.x < first) share.add(start + threadIdx.x, chunk[start + threadIdx.x]);
#pragma unroll 4
    for (u32 at = first + threadIdx.x * GW_UNIT_BYTES; at < last; at += GW_BLOCK_THREADS * GW_UNIT_BYTES)
        share.add(at, *reinterpret_cast<const uint4*>(chunk + at));
    if (last + threadIdx.x < end) share.add(last + threadIdx.x, chunk[last + threadIdx.x]);
    return share;
}

// Returns the Adler-32 as a little-endian load would read it from the stream, where it is big-endian.
GW_DEVICE u32 stored_adler(u32 bytes, u32 weighted, u32 length) {
    const u32 a = (1 + bytes) % ADLER_MODULUS;
    const u32 b = (length % ADLER_MODULUS * a + ADLER_MODULUS - weighted % ADLER_MODULUS) % ADLER_MODULUS;
    return __byte_perm(b << 16 | a, 0, 0x0123);
}

// CRC-32 is the remainder of a polynomial division. Here the highest bit of a word stands for x^0.
constexpr u32 CRC_ONE = 0x80000000;

GW_DEVICE u32 crc_times_x(u32 a) { return a >> 1 ^ (a & 1 ? 0xedb88320 : 0); }

GW_DEVICE u32 crc_product(u32 a, u32 b) {
    u32 product = 0;
    for (; a != 0; a <<= 1, b = crc_times_x(b)) product ^= a & CRC_ONE ? b : 0;
    return product;
}

// Returns this thread's share of the CRC-32 of `length` bytes. The XOR of all shares is the checksum. All
// threads of the block call this together, and `table` is scratch space of 256 words.
GW_DEVICE u32 crc_share(const u8* bytes, u32 length, u32* table) {
    for (u32 byte = threadIdx.x; byte < 256; byte += GW_BLOCK_THREADS)
        table[byte] = crc_product(CRC_ONE >> 8, byte);
    __syncthreads();
    const u32 each = (length / GW_BLOCK_THREADS + GW_UNIT_BYTES) / GW_UNIT_BYTES * GW_UNIT_BYTES;
    const u32 end = min(length, (threadIdx.x + 1) * each), inverted = threadIdx.x == 0 ? ALL : 0;
    u32 crc = inverted, at = threadIdx.x * each;
    for (; at + GW_UNIT_BYTES <= end; at += GW_UNIT_BYTES) {
        const uint4 unit = *reinterpret_cast<const uint4*>(bytes + at);
        const u32 words[4] = {unit.x, unit.y, unit.z, unit.w};
#pragma unroll
        for (u32 i = 0; i < GW_UNIT_BYTES; i++) {
            if (i % 4 == 0) crc ^= words[i / 4];
            crc = crc >> 8 ^ table[crc & 0xff];
        }
    }
    for (; at < end; at++) crc = crc >> 8 ^ table[(crc ^ bytes[at]) & 0xff];
    // Each byte after this thread's range multiplies the share by x^8.
    for (u32 after = length - end, power = CRC_ONE >> 8; after != 0;
         after /= 2, power = crc_product(power, power))
        if (after % 2) crc = crc_product(power, crc);
    return crc ^ inverted;
}

}  // namespace gw
