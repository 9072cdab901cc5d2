// Every weight format. Each is a struct of static functions: those that `Format` in kernels.h lists, but for
// multiply_panels, which ops/matmul.h makes out of these two:
//
//   multiply(matrix, panels, count, block, totals)   writes the sums, as [panel][row][16]
//   row_scale(block, row)                            what prepare_row divided the row by

#include "dense.h"
#include "int8.h"

template <class Trait> constexpr Format kFormat{Trait::panel_bytes, Trait::source_inputs,  Trait::pack_panel,
                                                Trait::unpack_row,  Trait::prepared_bytes, Trait::prepare_row,
                                                multiply_panels<Trait>};

const Format& format(Dtype dtype) {
  switch (dtype) {
    case Dtype::int8: return kFormat<Int8>;
    case Dtype::bfloat16: return kFormat<Dense<BFloat16, Dtype::bfloat16>>;
    case Dtype::float16: return kFormat<Dense<Half, Dtype::float16>>;
    case Dtype::float32: return kFormat<Dense<float, Dtype::float32>>;
  }
  __builtin_unreachable();
}
