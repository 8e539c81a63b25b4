#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "octavo/tensor.h"

namespace octavo::numpy {

/// Writes a .npz whose arrays grow along their first axis, without holding them in memory. `path`
/// is untouched until `commit()`, and an unwritable one is refused at once.
class NpzWriter {
 public:
  explicit NpzWriter(const std::filesystem::path& path);
  NpzWriter(const NpzWriter&) = delete;
  NpzWriter& operator=(const NpzWriter&) = delete;
  ~NpzWriter();

  /// Adds `rows` to the end of the array `name`; a scalar is one row. Arrays keep the order of
  /// their first rows. If the rows of one array differ in shape, each call's are stored on their
  /// own, as "name/0", "name/1" and so on. NumPy has no bfloat16, so that is stored as float32.
  void append(const std::string& name, const Tensor& rows);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace octavo::numpy
