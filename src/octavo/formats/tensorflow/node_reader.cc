#include "octavo/formats/tensorflow/node_reader.h"

#include <utility>

#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/tensors.h"

namespace octavo::tensorflow {
namespace {

bool needs_no_asking(const NodeDef& node, std::string_view name) {
  if (name.starts_with('_') || name == "N") return true;
  const bool names_a_type =
      (name.starts_with('T') && name != "Tout") || name == "SrcT" || name == "Index";
  return names_a_type &&
         (node.find(name, AttributeKind::Type) || node.find(name, AttributeKind::List));
}

}  // namespace

NodeReader::NodeReader(Builder& builder, const NodeDef& node, Terms inputs)
    : builder_(builder), node_(node), inputs_(std::move(inputs)) {}

Term NodeReader::input(int index) const {
  if (index < 0 || index >= std::ssize(inputs_)) fail("input {} is missing", index + 1);
  return inputs_[index];
}

bool NodeReader::has(std::string_view name) const { return node_.has(name); }

int64_t NodeReader::integer(std::string_view name, std::optional<int64_t> fallback) {
  ignore(name);
  return fallback && !has(name) ? *fallback : node_.get(name, AttributeKind::Integer).integer();
}

bool NodeReader::flag(std::string_view name, bool fallback) {
  ignore(name);
  return has(name) ? node_.get(name, AttributeKind::Flag).integer() != 0 : fallback;
}

float NodeReader::real(std::string_view name, std::optional<float> fallback) {
  ignore(name);
  return fallback && !has(name) ? *fallback : node_.get(name, AttributeKind::Real).real();
}

std::string_view NodeReader::text(std::string_view name, std::optional<std::string_view> fallback) {
  ignore(name);
  return fallback && !has(name) ? *fallback : node_.get(name, AttributeKind::Text).bytes();
}

std::vector<int64_t> NodeReader::integers(std::string_view name, std::vector<int64_t> fallback) {
  ignore(name);
  if (!has(name)) return fallback;
  std::vector<int64_t> values;
  for (const Fields& entry : node_.list(name, AttributeKind::Integer)) entry.append_to(values);
  return values;
}

std::vector<float> NodeReader::reals(std::string_view name) {
  ignore(name);
  std::vector<float> values;
  for (const Fields& entry : node_.list(name, AttributeKind::Real)) entry.append_to(values);
  return values;
}

std::vector<std::string_view> NodeReader::texts(std::string_view name) {
  ignore(name);
  if (!has(name)) return {};
  std::vector<std::string_view> values;
  for (const Fields& entry : node_.list(name, AttributeKind::Text)) values.push_back(entry.bytes());
  return values;
}

DType NodeReader::type(std::string_view name, std::optional<DType> fallback) {
  ignore(name);
  if (fallback && !has(name)) return *fallback;
  return dtype_of_code(node_.get(name, AttributeKind::Type).integer());
}

void NodeReader::expect_all_read() const {
  for (const auto& [name, value] : node_.attributes) {
    if (!attributes_read_.contains(name) && !needs_no_asking(node_, name)) {
      unsupported("the attribute '{}' is not supported", name);
    }
  }
}

}  // namespace octavo::tensorflow
