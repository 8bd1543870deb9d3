// Rounding to a bounded error. The GPU and the CPU both compile this file. Every operation here has exactly
// one correct result, so both give the same values.
#pragma once
#include <math.h>
#include <string.h>

#include <type_traits>

#include "abi.h"

#ifdef __CUDACC__
#define GW_SHARED_FUNCTION __device__ __forceinline__
#else
#define GW_SHARED_FUNCTION inline
#endif

namespace gw {

template <class To, class From>
GW_SHARED_FUNCTION To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// An IEEE 754 format of BYTES bytes. Its bits are held in a `BitsType`, and its arithmetic uses `ValueType`.
template <int BYTES, int MANTISSA_BITS, class BitsType, class ValueType>
struct Floating {
    using Bits = BitsType;
    using Value = ValueType;
    static constexpr int SIZE = BYTES, MANTISSA = MANTISSA_BITS;
    static constexpr Bits SIGN = Bits(1) << (8 * BYTES - 1);
    static constexpr Bits SMALLEST_NORMAL = Bits(1) << MANTISSA;
    static constexpr Bits INFINITE = SIGN - SMALLEST_NORMAL;
    static constexpr int BIAS = int(INFINITE >> MANTISSA) / 2;

    static GW_SHARED_FUNCTION Value value(Bits bits) {
        if constexpr (BYTES == 2) {
            // A float32 with the same fields is too small by a factor of 2^112.
            const uint32_t fields = (bits & SIGN) << 16 | (bits & (SIGN - 1)) << 13;
            return (bits & INFINITE) == INFINITE ? same_bits<float>(fields | 0x7f800000)
                                                 : same_bits<float>(fields) * 0x1p112f;
        } else {
            return same_bits<Value>(bits);
        }
    }

    // Returns the bits of `value`, which must have no more digits than the format. Too large a value gives
    // infinity or NaN.
    static GW_SHARED_FUNCTION Bits bits(Value value) {
        if constexpr (BYTES == 2) {
            const uint32_t fields = same_bits<uint32_t>(value * 0x1p-112f), magnitude = fields << 1 >> 14;
            return (fields >> 16 & SIGN) | (magnitude < INFINITE ? magnitude : INFINITE);
        } else {
            return same_bits<Bits>(value);
        }
    }
};

using Float16 = Floating<2, 10, uint32_t, float>;
using Float32 = Floating<4, 23, uint32_t, float>;
using Float64 = Floating<8, 52, uint64_t, double>;

// Rounds to `kept` bits of mantissa, with an error of at most 2^-(kept + 1) of the value. Subnormals, and
// numbers that would round to infinity, could break that bound and stay unchanged. Zeros, NaN and infinities
// stay too.
template <class F>
struct KeepBits {
    using Bits = typename F::Bits;
    uint32_t drop;

    GW_SHARED_FUNCTION explicit KeepBits(int32_t kept) : drop(F::MANTISSA - kept) {}

    GW_SHARED_FUNCTION Bits operator()(Bits bits) const {
        // The shift drops the sign. In the subtraction, anything below the smallest normal number wraps
        // round.
        constexpr int UP = 8 * (sizeof(Bits) - F::SIZE) + 1;
        const Bits span = F::INFINITE - (Bits(1) << (drop - 1)) - F::SMALLEST_NORMAL;
        // This rounds to the nearest, with ties to even. A carry correctly goes into the exponent.
        const Bits below = (Bits(1) << drop) - 1, rounded = (bits + (below >> 1) + (bits >> drop & 1)) & ~below;
        return Bits((bits << UP) - (F::SMALLEST_NORMAL << UP)) < span << UP ? rounded : bits;
    }
};

// Rounds to the nearest multiple of 2^power, with ties to even, unless the result would be infinite. Small
// numbers become +0. Adding a large power of two rounds away the low bits, and subtracting that power again
// is exact.
template <class F>
struct ToMultiple {
    using Bits = typename F::Bits;
    using Value = typename F::Value;
    using Wide = std::conditional_t<F::SIZE == 8, Float64, Float32>;
    Value large;

