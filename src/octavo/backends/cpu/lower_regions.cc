#include "octavo/backends/cpu/lowering.h"
#include "octavo/kernels/cpu/regions.h"
#include "octavo/kernels/cpu/tasks.h"

namespace octavo::cpu {
namespace {

/// Threads share the rows of all maps. `taps` is about how many pixels make one of a map's.
template <class Rule>
Launch launch_regions(void (*kernel)(const RegionSizes&, const Rule&, const RegionPart&),
                      const Rule& rule, double taps, size_t scratch_bytes,
                      const Operands& operands) {
  const Shape in = operands.inputs[0].shape();
  const Shape out = operands.outputs[0].shape();
  const RegionSizes sizes = {in[1], in[2], in[3], out[1], out[2]};
  const double row_cost = static_cast<double>(sizes.columns) * taps *
                          ((static_cast<double>(sizes.channels) * kVectorCost) + (kScalarCost / 2));
  const auto run = [=, images = in[0], count = out[0],
                    wide = operands.inputs[2].dtype == DType::Int64](const Call& call) {
    const auto image_of = [&](int64_t box) {
      return wide ? call.input<int64_t>(2)[box] : call.input<int32_t>(2)[box];
    };
    const auto* boxes = call.input<float>(1);
    for (int64_t box = 0; box < count; ++box) {
      check_region(box, boxes + (4 * box), image_of(box), images);
    }
    const auto sample = [&](int64_t begin, int64_t end, int worker) {
      for (int64_t box = begin / sizes.rows; box * sizes.rows < end; ++box) {
        const int64_t first = box * sizes.rows;
        kernel(sizes, rule,
               {call.input<float>() + (image_of(box) * sizes.height * sizes.width * sizes.channels),
                boxes + (4 * box), call.output<float>() + (first * sizes.columns * sizes.channels),
                std::max<int64_t>(begin - first, 0), std::min(end - first, sizes.rows),
                call.scratch + (worker * scratch_bytes)});
      }
    };
    for_each_range(call.pool, count * sizes.rows, row_cost, sample);
  };
  return {run, scratch_bytes * operands.threads};
}

}  // namespace

std::optional<Step> lower_regions(const Lowering& lowering, const Node& root) {
  if (layout_of(root.op) != Layout::ChannelsLast) return std::nullopt;
  const Isa isa = lowering.isa();
  if (const auto* op = root.as<op::CropAndResize>()) {
    const CropRule rule = {op->interpolation == op::Interpolation::Nearest, op->fill};
    return Step{"regions", root.inputs, [=](const Operands& operands) {
                  return launch_regions(crop_kernel(isa), rule, 4, 0, operands);
                }};
  }
  if (const auto* op = root.as<op::RoiAlign>()) {
    const BinRule rule = {op->scale, op->samples, op->half_pixel};
    return Step{"regions", root.inputs,
                [rule, kernel = bin_kernel(isa, op->maximum)](const Operands& operands) {
                  return launch_regions(kernel, rule, 9, kRegionScratchBytes, operands);
                }};
  }
  return std::nullopt;
}

}  // namespace octavo::cpu
