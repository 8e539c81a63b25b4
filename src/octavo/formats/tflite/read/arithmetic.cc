// Functions of elements, changes of type, reductions and normalization.
#include "octavo/formats/common/recipes/arithmetic.h"

#include "octavo/formats/common/ports.h"
#include "octavo/formats/common/recipes/fake_quant.h"
#include "octavo/formats/common/recipes/indexing.h"
#include "octavo/formats/common/recipes/operands.h"
#include "octavo/formats/tflite/read/operators.h"
#include "octavo/formats/tflite/read/tensors.h"

namespace octavo::tflite {
namespace {

using Def = fb::OperatorDef;
using Reduction = op::Reduce::Kind;

template <UnaryKind kKind, int kAlpha = 0, int kBeta = 0>
Terms unary(OperatorReader& op) {
  return {op.input(0).unary(kKind, kAlpha, kBeta)};
}

template <fb::Activation kActivation>
Terms activation(OperatorReader& op) {
  return {activate(op.input(0), kActivation)};
}

template <Term (*kFunction)(Term)>
Terms of_one(OperatorReader& op) {
  return {kFunction(op.input(0))};
}

template <Term (*kFunction)(Term, Term)>
Terms of_two(OperatorReader& op) {
  const Term a = op.input(0);
  return {kFunction(a, op.input(1))};
}

/// Of inputs `kFirst` and 1 - `kFirst`.
template <BinaryKind kKind, int kFirst = 0>
Terms binary(OperatorReader& op) {
  return {op.input(kFirst).binary(kKind, op.input(1 - kFirst))};
}

template <BinaryKind kKind, auto kOptions>
Terms activated_binary(OperatorReader& op) {
  return {activate(binary<kKind>(op).front(), op.options(kOptions).activation())};
}

Terms leaky_relu(OperatorReader& op) {
  return {op.input(0).unary(UnaryKind::LeakyRelu, op.options(&Def::options_as_LeakyRelu).alpha())};
}

Terms gelu(OperatorReader& op) {
  const bool approximate = op.options(&Def::options_as_Gelu).approximate();
  return {op.input(0).unary(approximate ? UnaryKind::GeluTanh : UnaryKind::Gelu)};
}

Terms add_n(OperatorReader& op) { return {recipes::add_n(op.inputs())}; }

/// Negative numbers keep their sign, which ShiftRight does not allow for.
Terms right_shift(OperatorReader& op) {
  const Term x = op.stored(0).cast(DType::Int64);
  const auto most = static_cast<float>((8 * size_of(op.stored(0).dtype())) - 1);
  const Term bits = op.stored(1).cast(DType::Int64).unary(UnaryKind::Clip, 0, most);
  return {recipes::floor_div(x, x.like(2).binary(BinaryKind::Pow, bits))};
}

/// QUANTIZE and DEQUANTIZE, whose work is done on the way in and out.
Terms convert(OperatorReader& op) { return {op.input(0)}; }

Terms cast(OperatorReader& op) {
  const DType dtype = dtype_of(op.output());
  return {op.stored(0).cast(dtype).cast(widened(dtype))};
}

Terms fake_quant(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_FakeQuant);
  return {recipes::fake_quant(op.input(0), {.min = {options.min()},
                                            .max = {options.max()},
                                            .bits = options.bits(),
                                            .narrow = options.narrow_range()})};
}

template <Reduction kKind>
Terms reduce(OperatorReader& op) {
  const bool keep_dims = op.options(&Def::options_as_Reduce).keep_dims();
  return {recipes::reduce(op.input(0), kKind, op.stored(1), keep_dims)};
}

template <bool kLargest>
Terms arg_extreme(OperatorReader& op) {
  const int64_t axis = recipes::constant_int(op.stored(1), "the axis");
  return {recipes::arg_extreme(op.input(0), axis, kLargest, dtype_of(op.output()))};
}

Terms cumsum(OperatorReader& op) {
  const auto& options = op.options(&Def::options_as_CumSum);
  return {recipes::cumsum(op.input(0), op.stored(1), options.exclusive(), options.reverse())};
}

Terms softmax(OperatorReader& op) {
  const Term x = op.input(0) * op.options(&Def::options_as_Softmax).beta();
  return {x.apply(op::Softmax{resolve_axis(-1, x.rank())})};
}

Terms log_softmax(OperatorReader& op) {
  const Term x = op.input(0);
  return {x.apply(op::Softmax{resolve_axis(-1, x.rank()), true})};
}

Terms l2_normalization(OperatorReader& op) {
  const Term y = recipes::l2_normalize(op.input(0));
  return {activate(y, op.options(&Def::options_as_L2Norm).activation())};
}

}  // namespace

