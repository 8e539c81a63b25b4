// TFLite has no lists, so a WHILE carries a whole tensor to write a row of it in each iteration.
// Read as a Loop's joined rows, it is not copied, and it ties no iteration to the one before.
#pragma once

#include <functional>

#include "octavo/formats/common/term.h"
#include "octavo/formats/tflite/read/model_file.h"

namespace octavo::tflite {

/// A carried value that nothing in the loop reads, but for the operators that write its next rows.
struct ListWrite {
  enum class Kind : uint8_t {
    Append,  ///< CONCATENATION(list, rows)
    Splice,  ///< CONCATENATION(SLICE(list), row, SLICE(list))
    Update,  ///< DYNAMIC_UPDATE_SLICE(list, row, start)
  };
  Kind kind = Kind::Append;
  size_t port = 0;
  // Tensors of the body.
  int64_t rows = 0;
  std::vector<int64_t> bounds;  ///< The slices' starts and sizes, or the update's start.

  /// Where a counter puts the first row, and which way it goes on.
  struct Order {
    size_t counter = 0;  ///< Its port.
    int64_t offset = 0;
    bool is_backward = false;
  };
  Order order;
};

std::vector<ListWrite> find_list_writes(const ModelFile& file, const fb::Subgraph& test,
                                        const fb::Subgraph& body);

/// Adds the body to `builder` with these inputs, and gives the values of some of its tensors.
using TryBody = std::function<std::vector<ValueId>(
    Builder& builder, const std::vector<ValueId>& inputs, const std::vector<int64_t>& tensors)>;

/// Those of `writes` that put each row next to the one before, with their `order` set. `initial`
/// are the WHILE's inputs.
std::vector<ListWrite> keep_ordered(std::vector<ListWrite> writes, const fb::Subgraph& body,
                                    const Terms& initial, const TryBody& try_body);

/// The list after the loop, from every iteration's rows.
Term written_list(const ListWrite& write, const Terms& initial, Term rows);

}  // namespace octavo::tflite
