// The module ferrule._native. Sizes are checked here, so that no argument can reach bad memory.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "runtime/program.h"
#include "runtime/sampling.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace ferrule;

namespace {

template <class Item, size_t Rank> using Array = nb::ndarray<Item, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Mask = std::optional<Array<const uint32_t, 1>>;
using Integers = std::vector<int32_t>;

// Lets Python run while this thread has the processor to itself.
struct Exclusive {
  explicit Exclusive(Processor& processor) : lock(processor.in_use) {}
  nb::gil_scoped_release release;
  std::lock_guard<std::mutex> lock;
};

size_t packed_bytes(int outputs, int inputs, Dtype dtype) {
  require(outputs > 0 && inputs > 0, "an empty matrix");
  return ceil_div(outputs, kLanes) * layout_of(dtype).panel_bytes(inputs);
}

const uint32_t* mask_words(const Mask& mask, size_t tokens) {
  require(!mask || mask->size() * 32 >= tokens, "the mask is too short");
  return mask ? mask->data() : nullptr;
}

template <class Values> std::vector<float> copy_of(const Values& array) { return {array.data(), array.data() + array.size()}; }

bool pack(Processor& processor, Array<const uint8_t, 2> source, Dtype source_dtype, Dtype dtype, Array<uint8_t, 1> out) {
  const int outputs = int(source.shape(0)), inputs = layout_of(dtype).source_inputs(source_dtype, source.shape(1));
  require(inputs > 0, "no such conversion");
  require(out.size() == packed_bytes(outputs, inputs, dtype), "the packed size is wrong");
  Exclusive exclusive(processor);
  return processor.pack(reinterpret_cast<const char*>(source.data()), source_dtype, outputs, source.shape(1), dtype,
                        reinterpret_cast<char*>(out.data()));
}

void multiply(Processor& processor, const Matrix& matrix, Array<const float, 2> in, Array<float, 2> out, Mask mask) {
  require(int(in.shape(1)) == matrix.inputs && int(out.shape(1)) == matrix.outputs && in.shape(0) == out.shape(0), "shapes differ");
  std::vector<int> panels;
  if (const uint32_t* words = mask_words(mask, matrix.outputs))
    for (int panel = 0; panel < ceil_div(matrix.outputs, kLanes); panel++)
      if (words[panel / 2] >> (panel % 2 * kLanes) & 0xffff) panels.push_back(panel);
  Exclusive exclusive(processor);
  processor.multiply(matrix, in.data(), in.shape(1), {0, int(in.shape(0))}, {out.data(), out.shape(1), nullptr, false},
                     mask ? &panels : nullptr);
}

StateShape state_shape(std::array<int, 5> sizes) {
  const auto [channels, taps, heads, key_dim, value_dim] = sizes;
  require(channels > 0 && taps > 0 && taps <= kMostTaps && (heads == 0 || (heads > 0 && key_dim > 0 && value_dim > 0)), "no such state");
  return {channels, taps, heads, key_dim, value_dim};
}

void bind_program(nb::module_& module) {
  nb::class_<Columns>(module, "Columns")
      .def_ro("width", &Columns::width)
      .def("part", [](Columns whole, int offset, int width) { return Columns{whole.buffer, whole.offset + offset, width}; },
           "offset"_a, "width"_a);

  nb::enum_<KvDtype>(module, "KvDtype").value("float16", KvDtype::float16).value("float32", KvDtype::float32).value("k16v8", KvDtype::k16v8);
  module.def("kv_head_bytes", KvLayer::head_bytes, "dim"_a, "dtype"_a);
  module.def("state_bytes", [](std::array<int, 5> shape) { return state_shape(shape).floats() * sizeof(float); }, "shape"_a);

  nb::class_<Adapter>(module, "Adapter").def(nb::init<>());

  nb::class_<Program>(module, "Program")
      .def(nb::init<Processor&>(), "processor"_a, nb::keep_alive<1, 2>())
      .def("place_kv", [](Program& self, int layer, Array<uint8_t, 2> pages, size_t offset, int heads, int dim, KvDtype dtype, bool slides) {
        require(heads > 0 && dim > 0 && (dtype != KvDtype::k16v8 || dim <= kMostIntegerDim), "no such cache");
        require(offset <= pages.shape(1) && heads * KvLayer::head_bytes(dim, dtype) <= pages.shape(1) - offset, "a page is too small");
        self.place_kv(layer, {reinterpret_cast<char*>(pages.data()) + offset, pages.shape(1), int(pages.shape(0)), heads, dim, dtype, slides});
      }, "layer"_a, "pages"_a.noconvert(), "offset"_a, "heads"_a, "dim"_a, "dtype"_a, "slides"_a = false, nb::keep_alive<1, 3>())
      .def_prop_ro("processor", [](Program& self) -> Processor& { return self.processor; })
      .def("place_state", [](Program& self, int layer, Array<float, 2> slots, size_t offset, std::array<int, 5> sizes) {
        const StateShape shape = state_shape(sizes);
        require(offset <= slots.shape(1) && shape.floats() <= slots.shape(1) - offset, "a slot is too small");
        self.place_state(layer, {slots.data() + offset, slots.shape(1), int(slots.shape(0)), shape});
      }, "layer"_a, "slots"_a.noconvert(), "offset"_a, "shape"_a, nb::keep_alive<1, 3>())
      .def("buffer", &Program::buffer, "width"_a)
      .def("embed", &Program::embed, "table"_a, "out"_a, "scale"_a = 1.f, nb::keep_alive<1, 2>())
      .def("add_rows", [](Program& self, Array<const float, 2> table, int lookup, Columns out) {
        require(int(table.shape(1)) == out.width, "widths differ");
        self.add_rows(copy_of(table), lookup, out);
      }, "table"_a, "lookup"_a, "out"_a)
      .def("layer_norm", [](Program& self, Columns in, Array<const float, 1> weight, Array<const float, 1> bias, float epsilon, Columns out) {
        self.layer_norm(in, copy_of(weight), copy_of(bias), epsilon, out);
      }, "source"_a, "weight"_a, "bias"_a, "epsilon"_a, "out"_a)
      .def("rms_norm", [](Program& self, Columns in, Array<const float, 1> weight, float epsilon, Columns out) {
        self.rms_norm(in, copy_of(weight), epsilon, out);
      }, "source"_a, "weight"_a, "epsilon"_a, "out"_a)
      .def("matmul", [](Program& self, Columns in, const Matrix& matrix, std::optional<Array<const float, 1>> bias, Columns out, bool accumulate, float scale) {
        self.matmul(in, matrix, bias ? copy_of(*bias) : std::vector<float>(), out, accumulate, scale);
      }, "source"_a, "matrix"_a, "bias"_a.none(), "out"_a, "accumulate"_a = false, "scale"_a = 1.f, nb::keep_alive<1, 3>())
      .def("adapt", &Program::adapt, "source"_a, "out"_a)
      .def("attach", [](const Program& self, Adapter& adapter, int site, const Matrix& down, const Matrix& up, int offset) {
        self.attach(adapter, site, {down, up, offset});
      }, "adapter"_a, "site"_a, "down"_a, "up"_a, "offset"_a, nb::keep_alive<2, 4>(), nb::keep_alive<2, 5>())
      .def("add_experts", [](Program& self, Columns in, Columns scores, nb::tuple gate_up, nb::tuple down, Columns out, int per_row, bool renormalize, float scale) {
        self.add_experts(in, scores, {nb::cast<std::vector<Matrix>>(gate_up), nb::cast<std::vector<Matrix>>(down), per_row, renormalize, scale}, out);
      }, "source"_a, "scores"_a, "gate_up"_a, "down"_a, "out"_a, "per_row"_a, "renormalize"_a, "scale"_a, nb::keep_alive<1, 4>(), nb::keep_alive<1, 5>())
      .def("scale", &Program::scale, "columns"_a, "factor"_a)
      .def("scale_by_position", &Program::scale_by_position, "columns"_a, "span"_a, "factors"_a)
      .def("add", &Program::add, "source"_a, "out"_a, "scale"_a)
      .def("gelu", &Program::gelu, "columns"_a)
      .def("relu", &Program::relu, "columns"_a)
      .def("tanh", &Program::tanh, "columns"_a)
      .def("swiglu", &Program::swiglu, "gate"_a, "up"_a, "out"_a)
      .def("geglu", &Program::geglu, "gate"_a, "up"_a, "out"_a)
      .def("angles", [](Program& self, Array<const float, 1> frequencies, Columns out, Integers axes) {
        self.angles(copy_of(frequencies), out, std::move(axes));
      }, "frequencies"_a, "out"_a, "axes"_a = nb::tuple())
      .def("rotate", &Program::rotate, "heads"_a, "angles"_a, "head_dim"_a)
      .def("store_kv", &Program::store_kv, "keys"_a, "values"_a, "layer"_a)
      .def("attend", &Program::attend, "queries"_a, "layer"_a, "window"_a, "out"_a, "scale"_a.none() = nb::none(), "causal"_a = true)
      .def("sigmoid_gate", &Program::sigmoid_gate, "gate"_a, "up"_a, "out"_a)
      .def("linear_gate", &Program::linear_gate, "gate"_a, "up"_a, "out"_a)
      .def("unzip", &Program::unzip, "source"_a, "width"_a, "first"_a, "second"_a)
      .def("convolve", [](Program& self, Columns columns, int layer, Array<const float, 1> weights, Array<const float, 1> bias, bool silu) {
        self.convolve(columns, layer, copy_of(weights), copy_of(bias), silu);
      }, "columns"_a, "layer"_a, "weights"_a, "bias"_a, "silu"_a)
      .def("recur", [](Program& self, Columns queries, Columns keys, Columns values, Columns steps, std::optional<Columns> strengths, int layer,
                       Array<const float, 1> rates, Array<const float, 1> step_bias, Array<const float, 1> skip, float least_step,
                       float most_step, Columns out) {
        self.recur({queries, keys, values, steps, strengths}, layer, {copy_of(rates), copy_of(step_bias), copy_of(skip), least_step, most_step}, out);
      }, "queries"_a, "keys"_a, "values"_a, "steps"_a, "strengths"_a.none(), "layer"_a, "rates"_a, "step_bias"_a, "skip"_a, "least_step"_a,
         "most_step"_a, "out"_a)
      .def("keep_output_rows", &Program::keep_output_rows, "live"_a)
      .def("run", [](Program& self, Integers tokens, Integers positions, Integers tables, Integers pages, Integers outputs,
                     Columns result, Array<float, 2> out, std::vector<const Adapter*> adapters, std::optional<Array<const float, 2>> vectors,
                     std::vector<Integers> lookups, Integers window_pages, const std::vector<std::array<int, 3>>& spans,
                     Integers horizons, Integers coordinates) {
        require(out.shape(0) == outputs.size() && int(out.shape(1)) == result.width, "shapes differ");
        Batch batch{std::move(tokens), std::move(positions), std::move(tables), std::move(pages), std::move(outputs), std::move(adapters),
                    std::move(lookups), std::move(window_pages), {}, std::move(horizons), std::move(coordinates)};
        for (const auto& [end, from, to] : spans) batch.spans.push_back({end, from, to});
        if (vectors) {
          batch.vectors = vectors->data();
          batch.vector_count = int(vectors->shape(0));
          batch.vector_width = int(vectors->shape(1));
        }
        Exclusive exclusive(self.processor);
        self.run(std::move(batch), result, out.data());
      }, "tokens"_a, "positions"_a, "tables"_a, "pages"_a, "outputs"_a, "result"_a, "out"_a.noconvert(),
         "adapters"_a.none() = nb::tuple(), "vectors"_a.none() = nb::none(), "lookups"_a = nb::tuple(),
         "window_pages"_a = nb::tuple(), "spans"_a = nb::tuple(), "horizons"_a = nb::tuple(), "coordinates"_a = nb::tuple());
}

void bind_sampling(nb::module_& module) {
  static const auto named = [](const std::optional<std::string>& name) -> const Kernels& {
    return name ? find_kernels(*name) : *default_kernels().kernels;
  };
  module.def("sample", [](Array<const float, 1> logits, Mask mask, float temperature, int top_k, float top_p, float min_p, uint64_t key,
                          std::optional<std::string> kernel) {
    return sample(named(kernel), logits.data(), int(logits.size()), mask_words(mask, logits.size()), {temperature, top_k, top_p, min_p}, key);
  }, "logits"_a, "mask"_a.none(), "temperature"_a, "top_k"_a, "top_p"_a, "min_p"_a, "key"_a, "kernel"_a.none() = nb::none());
  module.def("log_sum_exp", [](Array<const float, 1> logits, std::optional<std::string> kernel) {
    return log_sum_exp(named(kernel), logits.data(), int(logits.size()));
  }, "logits"_a, "kernel"_a.none() = nb::none());
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // a daemon thread may still hold a model when Python exits
  module.attr("LANES") = kLanes;
  module.def("kernels", [] {
    std::vector<std::string> names;
    for (const Kernels* kernels : runnable_kernels()) names.push_back(kernels->name);
    return names;
  });
  module.def("default_kernel", [] { return nb::make_tuple(default_kernels().kernels->name, default_kernels().mismatches); });
  module.def("eight_bits", [](const std::string& kernel) { return find_kernels(kernel).eight_bits; }, "kernel"_a);

  nb::enum_<Dtype> dtypes(module, "Dtype");
  for (int dtype = 0; dtype < kDtypes; dtype++) dtypes.value(kDtypeNames[dtype], Dtype(dtype));

  module.def("packed_bytes", packed_bytes, "outputs"_a, "inputs"_a, "dtype"_a);
  nb::class_<Matrix>(module, "Matrix")
      .def("__init__", [](Matrix* self, Array<const uint8_t, 1> panels, int outputs, int inputs, Dtype dtype) {
        require(panels.size() == packed_bytes(outputs, inputs, dtype), "the packed size is wrong");
        new (self) Matrix{reinterpret_cast<const char*>(panels.data()), dtype, outputs, inputs, layout_of(dtype).panel_bytes(inputs)};
      }, "panels"_a.noconvert(), "outputs"_a, "inputs"_a, "dtype"_a, nb::keep_alive<1, 2>())
      .def_ro("outputs", &Matrix::outputs);

  nb::class_<Processor>(module, "Processor")
      .def(nb::init<const std::string&, int>(), "kernel"_a, "threads"_a)
      .def("pack", pack, "source"_a, "source_dtype"_a, "dtype"_a, "out"_a.noconvert())
      .def("multiply", multiply, "matrix"_a, "rows"_a, "out"_a.noconvert(), "mask"_a.none() = nb::none());

  bind_program(module);
  bind_sampling(module);
}
