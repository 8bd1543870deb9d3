// Rounding to a bounded error. The GPU and the CPU both compile this file. Every operation here has exactly
// one correct result, so both give the same values.
#pragma once
#include "abi.h"
#include "lattice.h"

namespace gw {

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

// Returns `rule`, made to spare the format's fill value. NaN is never rounded anyway, so a NaN stands for "no
// fill value".
template <class F, class Rule>
GW_SHARED_FUNCTION SparingFill<F, Rule> sparing_fill(Rule rule, const GwFormat& format, typename F::Bits fill) {
    return {rule, format.has_fill ? fill : F::SIGN - 1};
}

// Calls `work` with the function that rounds as `format` says. For complex numbers, `fill` is the fill value
// of the part that is being rounded. On the GPU only the predictor's kernels round to a lattice, so the other
// kernels are compiled without that rule.
template <class F, class Work>
GW_SHARED_FUNCTION void with_rounding(const GwFormat& format, typename F::Bits fill, Work work) {
#ifndef GW_KERNELS
    if constexpr (F::SIZE > 2)
        if (format.rounding == GW_TO_LATTICE) return work(sparing_fill<F>(Lattice<F>(format.precision), format, fill));
#endif
    if (format.rounding == GW_TO_MULTIPLE) {
        work(sparing_fill<F>(ToMultiple<F>(format.precision), format, fill));
    } else if (format.has_fill) {
        work(SparingFill<F, KeepBits<F>>{KeepBits<F>(format.precision), fill});
    } else {
        work(KeepBits<F>(format.precision));
    }
}

// Takes back the rounding of any of N numbers that is a missing or flag value of the format's guard, that has
// become one, or that has crossed a limit of the valid range.
template <class F, int N>
GW_SHARED_FUNCTION void apply_guard(const GwFormat& format, const typename F::Bits (&before)[N],
                                    typename F::Bits (&after)[N]) {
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

// Rounds N numbers as far as the format's guard allows.
template <class F, int N>
GW_SHARED_FUNCTION void round_guarded(const GwFormat& format, typename F::Bits fill, const typename F::Bits (&before)[N],
                                      typename F::Bits (&after)[N]) {
    with_rounding<F>(format, fill, [&](auto round) {
#pragma unroll
        for (int i = 0; i < N; i++) after[i] = round(before[i]);
    });
    apply_guard<F>(format, before, after);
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
