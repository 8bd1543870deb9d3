// The predictor's arithmetic, and the rules by which an encoder chooses its settings. The GPU, the CPU and the
// filter plugin all compile this file. docs/predictor-format.md describes these steps:
//
//   element > integer (by the chunk's method) > code (relative to the base) > residual > zigzag > symbol
//
// Each step is one to one on all bit patterns, so the predictor loses nothing, whatever a chunk holds. Any
// rounding has come before it.
#pragma once
#include "lattice.h"
#include "predictor_format.h"

namespace gw {

// Unsigned integers of W bytes. Those of under four bytes are held in 32 bits.
template <int W>
struct Word {
    using Bits = std::conditional_t<W == 8, uint64_t, uint32_t>;
    using Float = std::conditional_t<W == 8, Float64, std::conditional_t<W == 4, Float32, Float16>>;
    static constexpr Bits ALL_ONES = ~Bits(0) >> 8 * (sizeof(Bits) - W), SIGN = ALL_ONES / 2 + 1;

    // Maps 0, -1, 1, -2 ... to 0, 1, 2, 3 ... Any bits of `residual` above its W bytes are ignored.
    static GW_SHARED_FUNCTION Bits zigzag(Bits residual) {
        return (residual << 1 ^ (0 - (residual >> (8 * W - 1) & 1))) & ALL_ONES;
    }

    static GW_SHARED_FUNCTION Bits unzigzag(Bits zigzagged) { return (zigzagged >> 1 ^ (0 - (zigzagged & 1))) & ALL_ONES; }
};

// Turns a chunk's elements into the codes whose differences are stored, and back.
template <int W>
struct Coder {
    using Bits = typename Word<W>::Bits;
    using Wide = std::conditional_t<W == 8, Float64, Float32>;
    static constexpr Bits ALL_ONES = Word<W>::ALL_ONES, SIGN = Word<W>::SIGN;

    uint32_t method, shift;
    Bits base, missing;
    Lattice<Wide> lattice;

    // Returns whether a coder can be made from these settings.
    static GW_SHARED_FUNCTION bool is_valid(uint32_t method, int32_t parameter) {
        return method == GW_AS_FLOATS    ? W > 1 && parameter >= 0 && parameter < 8 * W - 1
               : method == GW_ON_LATTICE ? W > 2 && parameter >= Lattice<Wide>::FINEST && parameter <= Lattice<Wide>::COARSEST
                                         : method == GW_AS_INTEGERS;
    }

    GW_SHARED_FUNCTION Coder(uint32_t method, int32_t parameter, uint64_t base, uint64_t missing)
        : method(method),
          shift(method == GW_AS_FLOATS ? parameter : 0),
          base(Bits(base) & ALL_ONES),
          missing(Bits(missing) & ALL_ONES),
          lattice(method == GW_ON_LATTICE ? parameter : 0) {}

    GW_SHARED_FUNCTION explicit Coder(const GwPredictedHeader& header)
        : Coder(header.head.method, header.parameter, header.base, header.missing) {}

    // Calls `work` with a copy whose method the compiler knows, so that a loop need not ask for each element.
    template <class Work>
    GW_SHARED_FUNCTION void with_constant_method(Work work) const {
        Coder known = *this;
        if (W > 2 && method == GW_ON_LATTICE) return known.method = GW_ON_LATTICE, work(known);
        if (W > 1 && method == GW_AS_FLOATS) return known.method = GW_AS_FLOATS, work(known);
        return known.method = GW_AS_INTEGERS, work(known);
    }

    // Rotates the bits below the sign to the right.
    static GW_SHARED_FUNCTION Bits rotated(Bits magnitude, uint32_t by) {
        return (magnitude >> by | magnitude << (8 * W - 1 - by)) & (SIGN - 1);
    }

    // Returns an integer that is close to another where their elements are close.
    GW_SHARED_FUNCTION Bits integer(Bits element) const {
        if constexpr (W > 2)
            if (method == GW_ON_LATTICE) return lattice.exchange(element);
        if (method == GW_AS_INTEGERS) return element;
        return rotated(element & (SIGN - 1), shift) ^ (element & SIGN ? ALL_ONES : 0);
    }

