#include "octavo/formats/tensorflow/list_ops.h"

#include <map>

#include "octavo/base/error.h"
#include "octavo/formats/common/ports.h"
#include "octavo/formats/tensorflow/node_reader.h"
#include "octavo/formats/tensorflow/tensors.h"
#include "octavo/tensor/elements.h"

namespace octavo::tensorflow {
namespace {

/// One node, as the function that translates it sees it.
class ListNode : public NodeReader {
 public:
  ListNode(const NodeDef& node, const TensorsOrLists& operands, const Lists& all)
      : NodeReader(all.site().builder(), node, {}), lists(all), node_(node), operands_(operands) {
    // These only make TensorFlow check more, or repeat what the list knows.
    for (const std::string_view name : {"element_dtype", "dtype", "shape_type", "clear_after_read",
                                        "identical_element_shapes", "tensor_array_name"}) {
      ignore(name);
    }
  }

  const Lists& lists;

  Term tensor(int index) const {
    if (const auto* term = std::get_if<Term>(&operand(index))) return *term;
    unsupported("lists of lists are not supported");
  }
  Term number(int index) const { return tensor(index).scalar().cast(DType::Int64); }
  Term here(Term value) const { return lists.site().here(value); }

  List list(int index = 0) const {
    if (const auto* found = std::get_if<SharedList>(&operand(index))) return **found;
    fail("input {} must be a list", index + 1);
  }
  /// The list that a TensorArray op works on: its flow, the last input, or else as it was made.
  List array() const {
    const int last = static_cast<int>(operands_.size()) - 1;
    const List made = list();
    List flow = std::holds_alternative<Term>(operand(last)) ? made : list(last);
    flow.made = std::get<SharedList>(operand(0));
    return flow;
  }

  /// A list without writes.
  List made(std::string_view type_attribute, Term length) {
    return {widened(type(type_attribute)), length};
  }
  /// With what the input at `index` says of its elements. A scalar there says nothing.
  List shaped(List list, int index) const { return declared(std::move(list), tensor(index)); }
  /// The same for an attribute, which may leave out a `first` size.
  List shaped_by(List list, std::string_view attribute, const Shape& first = {}) {
    ignore(attribute);
    if (!has(attribute)) return list;
    std::optional<Shape> shape = parse_shape(node_.get(attribute, AttributeKind::Sizes).bytes());
    if (!shape) return list;
    shape->insert(shape->begin(), first.begin(), first.end());
    return declared(std::move(list), constant(Tensor::vector(*shape)));
  }

 private:
  const TensorOrList& operand(int index) const {
    if (index < 0 || index >= std::ssize(operands_)) fail("input {} is missing", index + 1);
    return operands_[index];
  }

  List declared(List list, Term shape) const {
    constexpr int64_t kMaxRank = 64;
    if (shape.rank() != 1 || !shape.dim(0).is_constant() || shape.dim(0).constant() > kMaxRank) {
      return list;
    }
    shape = shape.cast(DType::Int64).binary(BinaryKind::Max, lists.site().integer(kOpen));
    if (list.element_shape && same(list.element_shape->dim(0), shape.dim(0))) {
      shape = shape.binary(BinaryKind::Max, here(*list.element_shape));
    }
    list.element_shape = shape;
    return list;
  }

