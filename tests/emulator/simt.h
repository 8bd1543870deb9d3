// Enough of CUDA C++ to run our kernels on a CPU. Each thread of a block is a fibre, which yields to the next
// fibre whenever it has to wait for the rest of its warp or block.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Blocks run one at a time, so each block finds what the previous block left in shared memory, as on a GPU.
#define __shared__ static

using std::max;
using std::min;

struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct Index {
    uint32_t x;
};
inline Index threadIdx, blockIdx, gridDim;

// Waits for the whole warp, and returns what each of its lanes passed.
const uint32_t* meet_warp(uint32_t value);
void __syncthreads();
bool __syncthreads_or(bool vote);

template <class Combine>
uint32_t fold_warp(uint32_t value, Combine bit_of) {
    const uint32_t* lanes = meet_warp(value);
    uint32_t mask = 0;
    for (int lane = 0; lane < 32; lane++) mask |= uint32_t(bit_of(lanes[lane])) << lane;
    return mask;
}

inline void __syncwarp() { meet_warp(0); }
inline uint32_t __ballot_sync(uint32_t, bool vote) {
    return fold_warp(vote, [](uint32_t other) { return other; });
}
inline uint32_t __match_any_sync(uint32_t, uint32_t value) {
    return fold_warp(value, [=](uint32_t other) { return other == value; });
}
inline bool __any_sync(uint32_t mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(uint32_t mask, bool vote) { return __ballot_sync(mask, vote) == mask; }
inline uint32_t __shfl_sync(uint32_t, uint32_t value, uint32_t lane) { return meet_warp(value)[lane % 32]; }
inline uint32_t __shfl_xor_sync(uint32_t mask, uint32_t value, uint32_t bits) {
    return __shfl_sync(mask, value, threadIdx.x ^ bits);
}
inline uint32_t __shfl_up_sync(uint32_t mask, uint32_t value, uint32_t distance) {
    const uint32_t lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __clz(uint32_t x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(x); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }
inline uint32_t __brev(uint32_t x) {
    uint32_t reversed = 0;
    for (int bit = 0; bit < 32; bit++, x >>= 1) reversed = reversed << 1 | (x & 1);
    return reversed;
}

inline uint64_t joined(uint32_t low, uint32_t high) { return uint64_t(high) << 32 | low; }
inline uint32_t byte_of(uint64_t x, uint32_t n) { return x >> 8 * n & 0xff; }

inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t n) {
    return joined(low, high) << n % 32 >> 32;
}
inline uint32_t __funnelshift_lc(uint32_t low, uint32_t high, uint32_t n) {
    return joined(low, high) << min(n, 32u) >> 32;
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t n) {
    return joined(low, high) >> n % 32;
}
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
    uint32_t result = 0;
    for (int n = 0; n < 4; n++) result |= byte_of(joined(low, high), selectors >> 4 * n & 7) << 8 * n;
    return result;
}
inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
    for (int n = 0; n < 4; n++) sum += byte_of(a, n) * byte_of(b, n);
    return sum;
}
inline uint32_t __dp2a_lo(uint32_t halves, uint32_t bytes, uint32_t sum) {
    return sum + (halves & 0xffff) * byte_of(bytes, 0) + (halves >> 16) * byte_of(bytes, 1);
}
inline uint32_t __dp2a_hi(uint32_t halves, uint32_t bytes, uint32_t sum) {
    return __dp2a_lo(halves, bytes >> 16, sum);
}

inline uint32_t __float_as_uint(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}
inline float __uint_as_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

template <class T>
T __ldg(const T* address) {
    return *address;
}
template <class T>
void __stcs(T* address, T value) {
    *address = value;
}
inline void atomicAdd(uint32_t* address, uint32_t value) { *address += value; }
inline void atomicMin(uint32_t* address, uint32_t value) { *address = min(*address, value); }
inline void atomicXor(uint32_t* address, uint32_t value) { *address ^= value; }
inline void atomicOr(uint32_t* address, uint32_t value) { *address |= value; }
