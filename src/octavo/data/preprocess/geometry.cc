#include "octavo/data/preprocess/geometry.h"

#include <algorithm>
#include <cmath>

#include "octavo/base/error.h"
#include "octavo/base/integer.h"

namespace octavo::data {
namespace {

double ratio(int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

/// Ties go to even, as in Python.
Size scaled(Size size, double factor) {
  const auto side = [&](int64_t length) {
    return std::max<int64_t>(std::llrint(static_cast<double>(length) * factor), 1);
  };
  return {side(size.height), side(size.width)};
}

Size result_size(const Recipe& recipe, Size image) {
  const Size size = recipe.size;
  if (recipe.fit != Fit::Exact && (size.height == 0) != (size.width == 0)) {
    return scaled(
        image, size.width == 0 ? ratio(size.height, image.height) : ratio(size.width, image.width));
  }
  return {size.height == 0 ? image.height : size.height,
          size.width == 0 ? image.width : size.width};
}

Size fitted(Fit fit, Size image, Size box) {
  if (fit == Fit::Exact || fit == Fit::Stretch) return box;
  if (fit == Fit::Crop && box.height == box.width) {
    // "Resize the shortest edge" rounds the other one down, in every library.
    const int64_t shortest = std::min(image.height, image.width);
    return {box.height * image.height / shortest, box.width * image.width / shortest};
  }
  const auto [inside, covering] =
      std::minmax({ratio(box.height, image.height), ratio(box.width, image.width)});
  return scaled(image, fit == Fit::Crop ? covering : inside);
}

/// Where the result starts in the resized image; negative where it is padded.
int64_t margin(const Recipe& recipe, int64_t spare) {
  if (recipe.margin_rounds_down) return floor_div(spare, 2);
  return spare < 0 ? spare / 2 : std::llrint(ratio(spare, 2));
}

}  // namespace

Geometry geometry_of(const Recipe& recipe, Size image) {
  const Size result = result_size(recipe, image);
  if (recipe.fit == Fit::Exact && result != image) {
    fail(
        "the model takes images {} high and {} wide, and this one is {} high and {} wide; pass "
        "--fit crop, stretch or letterbox, as the model was trained",
        result.height, result.width, image.height, image.width);
  }
  const Size box = {std::max<int64_t>(result.height * recipe.box.height / recipe.kept.height, 1),
                    std::max<int64_t>(result.width * recipe.box.width / recipe.kept.width, 1)};
  const Size resized = fitted(recipe.fit, image, box);
  const int64_t top = margin(recipe, resized.height - result.height);
  const int64_t left = margin(recipe, resized.width - result.width);
  return {
      .resized = resized,
      .kept = {std::max<int64_t>(top, 0),
               std::max<int64_t>(left, 0),
               {std::min(resized.height, result.height), std::min(resized.width, result.width)}},
      .result = result,
      .top = std::max<int64_t>(-top, 0),
      .left = std::max<int64_t>(-left, 0)};
}

}  // namespace octavo::data
