#include "octavo/backends/cuda/integer_epilogue.h"

#include <cstring>

#include "octavo/base/integer.h"

namespace octavo::cuda {

IntegerEpilogue::IntegerEpilogue(const LayerGroup& group, const cpu::Arithmetic& arithmetic,
                                 std::span<const cpu::WeightTotals> totals)
    : padded_channels_(round_up(std::ssize(totals), Epilogue::kChannelMultiple)) {
  const cpu::Epilogue shared(cpu::default_isa(), arithmetic, std::ssize(totals), totals);
  const bool bytes = group.output.quantized();
  settings_ = {.rounds = shared.rounds,
               .rounding_low = shared.rounding_low,
               .rounding_high = shared.rounding_high,
               .has_residual = group.residual.has_value(),
               .residual = group.residual ? group.residual->format : Format(),
               .gain = shared.gain,
               .residual_gain = shared.residual_gain,
               .residual_offset = shared.residual_offset,
               .activates = shared.activation != nullptr,
               .activation = shared.function,
               .output = group.output,
               .output_gain = shared.output_gain,
               .low = bytes ? static_cast<float>(shared.low_byte) : shared.low,
               .high = bytes ? static_cast<float>(shared.high_byte) : shared.high};

  Tensor table = Tensor::zeros(DType::Int32, {3, padded_channels_});
  int32_t* row = table.values<int32_t>().data();
  for (const void* values : std::initializer_list<const void*>{
           shared.initial.data(), shared.scale.data(), shared.bias.data()}) {
    std::memcpy(row, values, totals.size() * sizeof(int32_t));
    row += padded_channels_;
  }
  constants_ = std::make_shared<GpuConstant>(std::move(table));
}

Epilogue IntegerEpilogue::on_gpu() const {
  Epilogue epilogue = settings_;
  epilogue.initial = constants_->data<int32_t>();
  epilogue.scale = constants_->data<float>() + padded_channels_;
  epilogue.bias = epilogue.scale + padded_channels_;
  return epilogue;
}

Agreement IntegerEpilogue::agreement() const {
  return settings_.activates ? Agreement::Close : Agreement::Exact;
}

}  // namespace octavo::cuda
