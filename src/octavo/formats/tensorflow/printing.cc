// Assert, Print and PrintV2. The graph has no strings, so their text becomes an op::Message.
#include <algorithm>

#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/declarations.h"
#include "octavo/formats/tensorflow/importer.h"
#include "octavo/formats/tensorflow/node_reader.h"

namespace octavo::tensorflow {
namespace {

constexpr int64_t kStringCode = 7;
/// Stands for what cannot be computed.
constexpr std::string_view kUnknown = "?";

int summarize_of(NodeReader& node) {
  return static_cast<int>(std::clamp<int64_t>(node.integer("summarize", 3), -1, INT32_MAX));
}

class MessageWriter {
 public:
  MessageWriter(Importer& importer, Scope& scope, Term condition)
      : importer_(importer), graph_(importer.graph()), scope_(scope), operands_{condition.id()} {}

  void add_assert(const Step& step) {
    NodeReader node = reader_of(step);
    message_.summarize = summarize_of(node);
    add_bracketed(step, " ");
    add(op::Assert{message_}, step);
  }

  void add_print(const Step& step) {
    NodeReader node = reader_of(step);
    message_.summarize = summarize_of(node);
    add_text(node.text("message", ""));
    add_bracketed(step, "");
    add_text("\n");
    add(op::Print{message_, false, node.integer("first_n", -1)}, step);
  }

  /// The engine writes no files and has no log, so other streams become stderr.
  void add_print_v2(const Step& step) {
    NodeReader node = reader_of(step);
    add_string(step.inputs.front());
    add_text(node.text("end", "\n"));
    add(op::Print{message_, node.text("output_stream", "stderr") == "stdout"}, step);
  }

 private:
  NodeReader reader_of(const Step& step) const { return {scope_.site.builder(), *step.node, {}}; }
  void add(Op op, const Step& step) {
    scope_.site.builder().add(std::move(op), operands_, step.name);
  }
  void add_text(std::string_view text) { message_.pieces.back() += text; }

  void add_bracketed(const Step& step, std::string_view gap) {
    for (size_t i = 1; i < step.inputs.size(); ++i) {
      add_text(i > 1 ? gap : "");
      add_text("[");
      add_string(step.inputs[i]);
      add_text("]");
    }
  }

  /// What `add_value` takes, or the result of a StringFormat.
  void add_string(Edge edge) {
    const Edge origin = importer_.origin(edge);
    const Step& step = graph_[origin.step];
    if (step.node->op != "StringFormat" || importer_.is_fed(origin)) return add_value(edge, "");
    NodeReader node = reader_of(step);
    // A message has one way to show tensors, and a later one must not change an earlier one's.
    const op::Message before = std::exchange(message_, {message_.pieces, summarize_of(node), true});
    if (operands_.size() > 1) message_ = before;
    std::string_view text = node.text("template", "%s");
    const std::string_view mark = node.text("placeholder", "%s");
    for (const Edge input : step.inputs) {
      const size_t at = text.find(mark);
      if (at == std::string_view::npos) break;
      add_text(text.substr(0, at));
      add_value(input, "\"");
      text.remove_prefix(at + mark.size());
    }
    add_text(text);
  }

  /// A tensor of numbers, or a constant string.
  void add_value(Edge edge, std::string_view quote) {
    const Binding binding = importer_.evaluate(scope_, edge);
    if (binding.stored != Binding::kNone && graph_[binding.stored].role == Role::Constant &&
        declared_type(*graph_[binding.stored].node) == kStringCode) {
      return add_strings(*graph_[binding.stored].node, quote);
    }
    const Binding found = importer_.loaded(binding);
    if (!found.is_known || !found.value) return add_text(kUnknown);
    operands_.push_back(scope_.site.here(*found.value).id());
    message_.pieces.emplace_back();
  }

  void add_strings(const NodeDef& constant, std::string_view quote) {
    const std::string_view tensor = constant.get("value", AttributeKind::Constant).bytes();
    const bool is_scalar = shape_of_tensor(tensor).empty();
    if (is_scalar && message_.summarize == 0) return add_text("...");
    if (is_scalar) quote = "";
    std::string text;
    for (const std::string_view string : decode_strings(tensor)) {
      text += fmt::format("{}{}{}{}", text.empty() ? "" : " ", quote, string, quote);
    }
    add_text(quote.empty() ? text : "[" + text + "]");
  }

  Importer& importer_;
  const FlatGraph& graph_;
  Scope& scope_;
  op::Message message_;
  std::vector<ValueId> operands_;
};

}  // namespace

void read_message(Importer& importer, Scope& scope, const Step& step, Term condition) {
  MessageWriter writer(importer, scope, condition);
  if (step.node->op == "Assert") {
    writer.add_assert(step);
  } else if (step.node->op == "Print") {
    writer.add_print(step);
  } else {
    writer.add_print_v2(step);
  }
}

}  // namespace octavo::tensorflow
