#pragma once

#include <map>
#include <string>
#include <vector>

#include "octavo/formats/tflite/read/model_file.h"
#include "octavo/passes/builder.h"

namespace octavo::tflite {

/// The value that stands for a tensor. It has the tensor's type, with 16-bit floats widened.
struct Binding {
  ValueId value = 0;
  /// Its shape rests on what the file declares for an operator that cannot be read.
  bool is_guessed = false;
};

/// Adds the operators of a subgraph, and gives the values of the tensors in `outputs`.
std::vector<Binding> import_operators(const ModelFile& file, const fb::Subgraph& subgraph,
                                      std::map<int64_t, Binding> inputs,
                                      const std::vector<int64_t>& outputs, Builder& builder);

/// The tensor's name, or one made from its index if it has none.
std::string tensor_name(const fb::Subgraph& subgraph, int64_t index);

}  // namespace octavo::tflite
