#include "octavo/kernels/cpu/program.h"

#include <algorithm>
#include <numeric>

#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

constexpr int64_t kBlockBytes = 4096;

/// Drops axes of size 1, and merges neighbours that every operand walks as one.
void collapse(Shape& shape, const std::vector<Shape*>& operands) {
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const bool merges =
        axis + 1 < std::ssize(shape) && std::ranges::all_of(operands, [&](const Shape* strides) {
          return (*strides)[axis] == (*strides)[axis + 1] * shape[axis + 1];
        });
    if (!merges && shape[axis] != 1) continue;
    if (merges) shape[axis + 1] *= shape[axis];
    shape.erase(shape.begin() + axis);
    for (Shape* strides : operands) strides->erase(strides->begin() + axis);
  }
  while (shape.size() < 2) {
    shape.insert(shape.begin(), 1);
    for (Shape* strides : operands) strides->insert(strides->begin(), 0);
  }
}

}  // namespace

int Program::input(DType dtype) {
  const int term = apply({.result = dtype}, {});
  terms_[term].input = inputs_++;
  return term;
}

int Program::constant(const Tensor& tensor) {
  const int term = apply({.result = tensor.dtype()}, {});
  terms_[term].constant = tensor;
  return term;
}

int Program::apply(Operation operation, std::vector<int> arguments) {
  terms_.push_back({std::move(operation), std::move(arguments)});
  return static_cast<int>(terms_.size()) - 1;
}

/// What a worker last did with a term.
struct ProgramLoop::State {
  const std::byte* origin;  // Where an operand's block came from.
  const std::byte* values;
  bool changed;
};

struct ProgramLoop::Block {
  int64_t plane;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

ProgramLoop::ProgramLoop(Isa isa, Program program, std::span<const Shape> inputs,
                         const Shape& shape)
    : program_(std::move(program)), slots_(program_.terms_.size()), shape_(shape) {
  if (element_count(shape) == 0) return;
  std::vector<Shape*> operands;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const Program::Term& term = program_.terms_[i];
    if (term.operation.compute) continue;
    const Shape& own_shape = term.constant ? term.constant->shape() : inputs[term.input];
    slots_[i].strides = broadcast_strides(own_shape, shape_);
    for (int64_t& stride : slots_[i].strides) stride *= size_of(term.operation.result);
    operands.push_back(&slots_[i].strides);
  }
  collapse(shape_, operands);
  choose_blocks();
  states_ = scratch_.add<State>(std::ssize(slots_));
  for (size_t i = 0; i + 1 < slots_.size(); ++i) {
    Slot& slot = slots_[i];
    if (!slot.strides.empty()) {
      const bool dense_rows = slot.strides.back() != 0 || block_columns_ == 1;
      if (dense_rows && (block_rows_ == 1 || slot.strides.end()[-2] != 0)) continue;
      slot.spread = copy_kernel(isa, spreading(i, block_rows_, block_columns_));
    }
    // The extra line keeps buffers from competing for the same sets of the cache.
    slot.buffer = scratch_.add<std::byte>(kBlockBytes + kAlignment);
  }
}

void ProgramLoop::choose_blocks() {
  size_t widest = 1;
  double cost = 0;
  for (const Program::Term& term : program_.terms_) {
    widest = std::max(widest, size_of(term.operation.result));
    if (term.operation.compute) cost += term.operation.cost;
  }
  const int64_t capacity = kBlockBytes / static_cast<int64_t>(widest);
  const int64_t rows = shape_.end()[-2];
  const int64_t columns = shape_.back();
  block_columns_ = std::min(columns, capacity);
  block_rows_ = capacity / block_columns_;
  const int64_t whole_lines = kAlignment / std::gcd(columns * widest, kAlignment);
  if (block_rows_ > whole_lines) block_rows_ -= block_rows_ % whole_lines;
  block_rows_ = std::min(block_rows_, rows);
  row_blocks_ = ceil_div(rows, block_rows_);
  column_blocks_ = ceil_div(columns, block_columns_);
  blocks_ = element_count(shape_) / (rows * columns) * row_blocks_ * column_blocks_;
  block_cost_ = cost * static_cast<double>(block_rows_ * block_columns_);
}

