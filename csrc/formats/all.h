// Every weight format. Each is a struct of static functions: those that `Format` in kernels.h lists, but for
// multiply_panels, which ops/matmul.h makes out of these two:
//
//   multiply(matrix, panels, count, block, totals)   writes the sums, as [panel][row][16]
//   row_scale(block, row)                            what prepare_row divided the row by

#include "../ops/matmul.h"
#include "../ops/packing.h"

#include "dense.h"
#include "grouped.h"
#include "int8.h"

#include "gguf.h"
#include "rotated.h"

#include "bounded.h"

template <class Trait> constexpr Format kFormat{Trait::panel_bytes, Trait::source_inputs,  Trait::pack_panel,
                                                Trait::unpack_row,  Trait::prepared_bytes, Trait::prepare_row,
                                                most_panels<Trait>, multiply_panels<Trait>};

const Format& format(Dtype dtype) {
  switch (dtype) {
    case Dtype::int8: return kFormat<Int8>;
    case Dtype::bfloat16: return kFormat<Dense<BFloat16, Dtype::bfloat16>>;
    case Dtype::float16: return kFormat<Dense<Half, Dtype::float16>>;
    case Dtype::float32: return kFormat<Dense<float, Dtype::float32>>;
    case Dtype::int8_rotated: return kFormat<Rotated>;
    case Dtype::int8_bounded: return kFormat<Bounded>;
    case Dtype::q8_0: return kFormat<AsStored<Q8_0, Dtype::q8_0>>;
    case Dtype::q4_0: return kFormat<AsStored<Q4_0, Dtype::q4_0>>;
    case Dtype::q4_1: return kFormat<AsStored<Q4_1, Dtype::q4_1>>;
    case Dtype::q5_0: return kFormat<AsStored<Q5_0, Dtype::q5_0>>;
    case Dtype::q5_1: return kFormat<AsStored<Q5_1, Dtype::q5_1>>;
    case Dtype::q4_k: return kFormat<AsStored<Q4_K, Dtype::q4_k>>;
    case Dtype::q5_k: return kFormat<AsStored<Q5_K, Dtype::q5_k>>;
    case Dtype::q6_k: return kFormat<AsStored<Q6_K, Dtype::q6_k>>;
    case Dtype::iq4_nl: return kFormat<AsStored<IQ4_NL, Dtype::iq4_nl>>;
    case Dtype::iq4_xs: return kFormat<AsStored<IQ4_XS, Dtype::iq4_xs>>;
    case Dtype::q3_k: return kFormat<AsStored<Q3_K, Dtype::q3_k>>;
    case Dtype::q2_k: return kFormat<AsStored<Q2_K, Dtype::q2_k>>;
    case Dtype::mxfp4: return kFormat<AsStored<MXFP4, Dtype::mxfp4>>;
  }
  __builtin_unreachable();
}
