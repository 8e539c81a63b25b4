#include "octavo/ir/broadcast.h"

#include "octavo/base/error.h"

namespace octavo {

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims result = a.size() < b.size() ? b : a;
  for (size_t back = 1; back <= a.size() && back <= b.size(); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (x.is_constant() && differ(x, y) && !x.is(1) && !y.is(1)) {
      fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    result[result.size() - back] = broadcast(x, y);
  }
  return result;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  return to_shape(broadcast_dims(to_dims(a), to_dims(b)));
}

}  // namespace octavo
