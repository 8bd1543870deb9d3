// The kernels' entry points. A batch of chunks is encoded in four stages. The first pass (gw_measure) and the
// second pass (gw_pack) are launched once for each kind of element in the batch, however many arrays the
// batch has. Each of the encoder's steps below has a header of that name.
//
//   gw_measure_W   gather > numbers > shuffle > tokens > histogram > code, and adler   (measure.cuh)
//   gw_size        each chunk's segment offsets, size and checksum                     (scan.cuh)
//   gw_place       each chunk's offset in the output                                   (scan.cuh)
//   gw_pack_W      gather > numbers > shuffle > tokens > bits, and framing             (pack.cuh)
//
// High effort adds one kernel after each pass.
//
//   gw_match          gather > numbers > shuffle > parse > code > bits, to scratch     (match.cuh)
//   gw_copy_matched   copies the segments from scratch to the output                   (match.cuh)
//
// A batch is decoded by four kernels.
//
//   gw_find_segments     finds the segments of our own streams                         (segments.cuh)
//   gw_decode_segments   decodes those segments in parallel                            (runs.cuh)
//   gw_inflate           checks those streams, and decodes all others                  (inflate.cuh)
//   gw_scatter           unshuffle > swap > the caller's array                         (scatter.cuh)
//
// These files use the following words:
//
//   plane     byte p of every element of a chunk; HDF5's shuffle stores the planes in turn
//   tile      32768 elements of a chunk: one thread block's work. W is the number of its planes
//   segment   one plane of a tile: one deflate block, independent of all others
//   piece     1024 elements of a tile: what a warp takes at a time
//   strip     32 bytes of one plane of a piece: what a lane takes
//   unit      16 bytes of the output
//   quad      4 consecutive elements: what a lane loads at a time
#define GW_KERNELS
#include "copy.cuh"
#include "field.h"
#include "match.cuh"
#include "measure.cuh"
#include "pack.cuh"
#include "plain.cuh"
#include "plugin.cuh"
#include "scan.cuh"
#include "scatter.cuh"
#include "segments.cuh"

// `blocks` is the number of thread blocks that should fit on a multiprocessor, which caps the registers.
#define GW_KERNEL(blocks) extern "C" __global__ void __launch_bounds__(GW_BLOCK_THREADS, blocks)

GW_KERNEL(8) gw_measure_1(const GwBatch batch) { gw::measure_tile<1, gw::AsBytes>(batch); }
GW_KERNEL(8) gw_measure_2(const GwBatch batch) { gw::measure_tile<2, gw::AsBytes>(batch); }
GW_KERNEL(8) gw_measure_4(const GwBatch batch) { gw::measure_tile<4, gw::AsBytes>(batch); }
GW_KERNEL(5) gw_measure_8(const GwBatch batch) { gw::measure_tile<8, gw::AsBytes>(batch); }

using Summed = gw::Summarised<gw::AsBytes>;
GW_KERNEL(7) gw_measure_summed_1(const GwBatch batch) { gw::measure_tile<1, Summed>(batch); }
GW_KERNEL(7) gw_measure_summed_2(const GwBatch batch) { gw::measure_tile<2, Summed>(batch); }
GW_KERNEL(7) gw_measure_summed_4(const GwBatch batch) { gw::measure_tile<4, Summed>(batch); }
GW_KERNEL(5) gw_measure_summed_8(const GwBatch batch) { gw::measure_tile<8, Summed>(batch); }

using Rounded = gw::Summarised<gw::Rounded>;
GW_KERNEL(6) gw_measure_rounded_2(const GwBatch batch) { gw::measure_tile<2, Rounded>(batch); }
GW_KERNEL(6) gw_measure_rounded_4(const GwBatch batch) { gw::measure_tile<4, Rounded>(batch); }
GW_KERNEL(5) gw_measure_rounded_8(const GwBatch batch) { gw::measure_tile<8, Rounded>(batch); }

using Guarded = gw::Summarised<gw::Guarded>;
GW_KERNEL(6) gw_measure_guarded_2(const GwBatch batch) { gw::measure_tile<2, Guarded>(batch); }
GW_KERNEL(6) gw_measure_guarded_4(const GwBatch batch) { gw::measure_tile<4, Guarded>(batch); }
GW_KERNEL(5) gw_measure_guarded_8(const GwBatch batch) { gw::measure_tile<8, Guarded>(batch); }