    GW_SHARED_FUNCTION Bits element_of_integer(Bits integer) const {
        if constexpr (W > 2)
            if (method == GW_ON_LATTICE) return lattice.exchange(integer);
        if (method == GW_AS_INTEGERS) return integer;
        const Bits magnitude = integer ^ (integer & SIGN ? ALL_ONES : 0);
        return rotated(magnitude, 8 * W - 1 - shift) | (integer & SIGN);
    }

    // The missing value gets the code 0, right beside the base, so that the edge of a mask is a small step.
    GW_SHARED_FUNCTION Bits code_of_offset(Bits offset) const { return offset == missing ? 0 : offset + (offset < missing); }
    GW_SHARED_FUNCTION Bits code_of_integer(Bits integer) const { return code_of_offset((integer - base) & ALL_ONES); }

    // Any bits of `code` above its W bytes are ignored.
    GW_SHARED_FUNCTION Bits integer_of_code(Bits code) const {
        code &= ALL_ONES;
        return ((code == 0 ? missing : code - (code <= missing)) + base) & ALL_ONES;
    }

    GW_SHARED_FUNCTION Bits code(Bits element) const { return code_of_integer(integer(element)); }
    GW_SHARED_FUNCTION Bits element(Bits code) const { return element_of_integer(integer_of_code(code)); }
};

// Returns the symbol that says "the rest of this residual is among the escapes".
GW_SHARED_FUNCTION uint32_t escape_symbol(uint32_t symbol_bits) { return (1u << symbol_bits) - 1; }

GW_SHARED_FUNCTION uint32_t symbol_bytes(uint32_t elements, uint32_t symbol_bits) {
    return uint32_t((uint64_t(elements) * symbol_bits + 7) / 8);
}

// Returns the checksum for the first `bytes` bytes of a header, as if its checksum field held zeros.
GW_SHARED_FUNCTION uint32_t header_checksum(const GwPredictedHeader& header, uint32_t bytes) {
    uint32_t low = 1, high = 0;
#pragma unroll
    for (uint32_t at = 0; at < sizeof header; at += 4) {
        uint32_t word;
        memcpy(&word, reinterpret_cast<const char*>(&header) + at, 4);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (at < bytes) high += low += at == 12 ? 0 : word >> 8 * i & 255;
    }
    return high % 65521 << 16 | low % 65521;
}

// What follows is no part of the format. An encoder may choose otherwise, and every decoder reads the result.

// The number of elements, spread over a chunk, from which its method, base and missing value are chosen.
constexpr uint32_t FIRST_SAMPLES = 32;

// Returns the position of sample `index` of `count`, among `places` places. The positions are spread evenly,
// and vary so that they do not all fall in one column.
GW_SHARED_FUNCTION uint32_t sample_position(uint32_t index, uint32_t count, uint32_t places) {
    const uint32_t jitter = (index + 1) * 0x9e3779b9u >> 16;
    return uint32_t(((uint64_t(index) << 16) + jitter) * places / (uint64_t(count) << 16));
}

// What an encoder knows of a chunk's elements before it looks at them.
struct Elements {
    bool is_float;
    bool has_lattice;  // whether the elements have been rounded to the lattice that `lattice` names
    bool has_fill;     // whether `fill` marks missing data
    int32_t lattice;
    uint64_t fill;
};

// Chooses the method, its parameter, the base and the missing value in `header`, from FIRST_SAMPLES elements.
// `samples` is overwritten.
template <int W>
GW_SHARED_FUNCTION void choose_coder(const Elements& elements, typename Word<W>::Bits* samples, GwPredictedHeader& header) {
    using Bits = typename Word<W>::Bits;
    using F = typename Word<W>::Float;
    const bool is_float = W > 1 && elements.is_float;
    const auto is_missing = [&](Bits bits) {
        if (elements.has_fill && bits == (Bits(elements.fill) & Word<W>::ALL_ONES)) return true;
        return is_float && !(fabs(F::value(bits)) < (W == 2 ? 0x1p16f : 0x1p63f));
    };

    uint32_t method = is_float ? GW_AS_FLOATS : GW_AS_INTEGERS;
    int32_t parameter = 0;
    if (is_float && elements.has_lattice) {
        method = GW_ON_LATTICE, parameter = elements.lattice;
    } else if (is_float) {
        // Floats that have been rounded, or that hold integers, end in zeros.
        int32_t zeros = F::MANTISSA, lowest = 4 * F::BIAS, highest = 0;
#pragma unroll 1
        for (uint32_t i = 0; i < FIRST_SAMPLES; i++) {
            const int32_t exponent = int32_t((samples[i] & F::INFINITE) >> F::MANTISSA);
            if (exponent == 0 || is_missing(samples[i])) continue;
            const Bits mantissa = samples[i] | F::SMALLEST_NORMAL;
            const int32_t own = int32_t(same_bits<uint32_t>(float(mantissa & (0 - mantissa))) >> 23) - 127;
            zeros = own < zeros ? own : zeros;
            lowest = exponent + own < lowest ? exponent + own : lowest;
            highest = exponent > highest ? exponent : highest;
        }
        // A lattice is better if the last digits are all at one place, and not at one distance from the first.
        int32_t at_lowest = 0, at_zeros = 0;
#pragma unroll 1
        for (uint32_t i = 0; i < FIRST_SAMPLES; i++) {
            const int32_t exponent = int32_t((samples[i] & F::INFINITE) >> F::MANTISSA), place = lowest - exponent;
            if (exponent == 0 || is_missing(samples[i])) continue;
            const Bits mantissa = samples[i] | F::SMALLEST_NORMAL;
            at_lowest += place >= 0 && place <= F::MANTISSA && (mantissa >> place & 1);
            at_zeros += mantissa >> zeros & 1;
        }
        const int32_t name = 64 * (lowest - F::BIAS - F::MANTISSA - 6);
        parameter = highest == 0 ? 0 : zeros;
        if (highest > 0 && lowest - highest >= 3 && at_lowest >= at_zeros && Coder<W>::is_valid(GW_ON_LATTICE, name))
            method = GW_ON_LATTICE, parameter = name;
    }

    // The integers of the ordinary samples are sorted to the front, to find their median.
    const Coder<W> coder(method, parameter, 0, 0);
    uint32_t count = 0;
    bool has_missing = false, is_negative_zero = false;
    Bits missing = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < FIRST_SAMPLES; i++) {
        const Bits element = samples[i], integer = coder.integer(element);
        const bool is_off_lattice = method == GW_ON_LATTICE && integer == element;
        if (is_off_lattice || is_missing(element)) {
            if (!has_missing || is_missing(element)) missing = integer, is_negative_zero = element == Word<W>::SIGN;
            has_missing = true;
            continue;
        }
        uint32_t at = count++;
        for (; at > 0 && (samples[at - 1] ^ Word<W>::SIGN) > (integer ^ Word<W>::SIGN); at--) samples[at] = samples[at - 1];
        samples[at] = integer;
    }
    // A negative zero is best kept beside the positive one.
    const Bits base = is_negative_zero ? coder.integer(0) : count > 0 ? samples[count / 2] : missing;
    if (!has_missing && elements.has_fill && is_float) has_missing = true, missing = coder.integer(Bits(elements.fill));
    header.head.method = uint8_t(method), header.parameter = parameter;
    header.base = base, header.missing = has_missing ? (missing - base) & Word<W>::ALL_ONES : 0;
}

