// Warp-wide sums and scans, and the few instructions that differ between architectures.
#pragma once
#include "abi.h"

#define GW_DEVICE static __device__ __forceinline__

namespace gw {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

constexpr u32 ALL = 0xffffffffu;
constexpr u32 WARPS = GW_BLOCK_THREADS / 32;

// These say how often a condition holds, so that seldom-used code is kept out of the usual path.
#define GW_USUALLY(condition) __builtin_expect(bool(condition), 1)
#define GW_SELDOM(condition) __builtin_expect(bool(condition), 0)

GW_DEVICE u32 lane_id() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes agree, so it keeps one copy for the warp.
GW_DEVICE u32 warp_id() { return __shfl_sync(ALL, threadIdx.x / 32, 0); }

// Returns a mask of the lowest `n` bits, for n from 0 to 32.
GW_DEVICE u32 low_bits(u32 n) { return __funnelshift_lc(ALL, 0, n); }

GW_DEVICE u32 trailing_ones(u32 x) { return __popc(x & ~(x + 1)); }

// Returns `values[index]` for an `index` that is only known at run time, and keeps the array in registers.
template <class T, int N>
GW_DEVICE T pick(const T (&values)[N], u32 index) {
    T value = values[0];
#pragma unroll
    for (u32 i = 1; i < N; i++) value = index == i ? values[i] : value;
    return value;
}

// Returns how many lanes below this one are in the mask `lanes`.
GW_DEVICE u32 rank_in(u32 lanes) { return __popc(lanes & low_bits(lane_id())); }

GW_DEVICE u32 warp_sum(u32 x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL, x);
#else
    for (u32 distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(ALL, x, distance);
    return x;
#endif
}

GW_DEVICE u32 warp_max(u32 x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL, x);
#else
    for (u32 distance = 16; distance > 0; distance /= 2) x = max(x, __shfl_xor_sync(ALL, x, distance));
    return x;
#endif
}

// Returns the sum of `x` over this lane and all lanes below it.
GW_DEVICE u32 warp_scan(u32 x) {
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
#ifdef __CUDA_ARCH__
        // The shuffle itself says whether its source lane exists, which saves a comparison.
        asm volatile(
            "{ .reg .pred exists; .reg .u32 below;"
            "  shfl.sync.up.b32 below|exists, %0, %1, 0, -1;"
            "  @exists add.u32 %0, %0, below; }"
            : "+r"(x)
            : "r"(distance));
#else
        const u32 below = __shfl_up_sync(ALL, x, distance);
        if (lane_id() >= distance) x += below;
#endif
    }
    return x;
}

// A position in an array of words in shared memory, which moves down as words are stored. With a plain
// pointer, the compiler would emit three more instructions for each conditional store.
class FallingCursor {
#ifdef __CUDA_ARCH__
    u32 address;

public:
    __device__ __forceinline__ explicit FallingCursor(u32* word) : address(__cvta_generic_to_shared(word)) {}

    __device__ __forceinline__ void store_if(u32 condition, u32 value) {
        asm volatile(
            "{ .reg .pred due; setp.ne.u32 due, %1, 0;"
            "  @due st.shared.u32 [%0], %2;"
            "  @due sub.u32 %0, %0, 4; }"
            : "+r"(address)
            : "r"(condition), "r"(value)
            : "memory");
    }

    __device__ __forceinline__ u32* word() const {
        return static_cast<u32*>(__cvta_shared_to_generic(address));
    }
#else
    u32* address;

public:
    __device__ explicit FallingCursor(u32* word) : address(word) {}

    __device__ void store_if(u32 condition, u32 value) {
        if (condition) *address-- = value;
    }

    __device__ u32* word() const { return address; }
#endif
};

// Stores `value` at `place` in global memory and moves `place` on, if `value` is at least `least`. The compiler
// would emit five more instructions.
template <class Element, class Bits>
GW_DEVICE void append_if_at_least(Element*& place, Bits value, Bits least) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Element) == 4) {
        asm volatile(
            "{ .reg .pred due; setp.ge.u32 due, %1, %2;"
            "  @due st.global.u32 [%0], %1;"
            "  @due add.u64 %0, %0, 4; }"
            : "+l"(place)
            : "r"(value), "r"(least));
        return;
    }
#endif
    if (value >= least) *place++ = Element(value);
}

// Returns a pointer to the array at a device address that the host passed.
template <class T>
GW_DEVICE T* array_at(u64 address) {
    T* array = reinterpret_cast<T*>(address);
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(array));
#endif
    return array;
}

GW_DEVICE u32 from_lane(u32 value, u32 lane) { return __shfl_sync(ALL, value, lane); }

GW_DEVICE u64 from_lane(u64 value, u32 lane) {
    const u64 high = from_lane(u32(value >> 32), lane);
    return high << 32 | from_lane(u32(value), lane);
}

// Returns the value of the lane whose number differs from this one in the bits of `distance`.
GW_DEVICE u32 from_lane_across(u32 value, u32 distance) { return __shfl_xor_sync(ALL, value, distance); }

GW_DEVICE u64 from_lane_across(u64 value, u32 distance) {
    const u64 high = from_lane_across(u32(value >> 32), distance);
    return high << 32 | from_lane_across(u32(value), distance);
}

}  // namespace gw
