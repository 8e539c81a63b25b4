// The ops on sequences and optional values, and the table of all ops that take a Call.
#include "octavo/base/error.h"
#include "octavo/formats/onnx/read/control/control.h"
#include "octavo/formats/onnx/read/control/move_axis.h"

namespace octavo::onnx {
namespace {

using Form = ListType::Form;

/// A longer list of parts is made by a loop.
constexpr int64_t kMostSeparateItems = 256;

Binding bind_list(List list, DType file_type) {
  if (widened(file_type) != list.dtype) file_type = list.dtype;
  return {.file_type = file_type, .list = std::move(list)};
}

Results sequence_empty(Call& call) {
  const DType dtype = dtype_of_code(call.node.integer("dtype", type_code(DType::Float32)));
  return {bind_list(list_of({}, widened(dtype)), dtype)};
}

Results sequence_construct(Call& call) {
  const Terms items = call.node.inputs();
  return {bind_list(list_of(items, items[0].dtype()), call.node.file_type(0))};
}

Results sequence_length(Call& call) { return {bind(length_of(call.scope.builder, call.list(0)))}; }

Results sequence_at(Call& call) {
  return {bind(item_at(call.scope.builder, call.list(0), call.node.input(1)), call.input(0))};
}

Results sequence_insert(Call& call) {
  const List longer =
      with_item(call.scope.builder, call.list(0), call.node.input(1), call.node.optional_input(2));
  return {bind_list(longer, call.node.file_type(1))};
}

Results sequence_erase(Call& call) {
  const Term last = call.node.constant(Tensor::scalar(int64_t{-1}));
  const Term position = call.node.optional_input(1).value_or(last);
  return {
      bind_list(without_item(call.scope.builder, call.list(0), position), call.input(0).file_type)};
}

Results concat_from_sequence(Call& call) {
  const Term whole = joined(call.scope.builder, call.list(0), call.node.integer("axis"),
                            call.node.flag("new_axis"));
  return {bind(whole, call.input(0))};
}

/// The parts of `x` between neighbours in the vector `bounds`.
List parts_between(Term x, int axis, Term bounds) {
  const Dim count = bounds.dim(0) - 1;
  if (count.is_constant() && count.constant() <= kMostSeparateItems) {
    Terms items;
    for (int64_t i = 0; i < count.constant(); ++i) {
      items.push_back(x.slice(axis, entry(bounds, i), entry(bounds, i + 1)));
    }
    return list_of(items, x.dtype());
  }
  const auto part = [&](BodyBuilder& body, Term index) -> Terms {
    const Term all(body, body.capture(bounds.id()));
    const Term at = index.unsqueeze({0});
    return {Term(body, body.capture(x.id())).slice(axis, all.gather(0, at), all.gather(0, at + 1))};
  };
  return collect((bounds.size(0) - 1).scalar(), part).front();
}

List split_into_list(NodeReader& node) {
  const Term x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const bool keep_dims = node.flag("keepdims", true);
  const std::optional<Term> given = node.optional_input(1);
  if (!given)
    return list_of_rows(
        move_axis(x, axis, 0).unsqueeze(axis_range(axis + 1, axis + (keep_dims ? 2 : 1))));
  const Term split = given->cast(DType::Int64);
  const Term size = x.size(axis).scalar();
  const Term zero = split.like(0);
  if (split.rank() == 0) {
    require(less(zero, split), "the size of a part must be above 0");
    return parts_between(x, axis, zero.apply(op::Range{}, {size + split, split}));
  }
  const Term bounds = concat({x.ints({0}), split}).apply(op::CumSum{});
  require(less_equal(zero, split), "the size of a part is below 0");
  require(equal(split.reduce(op::Reduce::Kind::Sum, {0}), size), "its parts do not add up");
  return parts_between(x, axis, bounds);
}

Results split_to_sequence(Call& call) {
  return {bind_list(split_into_list(call.node), call.node.file_type(0))};
}

Results optional(Call& call) {
  call.node.ignore("type");
  const bool is_given =
      call.node.input_count() > 0 && !call.scope.is_omitted(call.message.inputs[0]);
  return {is_given ? call.input(0) : Binding{.is_absent = true}};
}

Results optional_has_element(Call& call) {
  return {bind(call.node.constant(Tensor::scalar(!optional(call).front().is_absent)))};
}

Results optional_get_element(Call& call) {
  if (call.input(0).is_absent) fail("the optional value is empty");
  return {call.input(0)};
}

}  // namespace

Results read_sequence_map(Call& call) {
  Builder& outer = call.scope.builder;
  const GraphMessage& graph = call.node.graph("body");
  const List first = call.list(0);
  const Results inputs = call.inputs_from(0);
  const Term count = length_of(outer, first);
  for (const Binding& other : std::span(inputs).subspan(1)) {
    if (!other.list) continue;
    require(equal(count, length_of(outer, *other.list)), "its sequences differ in length");
  }
  Results outputs(graph.outputs.size());
  const auto apply = [&](Results given, Term index, Scope scope) {
    Builder& builder = scope.builder;
    for (Binding& input : given) {
      if (input.list) input = bind(item_at(builder, *input.list, index), input);
    }
    outputs = import_body(graph, given, std::move(scope));
    Terms items;
    for (const Binding& output : outputs) items.push_back(term_of(builder, output));
    return items;
  };

  std::vector<List> lists(outputs.size());
  if (first.form == Form::Items) {
    for (int64_t i = 0; i < std::ssize(first.parts); ++i) {
      const Terms items = apply(inputs, count.tensor(Tensor::scalar(i)), call.scope.inlined());
      for (size_t k = 0; k < items.size(); ++k) lists[k] = with_item(outer, lists[k], items[k], {});
    }
  } else {
    lists = collect(count, [&](BodyBuilder& body, Term index) {
      Results given;
      for (const Binding& input : inputs) given.push_back(captured(body, input));
      return apply(given, index, call.scope.inside(body));
    });
  }
  for (size_t k = 0; k < lists.size(); ++k) outputs[k] = bind_list(lists[k], outputs[k].file_type);
  return outputs;
}

ReadControl find_control(std::string_view name) {
  static const std::map<std::string_view, ReadControl> kAll = {
      {"ConcatFromSequence", concat_from_sequence},
      {"If", read_if},
      {"Loop", read_loop},
      {"Optional", optional},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", optional_has_element},
      {"Scan", read_scan},
      {"SequenceAt", sequence_at},
      {"SequenceConstruct", sequence_construct},
      {"SequenceEmpty", sequence_empty},
      {"SequenceErase", sequence_erase},
      {"SequenceInsert", sequence_insert},
      {"SequenceLength", sequence_length},
      {"SequenceMap", read_sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
  const auto row = kAll.find(name);
  return row == kAll.end() ? nullptr : row->second;
}

}  // namespace octavo::onnx
