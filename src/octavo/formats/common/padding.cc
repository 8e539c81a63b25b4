#include "octavo/formats/common/padding.h"

namespace octavo {

Term with_padding(Term x, const Window& window, Term fill, Layout layout) {
  if (is_unpadded(window)) return x;
  const int first = first_spatial_axis(layout);
  Terms before(x.rank(), x.ints({0}));
  Terms after = before;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (window.padding == Padding::Explicit) {
      before[first + axis] = x.ints({window.pads_before[axis]});
      after[first + axis] = x.ints({window.pads_after[axis]});
      continue;
    }
    const Term last = x.size(first + axis) - 1;
    const Term past_start = last.binary(BinaryKind::Mod, x.ints({window.strides[axis]}));
    const Term total =
        (x.ints({window.extent(axis) - 1}) - past_start).binary(BinaryKind::Max, last.like(0));
    before[first + axis] = (total + (window.padding == Padding::SameLower ? 1 : 0)) / 2;
    after[first + axis] = total - before[first + axis];
  }
  before.insert(before.end(), after.begin(), after.end());
  return x.apply(op::Pad{}, {concat(before), fill});
}

}  // namespace octavo
