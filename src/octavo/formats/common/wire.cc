#include "octavo/formats/common/wire.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "octavo/base/error.h"

namespace octavo {
namespace {

using protozero::pbf_wire_type;

float take_float(std::string_view& bytes) {
  float value = 0;
  if (bytes.size() < sizeof value) fail("a number is incomplete");
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

}  // namespace

bool Fields::next() {
  try {
    protozero::pbf_reader reader(rest_.data(), rest_.size());
    if (!reader.next()) return false;
    number_ = reader.tag();
    wire_type_ = static_cast<uint32_t>(reader.wire_type());
    rest_.remove_prefix(rest_.size() - reader.length());
    if (reader.wire_type() == pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      payload_ = {view.data(), view.size()};
    } else {
      reader.skip();
      payload_ = rest_.substr(0, rest_.size() - reader.length());
    }
    rest_.remove_prefix(rest_.size() - reader.length());
    return true;
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it ends in the middle of a field");
  } catch (const protozero::exception&) {
    fail("it has bytes that are not a protobuf field");
  }
}

void Fields::expect(uint32_t wire_type) const {
  if (wire_type_ != wire_type) fail("protobuf field {} holds the wrong kind of value", number_);
}

int64_t Fields::integer() const {
  expect(static_cast<uint32_t>(pbf_wire_type::varint));
  std::string_view bytes = payload_;
  return take_varint(bytes);
}

float Fields::real() const {
  expect(static_cast<uint32_t>(pbf_wire_type::fixed32));
  std::string_view bytes = payload_;
  return take_float(bytes);
}

std::string_view Fields::bytes() const {
  expect(static_cast<uint32_t>(pbf_wire_type::length_delimited));
  return payload_;
}

void Fields::append_to(std::vector<int64_t>& list) const {
  for (std::string_view bytes = payload_; !bytes.empty();) list.push_back(take_varint(bytes));
}

void Fields::append_to(std::vector<float>& list) const {
  for (std::string_view bytes = payload_; !bytes.empty();) list.push_back(take_float(bytes));
}

std::pair<std::string_view, std::string_view> Fields::entry() const {
  std::pair<std::string_view, std::string_view> entry;
  for (Fields fields(bytes()); fields.next();) {
    if (fields.number() == 1) entry.first = fields.bytes();
    if (fields.number() == 2) entry.second = fields.bytes();
  }
  return entry;
}

std::vector<std::string_view> bytes_fields(std::string_view message, uint32_t number) {
  std::vector<std::string_view> found;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) found.push_back(fields.bytes());
  }
  return found;
}

std::string_view bytes_field(std::string_view message, uint32_t number) {
  const std::vector<std::string_view> found = bytes_fields(message, number);
  return found.empty() ? "" : found.back();
}

int64_t integer_field(std::string_view message, uint32_t number) {
  int64_t value = 0;
  for (Fields fields(message); fields.next();) {
    if (fields.number() == number) value = fields.integer();
  }
  return value;
}

int64_t take_varint(std::string_view& bytes) {
  try {
    const char* position = bytes.data();
    const uint64_t value = protozero::decode_varint(&position, position + bytes.size());
    bytes.remove_prefix(position - bytes.data());
    return static_cast<int64_t>(value);
  } catch (const protozero::exception&) {
    fail("a number is incomplete");
  }
}

}  // namespace octavo