GW_KERNEL(5) gw_match(const GwBatch batch, const GwMatching* matchings_dev) {
    gw::match_tile<gw::Rounded>(batch, matchings_dev);
}
GW_KERNEL(5) gw_match_guarded(const GwBatch batch, const GwMatching* matchings_dev) {
    gw::match_tile<gw::Guarded>(batch, matchings_dev);
}
GW_KERNEL(8) gw_copy_matched(const GwBatch batch, const GwMatching* matchings_dev) {
    gw::copy_matched(batch, matchings_dev);
}

GW_KERNEL(1) gw_size(const GwBatch batch) { gw::size_chunks(batch); }
GW_KERNEL(1) gw_place(const GwBatch batch) { gw::place_chunks(batch); }
GW_KERNEL(1) gw_summarise(const GwBatch batch) { gw::summarise_chunks(batch); }

GW_KERNEL(6) gw_pack_1(const GwBatch batch) { gw::pack_tile<1, gw::AsBytes>(batch); }
GW_KERNEL(6) gw_pack_2(const GwBatch batch) { gw::pack_tile<2, gw::AsBytes>(batch); }
GW_KERNEL(6) gw_pack_4(const GwBatch batch) { gw::pack_tile<4, gw::AsBytes>(batch); }
GW_KERNEL(5) gw_pack_8(const GwBatch batch) { gw::pack_tile<8, gw::AsBytes>(batch); }

GW_KERNEL(6) gw_pack_rounded_2(const GwBatch batch) { gw::pack_tile<2, gw::Rounded>(batch); }
GW_KERNEL(6) gw_pack_rounded_4(const GwBatch batch) { gw::pack_tile<4, gw::Rounded>(batch); }
GW_KERNEL(5) gw_pack_rounded_8(const GwBatch batch) { gw::pack_tile<8, gw::Rounded>(batch); }

GW_KERNEL(6) gw_pack_guarded_2(const GwBatch batch) { gw::pack_tile<2, gw::Guarded>(batch); }
GW_KERNEL(6) gw_pack_guarded_4(const GwBatch batch) { gw::pack_tile<4, gw::Guarded>(batch); }
GW_KERNEL(5) gw_pack_guarded_8(const GwBatch batch) { gw::pack_tile<8, gw::Guarded>(batch); }

GW_KERNEL(4) gw_plain_1(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<1, gw::Rounded>(batch, shuffled); }
GW_KERNEL(4) gw_plain_2(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<2, gw::Rounded>(batch, shuffled); }
GW_KERNEL(4) gw_plain_4(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<4, gw::Rounded>(batch, shuffled); }
GW_KERNEL(4) gw_plain_8(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<8, gw::Rounded>(batch, shuffled); }

GW_KERNEL(4) gw_plain_guarded_2(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<2, gw::Guarded>(batch, shuffled); }
GW_KERNEL(4) gw_plain_guarded_4(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<4, gw::Guarded>(batch, shuffled); }
GW_KERNEL(4) gw_plain_guarded_8(const GwBatch batch, uint32_t shuffled) { gw::copy_tile<8, gw::Guarded>(batch, shuffled); }

GW_KERNEL(1) gw_skip_fill(const GwFraming framing) { gw::skip_fill(framing); }
GW_KERNEL(1) gw_size_frames(const GwFraming framing) { gw::size_frames(framing); }
GW_KERNEL(1) gw_place_frames(const GwFraming framing) { gw::place_frames(framing); }
GW_KERNEL(8) gw_pack_frames(const GwFraming framing) { gw::pack_span(framing); }
GW_KERNEL(1) gw_seal_frames(const GwFraming framing) { gw::seal_frames(framing); }

GW_KERNEL(1) gw_find_segments(const GwInflation inflation) { gw::find_segments(inflation); }
GW_KERNEL(5) gw_decode_segments(const GwInflation inflation) { gw::decode_segment(inflation); }
GW_KERNEL(5) gw_inflate(const GwInflation inflation) { gw::inflate_stream(inflation); }

GW_KERNEL(8) gw_scatter(const GwScatter* scatters_dev, const uint32_t* first_blocks_dev, uint32_t count) {
    gw::scatter_boxes(scatters_dev, first_blocks_dev, count);
}

GW_KERNEL(1) gw_copy(const GwCopy* copies_dev, uint32_t blocks_each) {
    gw::copy_boxes(copies_dev, blocks_each);
}

GW_KERNEL(1) gw_generate(const __grid_constant__ GwField field, void* out_dev) {
    gw::generate_run<GW_FIELD_RUN>(field, out_dev, uint64_t(blockIdx.x) * GW_BLOCK_THREADS + threadIdx.x);
}
