#include "octavo/data/pipeline/stored.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "octavo/base/checksum.h"
#include "octavo/base/error.h"
#include "octavo/data/readers/text.h"

namespace octavo::data {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;
constexpr int kMaxNesting = 8;
constexpr auto kPlacements = std::to_array<std::string_view>({"cpu", "mixed", "gpu"});
constexpr auto kPolicies = std::to_array<std::string_view>({"fill", "drop", "partial"});

template <class Enum>
Enum parse_word(std::string_view what, std::string_view word,
                std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) {
    fail("{} must be one of {}, found '{}'", what, list_of({words.begin(), words.end()}), word);
  }
  return static_cast<Enum>(found - words.begin());
}

Json json_of(Port port) { return {{"node", port.node}, {"output", port.output}}; }

template <class T>
Json json_of(const std::vector<T>& values) {
  Json list = Json::array();
  for (const T& value : values) {
    if constexpr (std::is_same_v<T, Port>) {
      list.push_back(json_of(value));
    } else {
      list.push_back(value);
    }
  }
  return list;
}

/// All that decides what the batches hold.
Json content_of(const Definition& definition) {
  Json nodes = Json::array();
  for (const Node& node : definition.nodes) {
    if (node.feed) {
      unsupported("a pipeline with an external_source cannot be stored, since its source is code");
    }
    Json arguments = Json::object();
    for (const auto& [name, argument] : node.arguments) {
      arguments[name] =
          std::visit([](const auto& value) { return json_of(value); }, argument.value);
    }
    nodes.push_back({{"op", node.op},
                     {"device", to_string(node.device)},
                     {"inputs", json_of(node.inputs)},
                     {"arguments", std::move(arguments)}});
  }
  return {{"batch_size", definition.batch_size},
          {"seed", definition.seed},
          {"nodes", std::move(nodes)},
          {"outputs", json_of(definition.outputs)}};
}

template <class T>
T integer_at(const Json& json, const char* key) {
  const Json& value = json.at(key);
  if (!value.is_number_integer() || !std::in_range<T>(value.get<int64_t>())) {
    fail("expected a whole number for '{}', found {}", key, value.dump());
  }
  return value.get<T>();
}

Port port_of(const Json& json) {
  return {integer_at<int>(json, "node"), integer_at<int>(json, "output")};
}

std::vector<Port> ports_of(const Json& list) {
  std::vector<Port> ports;
  for (const Json& port : list) ports.push_back(port_of(port));
  return ports;
}

Argument argument_of(const Json& json) {
  if (json.is_object()) return port_of(json);
  const Json list = json.is_array() ? json : Json::array({json});
  if (!list.empty() && list.front().is_string()) return list.get<std::vector<std::string>>();
  return list.get<std::vector<double>>();
}

Definition definition_of(const Json& json) {
  Definition definition{.batch_size = integer_at<int64_t>(json, "batch_size"),
                        .num_threads = integer_at<int>(json, "num_threads"),
                        .seed = integer_at<int64_t>(json, "seed"),
                        .prefetch_queue_depth = integer_at<int>(json, "prefetch_queue_depth"),
                        .device_id = integer_at<int>(json, "device_id"),
                        .skip_errors = json.at("skip_errors").get<bool>(),
                        .outputs = ports_of(json.at("outputs"))};
  if (const Json& policy = json.at("last_batch_policy"); !policy.is_null()) {
    definition.last_batch_policy = parse_last_batch_policy(policy.get<std::string>());
  }
  for (const Json& stored : json.at("nodes")) {
    Node node{.op = stored.at("op").get<std::string>(),
              .inputs = ports_of(stored.at("inputs")),
              .device = parse_placement(stored.at("device").get<std::string>())};
    for (const auto& [name, value] : stored.at("arguments").items()) {
      node.arguments.emplace(name, argument_of(value));
    }
    definition.add(std::move(node));
  }
  return definition;
}

std::string key_of(std::string_view kind) { return fmt::format("octavo_{}", kind); }

/// Checks the kind and version of `text`, and gives its JSON to `read`.
template <class Read>
auto read_stored(std::string_view kind, std::string_view text, const Read& read) {
  try {
    const Json json = Json::parse(text, [&](int depth, Json::parse_event_t, Json&) {
      if (depth > kMaxNesting) fail("the {} is damaged: it is nested too deeply", kind);
      return true;
    });
    if (!json.contains(key_of(kind))) fail("expected an Octavo {}, found other JSON", kind);
    if (const Json& version = json.at(key_of(kind)); version != kVersion) {
      unsupported("the {} has version {}, and this Octavo reads version {}; upgrade Octavo", kind,
                  version.dump(), kVersion);
    }
    return read(json);
  } catch (const Json::exception& error) {
    fail("this is not an Octavo {}, or it is damaged: {}", kind, error.what());
  }
}

}  // namespace

std::string to_string(Placement placement) {
  return std::string(kPlacements.at(static_cast<size_t>(placement)));
}

Placement parse_placement(std::string_view word) {
  return parse_word<Placement>("device", word, kPlacements);
}

std::string to_string(LastBatchPolicy policy) {
  return std::string(kPolicies.at(static_cast<size_t>(policy)));
}

LastBatchPolicy parse_last_batch_policy(std::string_view word) {
  return parse_word<LastBatchPolicy>("last_batch_policy", word, kPolicies);
}

std::string serialize(const Definition& definition) {
  Json json = content_of(definition);
  const auto& policy = definition.last_batch_policy;
  json.update({{key_of("pipeline"), kVersion},
               {"num_threads", definition.num_threads},
               {"prefetch_queue_depth", definition.prefetch_queue_depth},
               {"device_id", definition.device_id},
               {"last_batch_policy", policy ? Json(to_string(*policy)) : Json()},
               {"skip_errors", definition.skip_errors}});
  try {
    return json.dump(1) + "\n";
  } catch (const Json::exception&) {
    fail("cannot store a pipeline with a name that is not UTF-8; name such files in a file_list");
  }
}

Definition parse_definition(std::string_view text) {
  return read_stored("pipeline", text, definition_of);
}

bool is_definition(std::string_view text) {
  // An object's start, which no list of files has. Editors may put a byte order mark before it.
  for (const char mark : {'{', '"'}) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n\xef\xbb\xbf"), text.size()));
    if (!text.starts_with(mark)) return false;
    text.remove_prefix(1);
  }
  return true;
}

uint32_t fingerprint(const Definition& definition, const Program& program) {
  uint32_t sum =
      crc32c(content_of(definition).dump(-1, ' ', false, Json::error_handler_t::replace));
  for (const auto& [reader, first_output] : program.readers) {
    for (int64_t entry = 0; entry < reader.size; ++entry) sum = crc32c(reader.name(entry), sum);
  }
  return sum;
}

std::string write_checkpoint(uint32_t fingerprint, Position position) {
  const Json json = {{key_of("checkpoint"), kVersion},
                     {"fingerprint", fingerprint},
                     {"epoch", position.epoch},
                     {"offset", position.offset}};
  return json.dump();
}

Position read_checkpoint(std::string_view text, uint32_t fingerprint) {
  return read_stored("checkpoint", text, [&](const Json& json) {
    if (integer_at<uint32_t>(json, "fingerprint") != fingerprint) {
      fail(
          "the checkpoint is from a different pipeline: its ops, arguments, batch size, seed and "
          "files must all be the same");
    }
    const auto count_at = [&](const char* key) {
      return whole_number(key, json.at(key).get<double>(), 0, int64_t{1} << 53);
    };
    return Position{count_at("epoch"), count_at("offset")};
  });
}

}  // namespace octavo::data
