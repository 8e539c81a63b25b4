#include "octavo/formats/onnx/read/tensors.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "octavo/base/file.h"
#include "octavo/base/text.h"
#include "octavo/formats/common/wire.h"
#include "octavo/tensor/elements.h"

namespace octavo::onnx {
namespace {

namespace fs = std::filesystem;

/// How much of a tensor is resident twice while it is copied.
constexpr size_t kCopyChunk = size_t{8} << 20;
/// A sparse tensor's size is not bounded by the file's.
constexpr int64_t kMaxSparseElements = int64_t{1} << 28;

struct TensorMessage {
  int64_t type_code = 0;
  Shape shape;
  std::vector<std::string_view> raw;  ///< Pieces of the elements' own bytes.
  std::vector<std::string_view> varints;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

TensorMessage parse_tensor(std::string_view message) {
  namespace f = field::tensor;
  TensorMessage tensor;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case f::kDims: fields.append_to(tensor.shape); break;
      case f::kType: tensor.type_code = fields.integer(); break;
      case f::kRaw:
      case f::kFloats:
      case f::kDoubles: tensor.raw.push_back(fields.numbers()); break;
      case f::kInt32s:
      case f::kInt64s:
      case f::kUint64s: tensor.varints.push_back(fields.numbers()); break;
      case f::kLocation: tensor.is_external = fields.integer() == kExternalLocation; break;
      case f::kExternal: tensor.external.insert(fields.entry()); break;
      default: break;
    }
  }
  return tensor;
}

uint64_t bytes_needed(DType dtype, const Shape& shape) {
  return static_cast<uint64_t>(element_count(shape)) * size_of(dtype);
}

void expect_bytes(DType dtype, const Shape& shape, uint64_t found) {
  if (found != bytes_needed(dtype, shape)) {
    fail("{}{} needs {} bytes of data, but has {}; the file is damaged", to_string(dtype),
         to_string(shape), bytes_needed(dtype, shape), found);
  }
}

Tensor from_raw(DType dtype, const TensorMessage& message, bool is_mapped) {
  uint64_t found = 0;
  for (const std::string_view piece : message.raw) found += piece.size();
  expect_bytes(dtype, message.shape, found);
  Tensor tensor(dtype, message.shape);
  std::byte* next = tensor.data();
  for (const std::string_view piece : message.raw) {
    for (size_t done = 0; done < piece.size(); done += kCopyChunk) {
      const std::string_view chunk = piece.substr(done, kCopyChunk);
      std::memcpy(next, chunk.data(), chunk.size());
      next += chunk.size();
      if (is_mapped) MappedFile::evict(chunk);
    }
  }
  return tensor;
}

/// Each varint holds one element's bits.
Tensor from_varints(DType dtype, const TensorMessage& message, bool is_mapped) {
  const size_t width = size_of(dtype);
  uint64_t count = 0;
  for (const std::string_view piece : message.varints) {
    count += std::ranges::count_if(piece, [](char byte) { return (byte & 0x80) == 0; });
  }
  expect_bytes(dtype, message.shape, count * width);
  Tensor tensor(dtype, message.shape);
  std::byte* next = tensor.data();
  for (const std::string_view piece : message.varints) {
    for (std::string_view rest = piece; !rest.empty(); next += width) {
      const int64_t bits = take_varint(rest);
      std::memcpy(next, &bits, width);
    }
    if (is_mapped) MappedFile::evict(piece);
  }
  return tensor;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// A model may be a link, as in Hugging Face's cache, so the folder of its target counts as its
/// own.
fs::path find_data_file(std::string_view location, const fs::path& model) {
  if (model.empty()) fail("its data is in another file, which a model in memory cannot have");
  const fs::path relative(location);
  if (location.empty() || location.find('\0') != std::string_view::npos || relative.is_absolute() ||
      std::ranges::find(relative, "..") != relative.end()) {
    fail("its data file '{}' must be a relative path inside the model's folder", relative.c_str());
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model, error).parent_path(), error);
  const fs::path target_folder = fs::canonical(model, error).parent_path();
  fs::path file = fs::canonical(folder / relative, error);
  if (error) file = fs::canonical(target_folder / relative, error);
  if (error) {
    fail("its data is in the separate file '{}', which cannot be opened ({}); copy that file too",
         (folder / relative).string(), error.message());
  }
  if (!is_inside(file, folder) && !is_inside(file, target_folder)) {
    fail("its data file '{}' is a link that leaves the model's folder; copy the file there instead",
         location);
  }
  return file;
}

uint64_t external_number(const TensorMessage& message, std::string_view key, uint64_t fallback) {
  const auto entry = message.external.find(key);
  if (entry == message.external.end()) return fallback;
  const auto value = parse_number<uint64_t>(entry->second);
  if (!value) fail("the {} of its data is '{}', not a number of bytes", key, entry->second);
  return *value;
}

Tensor from_external_file(DType dtype, const TensorMessage& message, const fs::path& model) {
  const auto location = message.external.find("location");
  if (location == message.external.end()) fail("its data is in another file, which is not named");
  const InputFile file(find_data_file(location->second, model));
  const uint64_t offset = external_number(message, "offset", 0);
  const uint64_t length = external_number(message, "length", bytes_needed(dtype, message.shape));
  expect_bytes(dtype, message.shape, length);
  if (offset > file.size() || length > file.size() - offset) {
    fail(
        "its data file '{}' is cut off or belongs to another model: it has {} bytes, and {} are "
        "needed at offset {}",
        location->second, file.size(), length, offset);
  }
  Tensor tensor(dtype, message.shape);
  file.read(offset, {tensor.data(), tensor.byte_size()});
  return tensor;
}

Tensor decode_dense(std::string_view bytes, const fs::path& model) {
  const TensorMessage message = parse_tensor(bytes);
  const DType dtype = dtype_of_code(message.type_code);
  Tensor tensor;
  if (message.is_external) {
    tensor = from_external_file(dtype, message, model);
  } else {
    const bool is_mapped = !model.empty();
    tensor = message.varints.empty() ? from_raw(dtype, message, is_mapped)
                                     : from_varints(dtype, message, is_mapped);
  }
  normalize_bools(tensor);
  return tensor;
}

Tensor decode_sparse(std::string_view message, const fs::path& model) {
  namespace f = field::sparse_tensor;
  Tensor values;
  std::vector<int64_t> indices;
  Shape shape;
  for (Fields fields(message); fields.next();) {
    switch (fields.number()) {
      case f::kValues: values = decode_dense(fields.bytes(), model); break;
      case f::kIndices: indices = to_vector<int64_t>(decode_dense(fields.bytes(), model)); break;
      case f::kDims: fields.append_to(shape); break;
      default: break;
    }
  }
  if (element_count(shape) > kMaxSparseElements) {
    unsupported("a sparse tensor of shape {} is too large to make dense", to_string(shape));
  }
  // Each value has one index into the flattened tensor, or one for each axis.
  const Shape limits = std::ssize(indices) == values.size() ? Shape{element_count(shape)} : shape;
  if (std::ssize(indices) != values.size() * std::ssize(limits)) {
    fail("it has {} sparse values but {} indices", values.size(), indices.size());
  }
  Tensor dense = Tensor::zeros(values.dtype(), shape);
  const size_t width = size_of(values.dtype());
  auto index = indices.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t limit : limits) {
      if (*index < 0 || *index >= limit) fail("the sparse index {} is out of range", *index);
      position = (position * limit) + *index++;
    }
    std::memcpy(dense.data() + (position * width), values.data() + (i * width), width);
  }
  return dense;
}

