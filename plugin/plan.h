// Chooses from samples how a chunk is predicted.
#pragma once
#include "codec.h"
#include "elements.h"

namespace gw {

constexpr uint32_t COST_SAMPLES = 2048;

template <int W>
class Planner {
public:
    Planner(const GwChunkDescription& description, const uint8_t* elements, uint32_t count)
        : description(description),
          elements(elements),
          count(count),
          samples(std::min(count, COST_SAMPLES)),
          axes(gw_predictor_candidates(description.shape, description.ndim, candidates)) {}

    // Returns a header that lacks only the number of escapes, the sizes of the streams and the checksum.
    GwPredictedHeader header() const {
        Elements known = {description.element_class == GW_CLASS_FLOAT, false, description.has_fill != 0,
                          description.lattice, description.fill};
        if constexpr (W > 2) {
            if (known.is_float) {
                Bits values[FIRST_SAMPLES];
                const uint32_t found = find_ordinary_values(known, values);
                known.has_lattice = description.has_lattice && lie_on_lattice(values, found, known.lattice);
                Elements guessed = known;
                if (!known.has_lattice && guess_lattice(values, found, guessed.lattice)) {
                    guessed.has_lattice = true;
                    const Plan with = plan(guessed), without = plan(known);
                    return with.cost < without.cost ? with.header : without.header;
                }
            }
        }
        return plan(known).header;
    }

private:
    using Bits = typename Word<W>::Bits;
    using F = typename Word<W>::Float;
    static constexpr uint32_t SUBSETS = 1 << GW_MOST_CANDIDATES;

    struct Plan {
        GwPredictedHeader header;
        uint32_t cost;
    };

    const GwChunkDescription& description;
    const uint8_t* elements;
    uint32_t count, samples;
    GwDifference candidates[GW_MOST_CANDIDATES];
    uint32_t axes;

    Plan plan(const Elements& known) const {
        GwPredictedHeader header = {};
        header.head = {GW_PREDICTOR_VERSION, 0, W, 0, count, 0, 0};
        Bits first[FIRST_SAMPLES];
        for (uint32_t i = 0; i < FIRST_SAMPLES; i++)
            first[i] = load<W>(elements, sample_position(i, FIRST_SAMPLES, count));
        choose_coder<W>(known, first, header);

        const Coder<W> coder(header);
        uint32_t costs[SUBSETS] = {};
        EscapeCounts escapes[SUBSETS] = {};
        for (uint32_t i = 0; i < samples; i++) {
            Bits residuals[SUBSETS];
            find_residuals(coder, sample_position(i, samples, count), residuals);
            for (uint32_t subset = 0; subset < 1u << axes; subset++) {
                const Bits zigzagged = Word<W>::zigzag(residuals[subset]);
                costs[subset] += residual_cost(zigzagged);
                escapes[subset].add(zigzagged);
            }
        }
        uint32_t best = 0;
        // Only the last subset has too many differences.
        static_assert(GW_MOST_CANDIDATES == GW_MOST_DIFFERENCES + 1);
        for (uint32_t subset = 1; subset < std::min(1u << axes, SUBSETS - 1); subset++)
            if (costs[subset] < costs[best]) best = subset;
        for (uint32_t axis = 0, used = 0; axis < axes; axis++)
            if (best >> axis & 1) header.differences[used++] = candidates[axis];
        header.head.symbol_bits = uint8_t(escapes[best].symbol_bits(samples, W));
        return {header, costs[best]};
    }

    // Finds the residual at `position` for each subset of the candidates, from the codes at the corners of a
    // box.
    void find_residuals(const Coder<W>& coder, uint32_t position, Bits* residuals) const {
        int64_t corners[SUBSETS] = {position};
        for (uint32_t axis = 0; axis < axes; axis++) {
            const GwDifference& along = candidates[axis];
            const bool is_first = position / along.stride % along.length == 0;
            for (uint32_t i = 0; i < 1u << axis; i++)
                corners[i + (1u << axis)] = is_first ? -1 : corners[i] - along.stride;
        }
        for (uint32_t i = 0; i < 1u << axes; i++)
            residuals[i] = corners[i] < 0 ? 0 : coder.code(load<W>(elements, corners[i]));
        for (uint32_t bit = 1; bit < 1u << axes; bit *= 2)
            for (uint32_t i = bit; i < 1u << axes; i = (i + 1) | bit)
                residuals[i] = residuals[i - bit] - residuals[i];
    }

    // Collects up to FIRST_SAMPLES different normal numbers from all over the chunk, and returns their
    // number.
    uint32_t find_ordinary_values(const Elements& known, Bits* values) const {
        uint32_t found = 0;
        for (uint32_t i = 0; i < samples && found < FIRST_SAMPLES; i++) {
            // Steps of a prime number visit the samples in a scattered order.
            const Bits bits = load<W>(elements, sample_position(i * 2711 % samples, samples, count));
            const Bits exponent = bits & F::INFINITE;
            if (exponent == 0 || exponent == F::INFINITE || (known.has_fill && bits == Bits(known.fill)))
                continue;
            if (std::find(values, values + found, bits) == values + found) values[found++] = bits;
        }
        return found;
    }

    // Returns whether a good part of the values are points. They are not if another program has written them.
    static bool lie_on_lattice(const Bits* values, uint32_t found, int32_t name) {
        if (!Coder<W>::is_valid(GW_ON_LATTICE, name)) return false;
        const Lattice<F> lattice(name);
        return 2 * std::count_if(values, values + found,
                                 [&](Bits bits) { return lattice.exchange(bits) != bits; }) >=
               found;
    }

    // Looks for a step that is no power of two, by the largest odd number that divides most of the mantissas.
    static bool guess_lattice(const Bits* values, uint32_t found, int32_t& name) {
        for (uint32_t odd = 127; odd > 1 && found > 1; odd -= 2) {
            uint32_t misses = 0;
            int32_t lowest = INT32_MAX;
            for (uint32_t i = 0; i < found && 4 * misses <= found; i++) {
                const Bits mantissa = (values[i] & (F::SMALLEST_NORMAL - 1)) | F::SMALLEST_NORMAL;
                const int32_t exponent =
                    int32_t((values[i] & F::INFINITE) >> F::MANTISSA) - F::BIAS - F::MANTISSA;
                if (mantissa % odd == 0) {
                    lowest = std::min(lowest, exponent + __builtin_ctzll(mantissa));
                } else {
                    misses++;
                }
            }
            if (4 * misses > found) continue;
            const int32_t shift = __builtin_clz(odd) - 25;
            name = 64 * (lowest - shift) + int32_t(odd << shift) - 64;
            return Coder<W>::is_valid(GW_ON_LATTICE, name);
        }
        return false;
    }
};

}  // namespace gw
