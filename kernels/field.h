// Synthetic turbulence: a sum of Fourier modes. The GPU and the CPU both compile this file, with
// fused multiply-add turned off, so they make the same bits.
#pragma once
#include <string.h>

#include "abi.h"

#ifdef __CUDACC__
#define GW_FIELD_FUNCTION static __device__ __forceinline__
#else
#define GW_FIELD_FUNCTION static inline
#endif

namespace gw {

// Approximates a sine within 0.3%. The curve is smooth, and its operations round the same way everywhere.
GW_FIELD_FUNCTION float wave(uint32_t angle) {
    const float x = float(int32_t(angle)) * (1.0f / 2147483648.0f);
    const float square = x * x;
    return x * (1.0f - square) * (3.138982f + square * (-1.994820f + square * 0.433645f));
}

// Rounds towards zero. The field is far inside float16's range.
GW_FIELD_FUNCTION uint16_t to_float16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, 4);
    const int32_t magnitude = int32_t(bits >> 13 & 0x3ffff) - ((127 - 15) << 10);
    return uint16_t((bits >> 16 & 0x8000) | (magnitude < 1 << 10 ? 0 : magnitude));
}

// Stores `value`, which lies between -8 and 8. An integer type gets it scaled to the type's range, up to 24
// bits.
GW_FIELD_FUNCTION void store_number(const GwField& field, void* out, uint64_t index, double value) {
    const uint32_t bytes = field.number_bytes;
    if (field.number == GW_FLOAT) {
        if (bytes == 2) static_cast<uint16_t*>(out)[index] = to_float16(float(value));
        if (bytes == 4) static_cast<float*>(out)[index] = float(value);
        if (bytes == 8) static_cast<double*>(out)[index] = value;
        return;
    }
    const double scale = double(1 << (bytes < 4 ? 8 * bytes - 4 : 20));
    const int32_t whole = int32_t((field.number == GW_UNSIGNED ? value + 8 : value) * scale);
    if (bytes == 1) static_cast<uint8_t*>(out)[index] = uint8_t(whole);
    if (bytes == 2) static_cast<uint16_t*>(out)[index] = uint16_t(whole);
    if (bytes == 4) static_cast<int32_t*>(out)[index] = whole;
    if (bytes == 8) static_cast<int64_t*>(out)[index] = whole;
}

// Writes the run with the number `run`, if the box has so many. Each row of the box is cut into runs of RUN
// elements.
template <int RUN>
GW_FIELD_FUNCTION void generate_run(const GwField& field, void* out, uint64_t run) {
    const uint64_t runs_per_row = (field.length[0] + RUN - 1) / RUN;
    const uint64_t row = run / runs_per_row, column = run % runs_per_row * RUN;
    uint32_t at[GW_MAX_DIMS] = {uint32_t(column)};
    uint64_t rest = row;
    for (int d = 1; d < GW_MAX_DIMS; d++) {
        if (field.length[d] == 1) continue;
        at[d] = uint32_t(rest % field.length[d]);
        rest /= field.length[d];
    }
    if (rest != 0) return;

    // The imaginary part has the same waves, shifted by a quarter turn.
    for (uint32_t component = 0; component < field.components; component++) {
        double value[RUN] = {};
        for (const GwWave& mode : field.waves) {
            uint32_t angle = mode.phase + (component << 30);
            for (int d = 0; d < GW_MAX_DIMS; d++) angle += at[d] * mode.step[d];
            for (uint32_t i = 0; i < RUN; i++)
                value[i] += mode.amplitude * double(wave(angle + i * mode.step[0]));
        }
        const uint64_t first = row * field.length[0] + column;
        for (uint32_t i = 0; i < RUN; i++)
            if (column + i < field.length[0])
                store_number(field, out, (first + i) * field.components + component, value[i]);
    }
}

}  // namespace gw
