#include "octavo/model.h"

#include <utility>

#include "octavo/api/layers.h"
#include "octavo/ir/text.h"

namespace octavo {

Model::Model(Graph graph, std::optional<quantizer::Report> report)
    : graph_(std::make_shared<const Graph>(std::move(graph))), report_(std::move(report)) {}

std::vector<TensorInfo> Model::inputs() const { return graph_->input_infos(); }

std::vector<TensorInfo> Model::outputs() const { return graph_->output_infos(); }

std::vector<Layer> Model::layers() const { return list_layers(*graph_); }

std::vector<UnsupportedNode> Model::unsupported() const {
  std::vector<UnsupportedNode> nodes;
  for (const Node& node : graph_->nodes()) {
    const auto* opaque = node.as<op::Opaque>();
    if (opaque != nullptr && !opaque->reason.empty()) {
      nodes.push_back({node.name, opaque->foreign_op, opaque->reason});
    }
  }
  return nodes;
}

const std::map<std::string, std::string>& Model::metadata() const { return graph_->metadata; }

std::string Model::text() const { return to_text(*graph_); }

}  // namespace octavo
