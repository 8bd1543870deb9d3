// Evenly spaced floats, to which an absolute error bound rounds. docs/predictor-format.md defines the lattice.
// Every operation here has exactly one correct result, so the GPU, the CPU and the filter plugin agree. The
// compiler must not fuse a multiplication with an addition.
#pragma once
#include "floating.h"

namespace gw {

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

// The multiples of a step of m * 2^e, where m is from 64 to 127, for float32 and float64. Those multiples are
// exact only up to the index NEAR. From there on, the points lie 64 * 2^e apart. So every point is a float,
// and no rounding error comes on top of the half step by which a value may be from its point.
//
// A lattice is named by one integer, 64 * e + (m - 64), which grows with the step.
template <class F>
struct Lattice {
    using Bits = typename F::Bits;
    using Value = typename F::Value;

    static constexpr Value NEAR = Value(Bits(1) << (F::MANTISSA - 6));
    // The points have indices between -LIMIT and LIMIT, without those two.
    static constexpr Bits LIMIT = Bits(1) << (F::MANTISSA - 1);
    // Adding this number to an index leaves LIMIT plus the index in the mantissa.
    static constexpr Value INDEXER = Value(3 * LIMIT);
    // Between these names, all points are finite and none is subnormal.
    static constexpr int32_t FINEST = 64 * (1 - F::BIAS), COARSEST = 64 * (F::BIAS - F::MANTISSA - 7) + 63;

    Value step, inverse, far_step, far_inverse;

    // `name` must be from FINEST to COARSEST.
    GW_SHARED_FUNCTION explicit Lattice(int32_t name) {
        const int32_t exponent = (name - FINEST) / 64 + 1;
        const Value unit = F::value(Bits(exponent) << F::MANTISSA);
        step = unit * Value(64 + (name - FINEST) % 64);
        inverse = 1 / step;
        far_step = 64 * unit;
        far_inverse = F::value(Bits(2 * F::BIAS - exponent - 6) << F::MANTISSA);
    }

    // Returns the index of the point that is nearest to `value`, or of the next one if `value` is within a
    // thirtieth of a step of the middle. The result has a meaning only if it is below NEAR.
    GW_SHARED_FUNCTION Value guess(Value value) const { return (value * inverse + INDEXER) - INDEXER; }

    GW_SHARED_FUNCTION bool is_near(Value value) const { return fabs(value) < NEAR * step; }

    GW_SHARED_FUNCTION Value point(Value index) const {
        const Value near = index > NEAR ? NEAR : index < -NEAR ? -NEAR : index;
        return near * step + (index - near) * far_step;
    }

    // Rounds to the nearest point, so a point stays as it is. Zeros keep their sign. Beyond the last point,
    // the result is a multiple of the far step.
    GW_SHARED_FUNCTION Bits operator()(Bits bits) const {
        const Value value = F::value(bits);
        if (!is_near(value)) return ToMultiple<F>(int32_t(F::bits(far_step) >> F::MANTISSA) - F::BIAS)(bits);
        const Value guessed = guess(value) * step, error = value - guessed;
        const Value rounded = error > step / 2 ? guessed + step : error < -step / 2 ? guessed - step : guessed;
        return value == 0 ? bits : F::bits(rounded);
    }

    // Returns the bits of the subnormal number that stands for the point at `index`.
    static GW_SHARED_FUNCTION Bits stand_in(Value index) { return F::bits(index + INDEXER) & (F::SMALLEST_NORMAL - 1); }

    static GW_SHARED_FUNCTION bool is_stand_in(Bits bits) { return bits - 1 < F::SMALLEST_NORMAL - 1; }

    static GW_SHARED_FUNCTION Value index_of(Bits stand_in) {
        return F::value(stand_in | (F::bits(INDEXER) & F::INFINITE)) - INDEXER;
    }

    // Exchanges each point with its stand-in, and leaves all other numbers as they are. Neighbouring points
    // thereby become neighbouring integers. The function is its own inverse, so nothing is lost.
    GW_SHARED_FUNCTION Bits exchange(Bits bits) const {
        if (is_stand_in(bits)) return F::bits(point(index_of(bits)));
        const Value value = F::value(bits), far = (fabs(value) - NEAR * step) * far_inverse + NEAR;
        const Value index = is_near(value) ? guess(value) : (copysign(far, value) + INDEXER) - INDEXER;
        return fabs(index) < Value(LIMIT) && F::bits(point(index)) == bits ? stand_in(index) : bits;
    }
};

}  // namespace gw