/// The names of the files that tensors point to.
struct Locations {
  void add(const StoredTensor& stored) {
    if (!stored.sparse) {
      TensorMessage message = parse_tensor(stored.message);
      if (message.is_external) names.insert(message.external["location"]);
      return;
    }
    for (Fields fields(stored.message); fields.next();) {
      if (fields.number() != field::sparse_tensor::kDims) add(StoredTensor{fields.bytes()});
    }
  }
  void add(const std::vector<Attribute>& attributes) {
    for (const Attribute& attribute : attributes) {
      add(attribute.tensor);
      for (const GraphMessage& graph : attribute.graphs) add(graph);
    }
  }
  void add(const GraphMessage& graph) {
    for (const auto& [name, tensor] : graph.initializers) add(tensor);
    for (const NodeMessage& node : graph.nodes) add(node.attributes);
  }

  std::set<std::string_view> names;
};

}  // namespace

void add_data_files(const ModelMessage& model, const fs::path& path, std::vector<fs::path>& files) {
  Locations locations;
  locations.add(model.graph);
  for (const auto& [name, function] : model.functions) {
    locations.add(function.body);
    locations.add(function.defaults);
  }
  for (const std::string_view location : locations.names) {
    try {
      const fs::path file = find_data_file(location, path);
      files.push_back(InputFile(file).path());
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): decoding reports one in use.
    }
  }
}

Tensor decode_tensor(const StoredTensor& stored, const fs::path& model) {
  return stored.sparse ? decode_sparse(stored.message, model) : decode_dense(stored.message, model);
}

}  // namespace octavo::onnx