CopyBlock ProgramLoop::spreading(size_t term, int64_t rows, int64_t columns) const {
  const auto size = static_cast<int64_t>(size_of(program_.terms_[term].operation.result));
  const int64_t row_stride = slots_[term].strides.end()[-2];
  if (slots_[term].strides.back() != 0) {
    return {.columns = {rows, 0, columns * size}, .unit = columns * size};
  }
  if (row_stride == 0) return {.columns = {rows * columns, 0, size}, .unit = size};
  return {.rows = {rows, row_stride, columns * size}, .columns = {columns, 0, size}, .unit = size};
}

ProgramLoop::Block ProgramLoop::block_at(int64_t index) const {
  const int64_t column = index % column_blocks_ * block_columns_;
  const int64_t band = index / column_blocks_;
  const int64_t row = band % row_blocks_ * block_rows_;
  return {band / row_blocks_, row, column, std::min(block_rows_, shape_.end()[-2] - row),
          std::min(block_columns_, shape_.back() - column)};
}

int64_t ProgramLoop::offset(const Slot& slot, const Block& block) const {
  int64_t bytes = (block.row * slot.strides.end()[-2]) + (block.column * slot.strides.back());
  int64_t plane = block.plane;
  for (auto axis = std::ssize(shape_) - 3; plane > 0; --axis) {
    bytes += plane % shape_[axis] * slot.strides[axis];
    plane /= shape_[axis];
  }
  return bytes;
}

void ProgramLoop::run_blocks(std::span<const std::byte* const> inputs, std::byte* output,
                             int64_t begin, int64_t end, std::byte* scratch, int worker) const {
  State* states = scratch_.get(states_, scratch, worker);
  const size_t output_size = size_of(program_.terms_.back().operation.result);
  int64_t valid = 0;  // How many elements the buffers hold.
  for (int64_t index = begin; index < end; ++index) {
    const Block block = block_at(index);
    const int64_t count = block.rows * block.columns;
    const int64_t first =
        (((block.plane * shape_.end()[-2]) + block.row) * shape_.back()) + block.column;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const Program::Term& term = program_.terms_[i];
      const Slot& slot = slots_[i];
      State& state = states[i];
      const bool last = i + 1 == slots_.size();
      std::byte* buffer =
          last ? output + (first * output_size) : scratch_.get(slot.buffer, scratch, worker);
      state.values = buffer;
      state.changed = last || count > valid;
      if (term.operation.compute) {
        Arrays arrays = {{}, buffer, count};
        for (size_t k = 0; k < term.arguments.size(); ++k) {
          arrays.inputs[k] = states[term.arguments[k]].values;
          state.changed |= states[term.arguments[k]].changed;
        }
        if (state.changed) term.operation.compute(arrays);
        continue;
      }
      const std::byte* origin =
          (term.constant ? term.constant->data() : inputs[term.input]) + offset(slot, block);
      state.changed = state.changed || origin != state.origin;
      state.origin = origin;
      if (slot.spread == nullptr) {
        state.values = origin;
      } else if (state.changed) {
        slot.spread(spreading(i, block.rows, block.columns), origin, buffer);
      }
    }
    valid = count;
  }
}

void ProgramLoop::run(std::span<const std::byte* const> inputs, std::byte* output,
                      std::byte* scratch, ThreadPool& pool) const {
  for_each_range(pool, blocks_, block_cost_, [&](int64_t begin, int64_t end, int worker) {
    run_blocks(inputs, output, begin, end, scratch, worker);
  });
}

}  // namespace octavo::cpu
