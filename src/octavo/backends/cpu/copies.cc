#include "octavo/backends/cpu/copies.h"

#include "octavo/kernels/cpu/strided_copy.h"
#include "octavo/tensor/elements.h"

namespace octavo::cpu {
namespace {

/// Copies into a step's output, made in order.
class CopyList {
 public:
  /// In place of an input: what earlier copies wrote.
  static constexpr int kOutput = -1;

  CopyList(Isa isa, const Operands& operands)
      : isa_(isa), element_size_(static_cast<int64_t>(size_of(operands.outputs[0].dtype))) {}

  CopyList& add(const Shape& box, int input, const View& from, const View& to) {
    if (element_count(box) == 0) return *this;
    copies_.push_back({StridedCopy(isa_, element_size_, walks_between(box, from, to)), input,
                       from.offset * element_size_, to.offset * element_size_});
    return *this;
  }

  Launch launch() {
    return {[copies = std::move(copies_)](const Call& call) {
      for (const Copy& copy : copies) {
        const std::byte* from = copy.input == kOutput ? call.outputs[0] : call.inputs[copy.input];
        copy.loops.run(from + copy.from, call.outputs[0] + copy.to, call.pool);
      }
    }};
  }

 private:
  struct Copy {
    StridedCopy loops;
    int input;
    int64_t from;
    int64_t to;
  };

  Isa isa_;
  int64_t element_size_;
  std::vector<Copy> copies_;
};

}  // namespace

std::vector<Walk> walks_between(const Shape& box, const View& from, const View& to) {
  std::vector<Walk> walks;
  walks.reserve(box.size());
  for (size_t axis = 0; axis < box.size(); ++axis) {
    walks.push_back({box[axis], from.strides[axis], to.strides[axis]});
  }
  return walks;
}

op::SliceRange even_run(const std::vector<int64_t>& sources, int64_t begin, int64_t end) {
  op::SliceRange run = {sources[begin], begin + 1 < end ? sources[begin + 1] - sources[begin] : 0,
                        1};
  while (begin + run.count < end &&
         sources[begin + run.count] == run.start + (run.count * run.step)) {
    ++run.count;
  }
  return run;
}

Launch launch_window(Isa isa, const Window& window, const Operands& operands) {
  return CopyList(isa, operands).add(window.box, 0, window.view, {strides_of(window.box)}).launch();
}

Launch launch(Isa isa, const op::Concat& op, const Operands& operands) {
  CopyList copies(isa, operands);
  View to = {strides_of(operands.outputs[0].shape())};
  for (int input = 0; input < std::ssize(operands.inputs); ++input) {
    const Shape shape = operands.inputs[input].shape();
    copies.add(shape, input, {strides_of(shape)}, to);
    to.offset += shape[op.axis] * to.strides[op.axis];
  }
  return copies.launch();
}

Launch launch(Isa isa, const op::Pad& op, const Operands& operands) {
  const Shape input = operands.inputs[0].shape();
  const Shape output = operands.outputs[0].shape();
  const std::vector<int64_t> pads = sizes_in(operands.inputs[1]);
  const int rank = operands.inputs[0].rank();
  Shape box = input;
  View from = {strides_of(input)};
  View filled = {strides_of(output)};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t cropped = std::max<int64_t>(-pads[axis], 0);
    narrow(box, from, axis,
           {cropped, 1, input[axis] - cropped + std::min<int64_t>(pads[rank + axis], 0)});
    filled.offset += std::max<int64_t>(pads[axis], 0) * filled.strides[axis];
  }
  CopyList copies(isa, operands);
  copies.add(box, 0, from, filled);
  // What is filled grows to the output's size one axis at a time, so corners need no thought.
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t before = std::max<int64_t>(pads[axis], 0);
    const int64_t kept = box[axis];
    const std::vector<int64_t> sources =
        op::pad_sources(op.mode, kept, before, output[axis] - before - kept);
    const View inside = filled;
    filled.offset -= before * filled.strides[axis];
    for (auto [begin, end] :
         {std::pair(int64_t{0}, before), std::pair(before + kept, output[axis])}) {
      for (; begin < end; begin += box[axis]) {
        const op::SliceRange run = even_run(sources, begin, end);
        View source = inside;
        View target = filled;
        narrow(box, source, axis, run);
        narrow(box, target, axis, {begin, 1, run.count});
        if (op.mode == op::Pad::Mode::Constant) {
          copies.add(box, 2, {Shape(rank, 0)}, target);
        } else {
          copies.add(box, CopyList::kOutput, source, target);
        }
      }
    }
    box[axis] = output[axis];
  }
  return copies.launch();
}

}  // namespace octavo::cpu
