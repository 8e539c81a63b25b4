// The quantizer sees a model with If and Loop as one *flat* graph. The nodes of every body stand
// among the others, and *borders* stand where values enter and leave a body. So one NodeId or
// ValueId names anything at any depth. A flat graph cannot run until it is `nested` again.
//
// A body is known by a *token*, which is a loop's iteration. A node belongs to the body that its
// inputs do, wherever it stands in the list. Constants belong to all.
#pragma once

#include <optional>
#include <vector>

#include "octavo/ir/graph.h"

namespace octavo::quantizer {

/// Each is an Opaque node with this `op_name`, and with the name of its If or Loop. One that begins
/// a body inside another also takes the token of that.
enum class Border : uint8_t {
  LoopBegin,    ///< (limit, go, initial states...) -> (token, current states...)
  LoopCapture,  ///< (x, token) -> x
  LoopEnd,      ///< (token, go, next states...) -> (done, last states...)
  LoopRows,     ///< (rows, done) -> those of every iteration
  LoopTotal,    ///< (x of fixed sizes, done) -> its sum over the iterations
  IfBegin,      ///< (condition) -> token. Each branch has one.
  IfCapture,    ///< (x, token) -> x
  IfEnd,        ///< (the first branch's token, the second's) -> done
  IfResult,     ///< (the first branch's x, the second's, done) -> x
};

/// The first state among the inputs of a LoopBegin or LoopEnd, and among their outputs.
inline constexpr int kFirstStateInput = 2;
inline constexpr int kFirstStateOutput = 1;

/// `node` may be null.
std::optional<Border> border_of(const Node* node);
inline bool is_capture(const Node* node) {
  return border_of(node) == Border::LoopCapture || border_of(node) == Border::IfCapture;
}
/// Whether the node's outputs are inputs of a body.
inline bool enters_body(const Node* node) {
  return is_capture(node) || border_of(node) == Border::LoopBegin;
}
/// Whether the node takes its first input over a border, and nothing else.
inline bool crosses_border(const Node* node) {
  return is_capture(node) || border_of(node) == Border::LoopRows;
}
bool is_flat(const Graph& graph);

/// The op of a border with these outputs.
Op border_op(Border border, std::vector<op::Opaque::Output> outputs);

/// The graph without Assert and Print, and flat if it has bodies.
Graph flattened(Graph graph);
/// The same for a simplified graph, which is then as simple as if it never had those two.
Graph flattened_source(const Graph& source);

/// What belongs where in a graph, as it is now. Bodies are numbered as they begin.
class Bodies {
 public:
  /// The model itself counts as the first body.
  static constexpr int kModel = 0;
  /// For what is made of constants alone.
  static constexpr int kAnywhere = -1;

  struct Body {
    int parent = kAnywhere;
    NodeId begin = kNoNode;
    NodeId end = kNoNode;
    std::vector<NodeId> captures;
    std::vector<NodeId> results;  ///< The borders that take `done`. Both branches list them.
    /// Its own, in order, and the end of each If and Loop in it.
    std::vector<NodeId> nodes;
    std::vector<int> children;
  };

  /// One value that a loop carries.
  struct State {
    NodeId end = kNoNode;
    int input = 0;  ///< Where `end` takes `next`.
    ValueId initial = 0;
    ValueId current = 0;
    ValueId next = 0;
    ValueId last = 0;
  };

  /// `graph` must outlive this.
  explicit Bodies(const Graph& graph);

  int size() const { return static_cast<int>(bodies_.size()); }
  const Body& operator[](int body) const { return bodies_[body]; }
  int of(ValueId value) const { return owners_[value]; }
  bool is_loop(int body) const;

  /// Those of a loop's body. Any other has none.
  std::vector<State> states(int body) const;
  /// In the order of the body's ports.
  std::vector<ValueId> inputs(int body) const;
  /// What the body's If or Loop gives.
  std::vector<ValueId> results(int body) const;

  /// For a border's output: the values whose elements it may hold. A token and `done` have none.
  std::vector<ValueId> sources(ValueId value) const;
  /// For a border's output: the values that decide whether and how often its body runs.
  std::vector<ValueId> controls(ValueId value) const;

 private:
  /// The body that a border belongs to. The first branch stands for both.
  int behind(const Node& border) const;

  const Graph& graph_;
  std::vector<Body> bodies_;
  std::vector<int> owners_;
};

// These add borders that bring a value of any body out to the model, and give what arrives there.
// `bodies` are those of the graph before any such were added, and `body` is the value's.

/// All its elements in a call, as a vector. So that iterations line up, an inner branch that is not
/// taken gives infinities in place of a float32 value of fixed sizes.
ValueId add_all_elements(Graph& flat, const Bodies& bodies, int body, ValueId value);
/// Its sum over the times that it is computed. Its sizes are fixed.
ValueId add_total(Graph& flat, const Bodies& bodies, int body, ValueId value);

}  // namespace octavo::quantizer
