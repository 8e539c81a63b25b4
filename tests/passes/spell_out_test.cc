#include "octavo/passes/spell_out.h"

#include <gtest/gtest.h>

#include "passes/net.h"

namespace octavo::testing {
namespace {

using U = UnaryKind;

/// The function of values from `middle - reach` to `middle + reach`, or a little less.
auto function(U kind, double reach, double middle = 0, float alpha = 0, float beta = 0) {
  return [=](Net& net) {
    return ((net.input({200}).then(U::Sin) * reach) + middle).then(kind, alpha, beta);
  };
}

auto group_norm(const Shape& shape, int64_t groups, Layout layout) {
  return [=](Net& net) {
    return net.input(shape).then(op::GroupNorm{groups, 1e-3F, layout},
                                 {net.weights({6}), net.weights({6})});
  };
}

TEST(SpellOut, KeepsTheValuesOfFunctions) {
  const auto ops = [](const char* formula) { return std::string("Sin Mul Add ") + formula; };
  check_cases(
      spell_out, 2e-5,
      {{"silu", ops("Sigmoid Mul"), function(U::Silu, 20)},
       {"hard sigmoid", ops("Mul Add Relu Min"), function(U::HardSigmoid, 5, 0, 0.2F, 0.5F)},
       {"softplus", ops("Abs Sigmoid Log Relu Sub"), function(U::Softplus, 200)},
       {"mish", ops("Abs Sigmoid Log Relu Sub Tanh Mul"), function(U::Mish, 20)},
       {"selu", ops("Elu LeakyRelu Mul"), function(U::Elu, 5, 0, 1.67F, 1.05F)},
       {"elu", kUnchanged, function(U::Elu, 5, 0, 1, 1)},
       {"erf", ops("Mul Mul Add Mul Add Mul Add Mul Add Mul Tanh"), function(U::Erf, 6)},
       {"tan", ops("Sin Cos Div"), function(U::Tan, 1.5)},
       {"acos", ops("Sub Add Mul Sqrt Add Div Atan Mul Sub"), function(U::Acos, 1)},
       {"sinh", ops("Exp Neg Exp Sub Mul"), function(U::Sinh, 5)},
       {"cosh", ops("Exp Neg Exp Add Mul"), function(U::Cosh, 5)},
       {"asinh", ops("Abs Mul Add Sqrt Add Log Sign Mul"), function(U::Asinh, 100)},
       {"acosh", ops("Mul Add Sqrt Add Log"), function(U::Acosh, 5, 6)},
       {"atanh", ops("Add Sub Div Log Mul"), function(U::Atanh, 1)},
       {"relu6", kUnchanged, function(U::Clip, 9, 0, 0, 6)},
       {"clip", ops("Max Min"), function(U::Clip, 9, 0, -2, 3)}});
}

TEST(SpellOut, KeepsTheValuesOfNormalizations) {
  const std::string normal = "ReduceMean Sub Mul ReduceMean Add Sqrt Reciprocal Mul";
  const std::string grouped = "Reshape " + normal + " Reshape Mul Add";
  check_cases(
      spell_out, 1e-5,
      {{"layer", normal + " Mul Add",
        [](Net& net) {
          return net.input({-2, 3, 8}).then(op::LayerNorm{}, {net.weights({8}), net.weights({8})});
        }},
       {"instance", normal + " Mul Add", group_norm({2, 6, 3, 4}, 6, Layout::ChannelsFirst)},
       {"groups first", grouped, group_norm({-2, 6, 3, 4}, 2, Layout::ChannelsFirst)},
       {"groups last", grouped, group_norm({2, 3, 4, 6}, 3, Layout::ChannelsLast)},
       {"open sizes", "Reshape " + normal + " ShapeOf Reshape Mul Add",
        group_norm({1, -3, -4, 6}, 2, Layout::ChannelsLast)}});
}

TEST(SpellOut, ALayerTakesOverTheSlopeOfAHardSigmoid) {
  check_cases([](const Graph& graph) { return spell_out_functions(graph); }, 1e-5,
              {{"gate", "Conv Clip", [](Net& net) {
                  return net.input({1, 8, 3, 3}).conv(4).then(U::HardSigmoid, 0.2F, 0.5F);
                }}});
}

}  // namespace
}  // namespace octavo::testing
