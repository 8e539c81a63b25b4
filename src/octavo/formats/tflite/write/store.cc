// The bytes of a Model. The FlatBuffer is built without the constants, whose elements then follow
// it in the file, one tensor at a time. Offsets in a FlatBuffer point forwards, so to a reader they
// are part of it.
#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/base/file.h"
#include "octavo/base/integer.h"
#include "octavo/formats/tflite/write/kernels.h"
#include "octavo/formats/tflite/write/model.h"
#include "octavo/reference/strided.h"
#include "octavo/tensor/elements.h"

namespace octavo::tflite::writing {
namespace {

using flatbuffers::Offset;

constexpr int64_t kAlignment = 16;
/// The length that a FlatBuffers vector starts with.
constexpr int64_t kLengthBytes = 4;
/// With more bytes of constants than this, the FlatBuffer might pass its limit of 2 GB.
constexpr int64_t kMostInside = (int64_t{1} << 31) - (int64_t{1} << 26);
/// Sizes, axes and the like stay inside even then.
constexpr int64_t kSmallBuffer = 256;

struct Buffer {
  Contents contents;
  DType dtype = DType::UInt8;

  int64_t size() const { return contents.source.size() * static_cast<int64_t>(size_of(dtype)); }
  Tensor elements() const {
    const auto& [source, permutation] = contents;
    return cast(permutation.empty() ? source : reference::transposed(source, permutation), dtype);
  }
};

bool hold_the_same(const Buffer& a, const Buffer& b) {
  const auto& [source, permutation] = a.contents;
  const Tensor& other = b.contents.source;
  return a.dtype == b.dtype && source.dtype() == other.dtype() &&
         permutation == b.contents.permutation &&
         (permutation.empty() || source.shape() == other.shape()) &&
         bytes_of(source) == bytes_of(other);
}

class Storer {
 public:
  void store(const Model& model, const std::filesystem::path& path) {
    build(model);
    const std::vector<Placed> placed = place_buffers();
    OutputFile file(path);
    file.write(std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize())));
    for (const auto& [buffer, position] : placed) {
      std::string lead(position - file.size(), '\0');
      const auto length = static_cast<uint32_t>(is_inside(*buffer) ? buffer->size() : 0);
      std::memcpy(&lead[lead.size() - kLengthBytes], &length, kLengthBytes);
      file.write(lead);
      file.write(bytes_of(buffer->elements()));
    }
    // XNNPACK reads a little past the end of a tensor.
    file.write(std::string(4 * kAlignment, '\0'));
    file.commit();
  }

 private:
  struct Placed {
    const Buffer* buffer = nullptr;
    int64_t position = 0;
  };

  bool is_inside(const Buffer& buffer) const {
    return total_size_ <= kMostInside || buffer.size() <= kSmallBuffer;
  }

  /// The buffer's index in the file, where 0 is the empty one.
  uint32_t add_buffer(const Buffer& buffer) {
    constexpr size_t kHashedBytes = 4096;
    if (buffer.size() == 0) return 0;
    const std::string_view start = bytes_of(buffer.contents.source).substr(0, kHashedBytes);
    std::vector<uint32_t>& alike = buffers_by_hash_[std::hash<std::string_view>()(start)];
    for (const uint32_t index : alike) {
      if (hold_the_same(buffers_[index - 1], buffer)) return index;
    }
    buffers_.push_back(buffer);
    total_size_ += buffer.size() + (2 * kAlignment);
    return alike.emplace_back(buffers_.size());
  }

  Offset<flatbuffers::Vector<int32_t>> ints(const Shape& values) {
    return builder_.CreateVector(std::vector<int32_t>(values.begin(), values.end()));
  }

  Offset<fb::Scales> build(const Quantization& quantization) {
    std::vector<float> scales;
    std::vector<int64_t> zero_points;
    for (const Affine& channel : quantization.channels) {
      scales.push_back(channel.scale);
      zero_points.push_back(channel.zero_point);
    }
    return fb::CreateScalesDirect(builder_, &scales, &zero_points, fb::ScaleScheme::NONE, 0,
                                  quantization.axis);
  }

