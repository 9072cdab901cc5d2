// A mixture of experts. Rows are grouped by expert, so a step reads each expert that it uses once, and no other.
//
// A row's experts are added to it in the order of their numbers, so its result does not depend on its batch.
#include <algorithm>

#include "../program.h"

namespace ferrule {
namespace {

// Slots that go through the stages together. Few enough that what one stage writes is still cached for the next.
constexpr int kSlotsPerWave = 2 * kBlockRows;
// With no more slots than this, only the products are worth sharing among threads.
constexpr int kFewSlots = 8;
constexpr int kColumnsPerTask = 128;

// One row's visit to one expert.
struct Slot { int expert, row; float weight; };

// Adjacent slots of one expert: at most a block of them.
struct Group { int expert, first, slots; };

template <class Body> void for_tasks(Processor& processor, int slots, int tasks, const Body& body) {
  if (slots > kFewSlots) return processor.pool.run(tasks, [&](int task, int) { body(task); });
  for (int task = 0; task < tasks; task++) body(task);
}

// Fills a row's slots. Of equal scores, the earlier expert's wins. The scores are overwritten.
void route(const Kernels& kernels, const Experts& experts, float* scores, int row, Slot* slots) {
  const int count = int(experts.gate_up.size());
  for (int expert = 0; expert < count; expert++) {
    int place = std::min(expert, experts.per_row);
    for (; place > 0 && scores[expert] > scores[slots[place - 1].expert]; place--)
      if (place < experts.per_row) slots[place] = slots[place - 1];
    if (place < experts.per_row) slots[place] = {expert, row, 0};
  }
  float total = kernels.exponentiate(scores, count, scores[slots[0].expert], 1, scores);
  if (experts.renormalize) {
    total = 0;
    for (int i = 0; i < experts.per_row; i++) total += scores[slots[i].expert];
  }
  for (int i = 0; i < experts.per_row; i++) slots[i].weight = experts.scale * scores[slots[i].expert] / total;
}

// Takes the next groups of `slots`, which are sorted by expert, and numbers their slots from `first`.
std::vector<Group> next_wave(const std::vector<Slot>& slots, int first) {
  std::vector<Group> groups;
  for (int start = first, end = first; start < int(slots.size()); start = end) {
    while (end < int(slots.size()) && slots[end].expert == slots[start].expert) end++;
    const int left = end - start;
    end = start + ceil_div(left, ceil_div(left, kBlockRows));
    if (end - first > kSlotsPerWave) break;
    groups.push_back({slots[start].expert, start - first, end - start});
  }
  return groups;
}

// A buffer with a row for each slot of a wave.
struct Rows {
  float* data;
  size_t stride;
  float* operator[](int slot) const { return data + slot * stride; }
};

// Calls fill(slot) to make each row of `in`, and multiplies each group's rows by its expert's matrix.
template <class Fill>
void multiply_groups(Processor& processor, const std::vector<Matrix>& matrices, const std::vector<Group>& groups, Rows in, Rows out,
                     std::vector<char>& storage, const Fill& fill) {
  struct Product { const Matrix& matrix; const Format& format; size_t offset, prepared_bytes; int first_task, tasks; };
  const int panels = ceil_div(matrices[0].outputs, kLanes), slots = groups.back().first + groups.back().slots;
  std::vector<Product> products;
  size_t bytes = 0;
  int tasks = 0;
  for (const Group& group : groups) {
    const Matrix& matrix = matrices[group.expert];
    const Format& format = processor.kernels.format(matrix.dtype);
    products.push_back({matrix, format, bytes, format.prepared_bytes(group.slots, matrix.inputs), tasks, ceil_div(panels, format.most_panels(group.slots))});
    bytes += (products.back().prepared_bytes + 63) / 64 * 64;
    tasks += products.back().tasks;
  }
  char* prepared = aligned_room(storage, bytes);
  const auto block_of = [&](int group) { return Block{groups[group].slots, in[groups[group].first], in.stride, prepared + products[group].offset}; };

  for_tasks(processor, slots, slots, [&](int slot) {
    const int group = int(std::ranges::upper_bound(groups, slot, {}, &Group::first) - groups.begin()) - 1;
    const Product& product = products[group];
    fill(slot);
    if (product.prepared_bytes) product.format.prepare_row(block_of(group), slot - groups[group].first, product.matrix.inputs);
  });
  processor.pool.run(tasks, [&](int task, int) {
    const int group = int(std::ranges::upper_bound(products, task, {}, &Product::first_task) - products.begin()) - 1;
    const Product& product = products[group];
    int chosen[kStreams], count = 0;
    for (int panel = task - product.first_task; panel < panels; panel += product.tasks) chosen[count++] = panel;
    product.format.multiply_panels(product.matrix, chosen, count, block_of(group), {out[groups[group].first], out.stride, nullptr, false});
  });
}

}  // namespace

void Program::add_experts(Columns in, Columns scores, Experts experts, Columns out) {
  const int count = int(experts.gate_up.size());
  require(experts.per_row > 0 && experts.per_row <= count && int(experts.down.size()) == count, "no such experts");
  const int width = experts.down[0].inputs;
  expect(scores, count);
  for (int i = 0; i < count; i++) {
    expect(in, experts.gate_up[i].inputs);
    expect(out, experts.down[i].outputs);
    require(experts.gate_up[i].outputs == 2 * width && experts.down[i].inputs == width, "shapes differ");
  }
  operations_.push_back([=, this] { run_experts(in, scores, experts, out); });
}

void Program::run_experts(Columns in, Columns scores, const Experts& experts, Columns out) {
  std::vector<Slot> slots(size_t(batch_.rows()) * experts.per_row);
  processor.for_rows(all_rows(), [&](int row) { route(processor.kernels, experts, at(scores, row), row, &slots[size_t(row) * experts.per_row]); });
  std::ranges::stable_sort(slots, {}, &Slot::expert);

  const int width = experts.down[0].inputs;
  const size_t outer = pad_to_lanes(std::max(in.width, out.width)), inner = pad_to_lanes(2 * width);
  const Rows ends{aligned_room(expert_rows_, kSlotsPerWave * (outer + inner)), outer};  // the inputs, and later the results
  const Rows gates{ends[kSlotsPerWave], inner};
  for (int first = 0, count; first < int(slots.size()); first += count) {
    const std::vector<Group> groups = next_wave(slots, first);
    const Slot* wave = &slots[first];
    count = groups.back().first + groups.back().slots;
    multiply_groups(processor, experts.gate_up, groups, ends, gates, expert_blocks_,
                    [&](int slot) { std::copy_n(at(in, wave[slot].row), in.width, ends[slot]); });
    multiply_groups(processor, experts.down, groups, gates, ends, expert_blocks_,
                    [&](int slot) { processor.kernels.swiglu(gates[slot], gates[slot] + width, width, gates[slot]); });
    // Split by column, since several slots add to one row.
    for_tasks(processor, count, ceil_div(out.width, kColumnsPerTask), [&](int task) {
      const int column = task * kColumnsPerTask, columns = std::min(kColumnsPerTask, out.width - column);
      for (int slot = 0; slot < count; slot++)
        processor.kernels.add_scaled(ends[slot] + column, wave[slot].weight, columns, at(out, wave[slot].row) + column);
    });
  }
}

}  // namespace ferrule