    // If 2^power is so large that the sum would overflow, a smaller power is used.
    GW_SHARED_FUNCTION explicit ToMultiple(int32_t power) {
        const int32_t exponent = power + Wide::MANTISSA + Wide::BIAS, most = 2 * Wide::BIAS - 1;
        large = same_bits<Value>(Bits(exponent < 1 ? 1 : exponent > most ? most : exponent) << Wide::MANTISSA);
    }

    GW_SHARED_FUNCTION Bits operator()(Bits bits) const {
        const Value value = F::value(bits), shift = copysign(large, value);
        const Bits rounded = F::bits((value + shift) - shift);
        const bool is_finite = F::SIZE > 2 || (rounded & (F::SIGN - 1)) < F::INFINITE;
        return fabs(value) < large && value != 0 && is_finite ? rounded : bits;
    }
};

// Applies `rule`, but keeps the fill value, and any number whose rounded value would compare equal to the
// fill value.
template <class F, class Rule>
struct SparingFill {
    using Bits = typename F::Bits;
    Rule rule;
    Bits fill;

    GW_SHARED_FUNCTION Bits operator()(Bits bits) const {
        const Bits rounded = rule(bits);
        return bits == fill || rounded == (fill == F::SIGN ? 0 : fill) ? bits : rounded;
    }
};

// Calls `work` with the function that rounds as `format` says. For complex numbers, `fill` is the fill value
// of the part that is being rounded.
template <class F, class Work>
GW_SHARED_FUNCTION void with_rounding(const GwFormat& format, typename F::Bits fill, Work work) {
    if (format.rounding == GW_TO_MULTIPLE) {
        // NaN is never rounded anyway, so a NaN stands for "no fill value".
        work(SparingFill<F, ToMultiple<F>>{ToMultiple<F>(format.precision), format.has_fill ? fill : F::SIGN - 1});
    } else if (format.has_fill) {
        work(SparingFill<F, KeepBits<F>>{KeepBits<F>(format.precision), fill});
    } else {
        work(KeepBits<F>(format.precision));
    }
}

// Rounds N numbers. A number stays unchanged if it is a missing or flag value of the format's guard, if it
// would become one, or if it would cross a limit of the valid range.
template <class F, int N>
GW_SHARED_FUNCTION void round_guarded(const GwFormat& format, typename F::Bits fill, const typename F::Bits (&before)[N],
                                      typename F::Bits (&after)[N]) {
    with_rounding<F>(format, fill, [&](auto round) {
#pragma unroll
        for (int i = 0; i < N; i++) after[i] = round(before[i]);
    });
    const double* guard = reinterpret_cast<const double*>(format.guard_dev);
#pragma unroll 1
    for (uint32_t k = 0; k < format.missing_values; k++) {
        const auto missing = typename F::Value(guard[k]);
#pragma unroll
        for (int i = 0; i < N; i++)
            after[i] = (F::value(before[i]) == missing) | (F::value(after[i]) == missing) ? before[i] : after[i];
    }
#pragma unroll 1
    for (uint32_t k = 0; k < format.fences; k++) {
        const auto fence = typename F::Value(guard[format.missing_values + k]);
#pragma unroll
        for (int i = 0; i < N; i++)
            after[i] = (F::value(before[i]) < fence) != (F::value(after[i]) < fence) ? before[i] : after[i];
    }
}

// Returns the larger of `largest` and the error of this rounding. The difference is exact, or NaN.
template <class F>
GW_SHARED_FUNCTION typename F::Value larger_error(typename F::Value largest, typename F::Bits before,
                                                  typename F::Bits after) {
    const typename F::Value difference = F::value(before) - F::value(after);
#ifdef __CUDA_ARCH__
    return fmax(largest, fabs(difference));
#else
    const typename F::Value error = difference < 0 ? -difference : difference;
    return error > largest ? error : largest;
#endif
}

}  // namespace gw