  Offset<fb::TensorDef> build(const TensorDef& tensor) {
    const Form& form = tensor.form;
    if (!std::ranges::all_of(form.sample,
                             [](int64_t size) { return std::in_range<int32_t>(size); })) {
      unsupported("TFLite holds sizes in 32 bits, and '{}' has the shape {}; write ONNX instead",
                  tensor.name, to_string(form.sample));
    }
    const auto sample = ints(form.sample);
    const auto signature = form.shape == form.sample ? 0 : ints(form.shape);
    const auto name = builder_.CreateString(tensor.name);
    const auto scales = form.scales ? build(*form.scales) : 0;
    const uint32_t buffer = tensor.contents ? add_buffer({*tensor.contents, form.dtype}) : 0;
    return fb::CreateTensorDef(builder_, sample,
                               element_type(form.dtype).value_or(fb::ElementType{}), buffer, name,
                               scales, false, 0, signature, true);
  }

  /// Gives the operation's subgraphs their places in the file.
  Options call(const Operation& operation) {
    const size_t first = subgraphs_.size();
    for (const Subgraph& callee : operation.callees) subgraphs_.push_back(&callee);
    return operation.code == fb::OpCode::IF
               ? options(fb::Options::If, fb::CreateIfOptions, first, first + 1)
               : options(fb::Options::While, fb::CreateWhileOptions, first, first + 1);
  }

  Offset<fb::OperatorDef> build(const Subgraph& subgraph, const Operation& operation) {
    const std::pair kind(operation.code, version_of(subgraph, operation));
    const auto index = static_cast<uint32_t>(std::ranges::find(kinds_, kind) - kinds_.begin());
    if (index == kinds_.size()) kinds_.push_back(kind);
    const Options options = operation.callees.empty() ? operation.options : call(operation);
    const Offset<void> table = options.build ? options.build(builder_) : 0;
    return fb::CreateOperatorDefDirect(builder_, index, &operation.inputs, &operation.outputs,
                                       options.type, table);
  }

  Offset<fb::Subgraph> build(const Subgraph& subgraph) {
    std::vector<Offset<fb::TensorDef>> tensors;
    tensors.reserve(subgraph.tensors.size());
    for (const TensorDef& tensor : subgraph.tensors) tensors.push_back(build(tensor));
    std::vector<Offset<fb::OperatorDef>> operators;
    operators.reserve(subgraph.operations.size());
    for (const Operation& operation : subgraph.operations) {
      operators.push_back(build(subgraph, operation));
    }
    return fb::CreateSubgraphDirect(builder_, &tensors, &subgraph.inputs, &subgraph.outputs,
                                    &operators, subgraph.key.c_str());
  }

  Offset<fb::SignatureDef> build_signature(const Subgraph& subgraph, size_t index) {
    const auto ports = [&](const Slots& slots) {
      std::vector<Offset<fb::SignaturePort>> list;
      for (const Slot slot : slots) {
        const auto name = builder_.CreateString(subgraph.tensors[slot].name);
        list.push_back(fb::CreateSignaturePort(builder_, name, slot));
      }
      return list;
    };
    const auto inputs = ports(subgraph.inputs);
    const auto outputs = ports(subgraph.outputs);
    return fb::CreateSignatureDefDirect(builder_, &inputs, &outputs, subgraph.key.c_str(), index);
  }

  std::vector<Offset<fb::MetadataEntry>> build_metadata(std::map<std::string, std::string> texts) {
    Release oldest;
    for (const auto& [code, version] : kinds_) oldest = std::max(oldest, release_of(code, version));
    // Tools overwrite this entry in place, and expect room for it.
    std::string& release = texts["min_runtime_version"] = to_string(oldest);
    release.resize(kAlignment);
    if (total_size_ > kMostInside) texts["buffer_location"] = "outside flatbuffers";
    std::vector<Offset<fb::MetadataEntry>> entries;
    for (const auto& [name, text] : texts) {
      const Tensor bytes = Tensor::vector(std::vector<uint8_t>(text.begin(), text.end()));
      entries.push_back(
          fb::CreateMetadataEntryDirect(builder_, name.c_str(), add_buffer({{bytes}})));
    }
    return entries;
  }

