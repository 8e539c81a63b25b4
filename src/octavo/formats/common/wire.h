// Protobuf's wire format, with every length and wire type checked. Faults are InputErrors.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace octavo {

/// Steps through the fields of one message.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  /// Moves to the next field, if there is one.
  bool next();
  uint32_t number() const { return number_; }

  int64_t integer() const;
  float real() const;
  /// A string or a nested message.
  std::string_view bytes() const;
  /// The encoded numbers of a repeated field, which look the same packed or not.
  std::string_view numbers() const { return payload_; }
  void append_to(std::vector<int64_t>& list) const;
  void append_to(std::vector<float>& list) const;
  /// A nested message of a key and a value.
  std::pair<std::string_view, std::string_view> entry() const;

 private:
  void expect(uint32_t wire_type) const;

  std::string_view rest_;
  std::string_view payload_;
  uint32_t number_ = 0;
  uint32_t wire_type_ = 0;
};

/// The strings or nested messages that have this field number.
std::vector<std::string_view> bytes_fields(std::string_view message, uint32_t number);
/// The last of them, or an empty one.
std::string_view bytes_field(std::string_view message, uint32_t number);
/// The last integer that has this field number, or 0.
int64_t integer_field(std::string_view message, uint32_t number);

/// Removes one variable-length integer from the front of `bytes`.
int64_t take_varint(std::string_view& bytes);

}  // namespace octavo
