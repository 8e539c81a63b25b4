#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

#include "octavo/formats/common/axes.h"

namespace octavo::tensorflow {

struct NodeDef;

/// One foreign node, as the function that translates it sees it. It notes what has been asked for,
/// so that an attribute that nothing asked for is refused instead of ignored. Those that only
/// repeat an operand's type or count ("T", "Tidx", "N") or start with "_" need no asking.
///
/// TensorFlow leaves out attributes that have their default, so most need a fallback.
class NodeReader {
 public:
  NodeReader(Builder& builder, const NodeDef& node, Terms inputs);

  Term constant(const Tensor& tensor) const { return {builder_, builder_.constant(tensor)}; }

  /// Without control inputs. 16-bit floats are widened, and integers have the file's types.
  const Terms& inputs() const { return inputs_; }
  Term input(int index) const;

  bool has(std::string_view name) const;
  void ignore(std::string_view name) { attributes_read_.insert(name); }
  /// Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(std::string_view name, bool fallback = false);
  float real(std::string_view name, std::optional<float> fallback = std::nullopt);
  std::string_view text(std::string_view name, std::optional<std::string_view> fallback = {});
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> fallback = {});
  std::vector<float> reals(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);
  /// The file's type, not widened. Throws UnsupportedError for one that Octavo lacks.
  DType type(std::string_view name, std::optional<DType> fallback = std::nullopt);

  /// Throws UnsupportedError for an attribute that nothing asked for.
  void expect_all_read() const;

 private:
  Builder& builder_;
  const NodeDef& node_;
  Terms inputs_;
  std::set<std::string_view> attributes_read_;
};

}  // namespace octavo::tensorflow
