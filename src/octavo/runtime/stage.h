// A run of a Plan's entries, made ready for particular shapes.
//
// Most plans are one stage. Another begins wherever a shape depends on elements that have yet to be
// computed, as after NonZero, and after each If and Loop.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "octavo/runtime/plan.h"

namespace octavo {

struct Stage {
  /// Memory that one value, and any views of it, live in.
  struct Buffer {
    enum class Kind : uint8_t {
      Known,   ///< `tensor`: a constant, at least for these shapes.
      Input,   ///< Number `offset` among the caller's inputs and then `imports`.
      Arena,   ///< At `offset` in the arena.
      Result,  ///< Outlives the stage, so each call makes a tensor of `dtype` and `shape`.
    };
    Kind kind = Kind::Arena;
    size_t offset = 0;
    DType dtype = DType::Float32;
    Shape shape;
    std::optional<AnyTensor> tensor;
    Device device = Device::Cpu;

    size_t bytes() const { return element_count(shape) * size_of(dtype); }
  };

  struct Task {
    int entry = 0;
    Launch launch;
    std::vector<int> inputs;  ///< Indices of buffers.
    std::vector<int> outputs;
    size_t scratch_offset = 0;
    /// Whether it is not the entry's step, but a copy to the other device.
    bool transfer = false;
    /// For a step that has a check. A view's shape is not its buffer's.
    std::vector<Shape> input_shapes;
  };

  /// A value that is an output of the plan or is read by a later stage.
  struct Export {
    ValueId value = 0;
    int buffer = 0;
    Shape shape;
  };

  /// What must be seen before the shapes of the entries from `end` on can be told.
  struct Gate {
    /// Whether the entry at `end` has to be computed. If not, the elements of `operands` tell.
    bool computes = false;
    std::vector<ValueId> operands;
    std::vector<std::optional<Tensor>> constants;  ///< For each operand. The others are exports.
  };

  struct Head;

  /// If set, it runs first, and `tasks` has only the entries after it.
  std::unique_ptr<Head> head;
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;
  std::vector<ValueId> imports;  ///< From earlier stages and their gates, on the host.
  std::vector<Export> exports;   ///< In the last stage, in the order of their values.
  std::optional<Gate> gate;      ///< Unless it is the last stage.
  size_t constant_bytes = 0;     ///< Of the Known buffers that were computed for it.
  size_t arena_bytes = 0;
  size_t gpu_arena_bytes = 0;
  /// The first entry that it leaves.
  int end = 0;
};

/// The first entries of a stage, computed for one piece of the batch at a time, each by one thread.
struct Stage::Head {
  /// A Result of `stage`, and the buffer of the whole batch that it is a part of.
  struct Crossing {
    int piece = 0;
    int whole = 0;
  };

  Stage stage;  ///< For one piece.
  int64_t pieces = 1;
  /// For each of the caller's inputs, the bytes from one piece to the next. 0 if all get it whole.
  std::vector<size_t> input_strides;
  std::vector<Crossing> crossings;
};

/// The devices of a call's inputs, and of all its outputs.
struct Ends {
  std::vector<Device> inputs;
  Device outputs = Device::Cpu;
};

/// Prepares entries from `begin` for as long as their shapes can be told, and fills in their facts.
/// `facts` has constant sizes for all earlier values that those entries mention.
Stage prepare_stage(const Plan& plan, int begin, std::vector<Fact>& facts, const Ends& ends,
                    ThreadPool& pool, std::unique_ptr<Stage::Head> head = nullptr);

/// The same for the entries before `end`, to run on one thread.
Stage prepare_piece(const Plan& plan, int end, std::vector<Fact>& facts, const Ends& ends);

/// Only fills in the facts of the first stage, and gives its end.
int infer_stage(const Plan& plan, std::vector<Fact>& facts, ThreadPool& pool);

}  // namespace octavo
