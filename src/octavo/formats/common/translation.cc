#include "octavo/formats/common/translation.h"

#include "octavo/base/error.h"

namespace octavo {

void name_intermediates(Graph& graph, ValueId first) {
  for (ValueId value = first; value < std::ssize(graph.values()); ++value) {
    const Node* producer = graph.producer(value);
    graph.rename(value, fmt::format("{}/{}", graph.value(value).name,
                                    producer != nullptr ? op_name(producer->op) : "value"));
  }
}

std::string_view cause_of(const Error& error, std::string_view node) {
  const std::string label = fmt::format("'{}': ", node);
  const std::string_view message = error.what();
  const size_t at = message.find(label);
  return at == std::string_view::npos ? message : message.substr(at + label.size());
}

}  // namespace octavo