// Returns a measure of the bits that a zigzagged residual adds to the coded chunk. The step from 0 to 1 is the
// largest, since where most residuals are zero, each other one is dear.
template <class Bits>
GW_SHARED_FUNCTION uint32_t residual_cost(Bits zigzagged) {
    return (same_bits<uint32_t>(8.0f * float(zigzagged - zigzagged / 2) + 1.0f) >> 19) - 127 * 16;
}

// A count of sampled residuals that would escape, for symbols of 1, 2, 4 and 8 bits.
struct EscapeCounts {
    uint32_t of_width[4];

    template <class Bits>
    GW_SHARED_FUNCTION void add(Bits zigzagged) {
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) of_width[i] += zigzagged >= escape_symbol(1u << i);
    }

    // Chooses the width of the symbols. Narrow symbols get under the one bit that a Huffman code takes for
    // each, and are faster to code, as long as few residuals escape.
    GW_SHARED_FUNCTION uint32_t symbol_bits(uint32_t samples, uint32_t element_bytes) const {
        if (of_width[0] * 12 < samples) return 1;
        if (of_width[1] * 5 < samples) return 2;
        if (of_width[2] * 2 < samples) return 4;
        if (of_width[3] * 4 < samples && element_bytes > 1) return 8;
        // Zeros among large residuals, as under a mask, are cheaper as symbols than in every plane of the escapes.
        return of_width[1] * 4 < samples * 3 ? 2 : 0;
    }
};

}  // namespace gw