ReadOperator find_arithmetic(fb::OpCode code) {
  using enum fb::OpCode;
  switch (code) {
    case ABS: return unary<UnaryKind::Abs>;
    case NEG: return unary<UnaryKind::Neg>;
    case SIGN: return unary<UnaryKind::Sign>;
    case FLOOR: return unary<UnaryKind::Floor>;
    case CEIL: return unary<UnaryKind::Ceil>;
    case ROUND: return unary<UnaryKind::Round>;
    case SQRT: return unary<UnaryKind::Sqrt>;
    case EXP: return unary<UnaryKind::Exp>;
    case LOG: return unary<UnaryKind::Log>;
    case SIN: return unary<UnaryKind::Sin>;
    case COS: return unary<UnaryKind::Cos>;
    case LOGICAL_NOT: return unary<UnaryKind::Not>;
    case SQUARE: return of_one<recipes::square>;
    case RSQRT: return of_one<recipes::rsqrt>;

    case RELU: return activation<fb::Activation::RELU>;
    case RELU6: return activation<fb::Activation::RELU6>;
    case RELU_N1_TO_1: return activation<fb::Activation::RELU_N1_TO_1>;
    case RELU_0_TO_1: return unary<UnaryKind::Clip, 0, 1>;
    case TANH: return unary<UnaryKind::Tanh>;
    case LOGISTIC: return unary<UnaryKind::Sigmoid>;
    case HARD_SWISH: return unary<UnaryKind::HardSwish>;
    case ELU: return unary<UnaryKind::Elu, 1, 1>;
    case LEAKY_RELU: return leaky_relu;
    case GELU: return gelu;
    case PRELU: return binary<BinaryKind::Prelu>;

    case ADD: return activated_binary<BinaryKind::Add, &Def::options_as_Add>;
    case SUB: return activated_binary<BinaryKind::Sub, &Def::options_as_Sub>;
    case MUL: return activated_binary<BinaryKind::Mul, &Def::options_as_Mul>;
    case DIV: return activated_binary<BinaryKind::Div, &Def::options_as_Div>;
    case POW: return binary<BinaryKind::Pow>;
    case MINIMUM: return binary<BinaryKind::Min>;
    case MAXIMUM: return binary<BinaryKind::Max>;
    case FLOOR_MOD: return binary<BinaryKind::Mod>;
    case FLOOR_DIV: return of_two<recipes::floor_div>;
    case SQUARED_DIFFERENCE: return of_two<recipes::squared_difference>;
    case ATAN2: return of_two<recipes::atan2>;
    case ADD_N: return add_n;

    case EQUAL: return binary<BinaryKind::Equal>;
    case NOT_EQUAL: return of_two<recipes::not_equal>;
    case LESS: return binary<BinaryKind::Less>;
    case LESS_EQUAL: return binary<BinaryKind::LessEqual>;
    case GREATER: return binary<BinaryKind::Less, 1>;
    case GREATER_EQUAL: return binary<BinaryKind::LessEqual, 1>;
    case LOGICAL_AND: return binary<BinaryKind::And>;
    case LOGICAL_OR: return binary<BinaryKind::Or>;
    case BITWISE_XOR: return binary<BinaryKind::Xor>;
    case RIGHT_SHIFT: return right_shift;

    case QUANTIZE:
    case DEQUANTIZE: return convert;
    case CAST: return cast;
    case FAKE_QUANT: return fake_quant;

    case SUM: return reduce<Reduction::Sum>;
    case MEAN: return reduce<Reduction::Mean>;
    case REDUCE_PROD: return reduce<Reduction::Product>;
    case REDUCE_MAX:
    case REDUCE_ANY: return reduce<Reduction::Max>;
    case REDUCE_MIN:
    case REDUCE_ALL: return reduce<Reduction::Min>;
    case ARG_MAX: return arg_extreme<true>;
    case ARG_MIN: return arg_extreme<false>;
    case CUMSUM: return cumsum;
    case SOFTMAX: return softmax;
    case LOG_SOFTMAX: return log_softmax;
    case L2_NORMALIZATION: return l2_normalization;
    default: return nullptr;
  }
}

}  // namespace octavo::tflite
