// The synthetic field on the CPU.
#include "field.h"

// Writes the whole box to `out`, which is aligned for its numbers.
extern "C" void gw_generate_on_host(const GwField* field, void* out) {
    constexpr int LONG_RUN = 64;
    // Long runs vectorise, but most of a long run would be wasted on a short row.
    const bool long_rows = field->length[0] >= LONG_RUN / 2;
    const uint64_t run_length = long_rows ? LONG_RUN : GW_FIELD_RUN;
    uint64_t runs = (field->length[0] + run_length - 1) / run_length;
    for (int d = 1; d < GW_MAX_DIMS; d++) runs *= field->length[d];
    for (uint64_t run = 0; run < runs; run++) {
        if (long_rows) {
            gw::generate_run<LONG_RUN>(*field, out, run);
        } else {
            gw::generate_run<GW_FIELD_RUN>(*field, out, run);
        }
    }
}
