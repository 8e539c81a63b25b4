#include "octavo/formats/tensorflow/op_kinds.h"

#include <initializer_list>

namespace octavo::tensorflow {
namespace {

Names words_of(std::string_view text) {
  Names words;
  for (size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

/// A '*' at either end of the pattern stands for any text.
bool matches(std::string_view pattern, std::string_view op) {
  const bool open_start = pattern.starts_with('*');
  const bool open_end = pattern.ends_with('*');
  pattern.remove_prefix(open_start ? 1 : 0);
  pattern.remove_suffix(open_end ? 1 : 0);
  if (open_start)
    return open_end ? op.find(pattern) != std::string_view::npos : op.ends_with(pattern);
  return open_end ? op.starts_with(pattern) : op == pattern;
}

/// A table in which the first row that matches an op wins.
template <class Value>
class Rows {
 public:
  struct Row {
    std::string_view patterns;  ///< With spaces between them.
    Value value;
  };

  Rows(std::initializer_list<Row> rows) {
    for (const Row& row : rows) {
      for (const std::string_view pattern : words_of(row.patterns)) {
        rows_.push_back({pattern, row.value});
      }
    }
  }

  Value find(std::string_view op, Value fallback) const {
    for (const Row& row : rows_) {
      if (matches(row.patterns, op)) return row.value;
    }
    return fallback;
  }

 private:
  std::vector<Row> rows_;
};

}  // namespace

Role role_of_op(std::string_view op) {
  static const Rows<Role> kRoles = {
      {"Const HostConst", Role::Constant},
      {"Identity IdentityN ReadVariableOp _ReadVariablesOp RefIdentity StopGradient Snapshot "
       "PreventGradient GuaranteeConst DeepCopy DebugIdentity* CheckNumerics* EnsureShape Print "
       "PlaceholderWithDefault Enter RefEnter Exit RefExit LoopCond NextIteration RefNextIteration",
       Role::Forward},
      {"VarHandleOp VariableV2 Variable", Role::Variable},
      {"Placeholder PlaceholderV2", Role::Placeholder},
      {"NoOp Assert ControlTrigger PrintV2 DisableCopyOnRead", Role::Effect},
      {"PartitionedCall StatefulPartitionedCall If StatelessIf Case StatelessCase While "
       "StatelessWhile",
       Role::Call},
      {"Switch RefSwitch _SwitchN", Role::Switch},
      {"Merge RefMerge", Role::Merge},
      {"ResourceGather ResourceGatherNd", Role::Compute},
      {"Assign* Resource* Apply* SparseApply* ScatterAdd ScatterSub ScatterMul ScatterDiv "
       "ScatterMin ScatterMax ScatterUpdate ScatterNdAdd ScatterNdSub ScatterNdMin ScatterNdMax "
       "ScatterNdUpdate StridedSliceAssign CountUpTo DestroyResourceOp Rng*",
       Role::Write},
  };
  return kRoles.find(op, Role::Compute);
}

Passage passage_of_op(std::string_view op) {
  static const Rows<Passage> kPassages = {
      {"Enter RefEnter", Passage::Enter},
      {"LoopCond", Passage::Test},
      {"NextIteration RefNextIteration", Passage::Next},
      {"Exit RefExit", Passage::Exit},
  };
  return kPassages.find(op, Passage::None);
}

CallKind call_kind(std::string_view op) {
  if (op == "While" || op == "StatelessWhile") return CallKind::Loop;
  const bool branches = op == "If" || op == "StatelessIf" || chooses_by_index(op);
  return branches ? CallKind::Branches : CallKind::Plain;
}

bool chooses_by_index(std::string_view op) {
  return op == "Case" || op == "StatelessCase" || op == "_SwitchN";
}

int64_t branch_count(const NodeDef& node) {
  if (!chooses_by_index(node.op)) return 2;
  return node.has("branches") ? std::ssize(node.functions("branches"))
                              : node.get("num_outs", AttributeKind::Integer).integer();
}

Names output_names(std::string_view op) {
  static const Rows<std::string_view> kOutputs = {
      {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
       "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"},
      {"TopK TopKV2 ApproxTopK", "values indices"},
      {"Switch RefSwitch", "output_false output_true"},
      {"Merge RefMerge", "output value_index"},
      {"MaxPoolWithArgmax", "output argmax"},
      {"Unique UniqueV2", "y idx"},
      {"UniqueWithCounts UniqueWithCountsV2", "y idx count"},
      {"ListDiff", "out idx"},
      {"BroadcastGradientArgs", "r0 r1"},
      {"*SoftmaxCrossEntropyWithLogits", "loss backprop"},
      {"NonMaxSuppressionV4", "selected_indices valid_outputs"},
      {"NonMaxSuppressionV5", "selected_indices selected_scores valid_outputs"},
      {"CombinedNonMaxSuppression", "nmsed_boxes nmsed_scores nmsed_classes valid_detections"},
      {"TensorListPopBack", "output_handle tensor"},
      {"TensorListConcat TensorListConcatV2", "tensor lengths"},
      {"TensorArrayV3", "handle flow"},
      {"TensorArrayConcat*", "value lengths"},
      {"LSTMBlockCell BlockLSTM BlockLSTMV2", "i cs f o ci co h"},
      {"GRUBlockCell", "r u c h"},
      {"QuantizeV2", "output output_min output_max"},
  };
  return words_of(kOutputs.find(op, ""));
}

std::string_view why_unsupported(std::string_view op) {
  static const Rows<std::string_view> kReasons = {
      {"CudnnRNN*", "cuDNN's layers are not supported; export the model where there is no GPU"},
      {"*NonMaxSuppression* GenerateBoundingBoxProposals",
       "this detection op is not supported; end the model before it with --outputs"},
      {"*Random* *TruncatedNormal* *Multinomial",
       "random numbers are not supported; if this is dropout, turn it off, as in --set "
       "keep_prob=1, or export the model with training=False"},
      {"Decode* Parse* ReadFile *Iterator* *Queue*",
       "Octavo does not read or decode data inside a model; start it later with --inputs"},
      {"XlaCallModule",
       "StableHLO is not supported; export the model with Keras's TensorFlow back end, or with "
       "jax2tf's native_serialization=False"},
      {"*PyFunc*", "it calls Python code, which is not in the file"},
  };
  return kReasons.find(op, "Octavo does not have this op");
}

}  // namespace octavo::tensorflow