  void build(const Model& model) {
    std::vector<Offset<fb::Subgraph>> subgraphs;
    std::vector<Offset<fb::SignatureDef>> signatures;
    for (const Subgraph& subgraph : model.subgraphs) {
      signatures.push_back(build_signature(subgraph, subgraphs_.size()));
      subgraphs_.push_back(&subgraph);
    }
    while (subgraphs.size() < subgraphs_.size()) {
      subgraphs.push_back(build(*subgraphs_[subgraphs.size()]));
    }
    std::vector<Offset<fb::OperatorKind>> kinds;
    kinds.reserve(kinds_.size());
    for (const auto& [code, version] : kinds_) {
      const auto short_code = std::min(code, fb::OpCode::PLACEHOLDER_FOR_GREATER_OP_CODES);
      kinds.push_back(
          fb::CreateOperatorKind(builder_, static_cast<int8_t>(short_code), 0, version, code));
    }
    const auto metadata = build_metadata(model.metadata);
    // These two stand in for the places that `place_buffers` fills in.
    const auto no_data = builder_.CreateVector(std::vector<uint8_t>());
    constexpr uint64_t kNoOffset = 1;
    std::vector buffers = {fb::CreateBuffer(builder_)};
    for (const Buffer& buffer : buffers_) {
      buffers.push_back(is_inside(buffer)
                            ? fb::CreateBuffer(builder_, no_data)
                            : fb::CreateBuffer(builder_, 0, kNoOffset, buffer.size()));
    }
    fb::FinishModelBuffer(
        builder_, fb::CreateModelDirect(builder_, kFormatVersion, &kinds, &subgraphs, "Octavo",
                                        &buffers, &metadata, &signatures));
  }

  /// Chooses where each buffer's elements go in the file, and points the FlatBuffer there.
  std::vector<Placed> place_buffers() {
    uint8_t* const start = builder_.GetBufferPointer();
    const auto& tables = *fb::GetModel(start)->buffers();
    std::vector<Placed> placed;
    int64_t end = builder_.GetSize();
    for (const bool inside : {true, false}) {
      for (uint32_t i = 0; i < buffers_.size(); ++i) {
        if (is_inside(buffers_[i]) != inside) continue;
        const int64_t position = round_up(end + kLengthBytes, kAlignment);
        const auto* table = reinterpret_cast<const flatbuffers::Table*>(tables[i + 1]);
        const int64_t field =
            table->GetAddressOf(inside ? fb::Buffer::VT_DATA : fb::Buffer::VT_OFFSET) - start;
        if (inside) {
          flatbuffers::WriteScalar<uint32_t>(start + field, position - kLengthBytes - field);
        } else {
          flatbuffers::WriteScalar<uint64_t>(start + field, position);
        }
        placed.push_back({&buffers_[i], position});
        end = position + buffers_[i].size();
      }
    }
    return placed;
  }

  flatbuffers::FlatBufferBuilder builder_;
  /// In the file's order. It grows as they are built.
  std::vector<const Subgraph*> subgraphs_;
  std::vector<Buffer> buffers_;
  std::unordered_map<size_t, std::vector<uint32_t>> buffers_by_hash_;
  int64_t total_size_ = 0;
  /// Operators and their versions.
  std::vector<std::pair<fb::OpCode, int>> kinds_;
};

}  // namespace

std::optional<fb::ElementType> element_type(DType dtype) {
  const auto* row = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (row == kTypeCodes.end() || dtype == DType::BFloat16) return {};
  return row->code;
}

void store(const Model& model, const std::filesystem::path& path) { Storer().store(model, path); }

}  // namespace octavo::tflite::writing