  const NodeDef& node_;
  const TensorsOrLists& operands_;
};

using Results = TensorsOrLists;

Results length_of(const ListNode& node, const List& list) {
  return {node.here(list.length).cast(DType::Int32)};
}

List with_element(const ListNode& node, List list, Term index, Term element, bool grows) {
  return node.lists.written(std::move(list), index.unsqueeze({0}), element.unsqueeze({0}), grows);
}

Results concatenation(const ListNode& node, const List& list) {
  const auto [rows, lengths] = node.lists.concatenated(list);
  return {rows, lengths};
}

/// `list`, with the parts of `rows` as its only elements.
Results split(const ListNode& node, List list, Term rows, Term lengths) {
  if (rows.rank() == 0 || lengths.rank() != 1) fail("expected rows, and a vector of lengths");
  const Term count = lengths.size(0).scalar();
  list = node.lists.emptied(std::move(list), count);
  list.writes = {writes_from(
      Terms{numbers_from(count.like(0), count), rows, lengths.cast(DType::Int64)}, true)};
  return {shared(std::move(list))};
}

Results empty_list(ListNode& node) {
  return {shared(node.shaped(node.made("element_dtype", node.lists.site().integer(0)), 0))};
}

Results reserve(ListNode& node) {
  return {shared(node.shaped(node.made("element_dtype", node.number(1)), 0))};
}

Results from_tensor(ListNode& node) {
  const Term rows = node.tensor(0);
  return {shared(node.lists.filled(node.shaped(node.made("element_dtype", rows), 1), rows))};
}

Results set_item(ListNode& node) {
  return {shared(with_element(node, node.list(), node.number(1), node.tensor(2),
                              node.flag("resize_if_index_out_of_bounds")))};
}

Results push_back(ListNode& node) {
  const Term length = node.here(node.list().length);
  List list = with_element(node, node.list(), length, node.tensor(1), false);
  list.length = length + 1;
  return {shared(std::move(list))};
}

Results pop_back(ListNode& node) {
  const List list = node.shaped(node.list(), 1);
  const Term last = node.here(list.length) - 1;
  return {shared(node.lists.resized(list, last)), node.lists.element(list, last)};
}

Results stack(ListNode& node) {
  List list = node.shaped(node.list(), 1);
  const int64_t count = node.integer("num_elements", -1);
  const Term rows = node.lists.stacked(list);
  if (count < 0 || rows.dim(0).is(count)) return {rows};
  return {with_sizes(rows, {rows.ints({count}), rows.sizes(1, rows.rank())})};
}

Results scatter(ListNode& node, Term length) {
  const List list = node.shaped(node.made("element_dtype", length), 2);
  return {shared(node.lists.written(list, node.tensor(1), node.tensor(0), true))};
}

Results concat_v2(ListNode& node) {
  const List list = node.shaped(node.list(), 1);
  if (!node.tensor(2).dim(0).is(0)) unsupported("leading_dims is not supported");
  return concatenation(node, list);
}

Results element_shape(ListNode& node) {
  const Term shape = node.list().element_shape.value_or(node.lists.site().integer(kOpen));
  return {node.here(shape).cast(node.type("shape_type"))};
}

Results new_array(ListNode& node) {
  List list = node.shaped_by(node.made("dtype", node.number(0)), "element_shape");
  list.grows = node.flag("dynamic_size");
  const SharedList made = shared(std::move(list));
  return {made, made};
}

Results write_array(ListNode& node) {
  const List list = node.array();
  return {shared(with_element(node, list, node.number(1), node.tensor(2), list.grows))};
}

Results scatter_array(ListNode& node) {
  const List list = node.array();
  return {shared(node.lists.written(list, node.tensor(1), node.tensor(2), list.grows))};
}

using ReadListOp = Results (*)(ListNode&);

ReadListOp find_list_op(std::string_view op) {
  static const std::map<std::string_view, ReadListOp> kOps = {
      {"EmptyTensorList", empty_list},
      {"TensorListReserve", reserve},
      {"TensorListFromTensor", from_tensor},
      {"TensorListSetItem", set_item},
      {"TensorListPushBack", push_back},
      {"TensorListPopBack", pop_back},
      {"TensorListStack", stack},
      {"TensorListConcatV2", concat_v2},
      {"TensorListElementShape", element_shape},
      {"TensorListLength", [](ListNode& node) { return length_of(node, node.list()); }},
      {"TensorListGetItem",
       [](ListNode& node) -> Results {
         return {node.lists.element(node.shaped(node.list(), 2), node.number(1))};
       }},
      {"TensorListGather",
       [](ListNode& node) -> Results {
         return {node.lists.gathered(node.shaped(node.list(), 2), node.tensor(1))};
       }},
      {"TensorListConcat",
       [](ListNode& node) {
         return concatenation(node, node.shaped_by(node.list(), "element_shape"));
       }},
      {"TensorListResize",
       [](ListNode& node) -> Results {
         return {shared(node.lists.resized(node.list(), node.number(1)))};
       }},
      {"TensorListScatter",
       [](ListNode& node) { return scatter(node, node.lists.site().integer(0)); }},
      {"TensorListScatterV2", [](ListNode& node) { return scatter(node, node.number(3)); }},
      {"TensorListScatterIntoExistingList",
       [](ListNode& node) -> Results {
         return {shared(node.lists.written(node.list(), node.tensor(2), node.tensor(1), true))};
       }},
      {"TensorListSplit",
       [](ListNode& node) {
         const Term rows = node.tensor(0);
         return split(node, node.shaped(node.made("element_dtype", rows), 1), rows, node.tensor(2));
       }},

      {"TensorArray", new_array},
      {"TensorArrayWrite", write_array},
      {"TensorArrayScatter", scatter_array},
      {"TensorArrayClose", [](ListNode&) { return Results(); }},
      {"TensorArraySize", [](ListNode& node) { return length_of(node, node.array()); }},
      {"TensorArrayRead",
       [](ListNode& node) -> Results {
         return {node.lists.element(node.array(), node.number(1))};
       }},
      {"TensorArrayGather",
       [](ListNode& node) -> Results {
         return {
             node.lists.gathered(node.shaped_by(node.array(), "element_shape"), node.tensor(1))};
       }},
      {"TensorArrayConcat",
       [](ListNode& node) {
         return concatenation(node, node.shaped_by(node.array(), "element_shape_except0", {kOpen}));
       }},
      {"TensorArraySplit",
       [](ListNode& node) { return split(node, node.array(), node.tensor(1), node.tensor(2)); }},
  };
  // The versions of these differ only in the type of their handle.
  if (op.starts_with("TensorArray") && (op.ends_with("V2") || op.ends_with("V3"))) {
    op.remove_suffix(2);
  }
  const auto row = kOps.find(op);
  return row != kOps.end() ? row->second : nullptr;
}

}  // namespace

bool is_list_op(std::string_view op) { return find_list_op(op) != nullptr; }

bool joins_list(std::string_view op) {
  return op.starts_with("TensorListConcat") || op.starts_with("TensorArrayConcat");
}

TensorsOrLists read_list_op(const NodeDef& node, const TensorsOrLists& inputs, const Lists& lists) {
  ListNode reader(node, inputs, lists);
  Results results = find_list_op(node.op)(reader);
  reader.expect_all_read();
  return results;
}

}  // namespace octavo::tensorflow
