#include "backends/suite/check.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "backends/cpu/guard_pages.h"
#include "octavo/ir/text.h"
#include "octavo/kernels/cpu/dispatch.h"
#include "octavo/reference/reference.h"
#include "octavo/runtime/context.h"

namespace octavo::testing {
namespace {

Tensor before_guard_page(const Tensor& tensor) {
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  const size_t usable = (tensor.byte_size() + page - 1) / page * page;
  void* memory =
      ::mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::byte* guard = static_cast<std::byte*>(memory) + usable;
  ::mprotect(guard, page, PROT_NONE);
  std::copy_n(tensor.data(), tensor.byte_size(), guard - tensor.byte_size());
  const std::shared_ptr<void> owner(memory, [=](void* mapped) { ::munmap(mapped, usable + page); });
  return Tensor::borrow(tensor.dtype(), tensor.shape(), guard - tensor.byte_size(), owner);
}

/// Those that share a copy of the kernels differ only in their products of integers.
std::vector<cpu::Isa> distinct_isas(const Graph& graph) {
  std::vector<cpu::Isa> isas = cpu::supported_isas();
  const auto dequantizes = [](const Node& node) { return node.is<op::Dequantize>(); };
  if (std::ranges::none_of(graph.nodes(), dequantizes)) {
    isas.erase(std::ranges::unique(isas, {}, cpu::copy_for).begin(), isas.end());
  }
  return isas;
}

}  // namespace

std::vector<Tensor> before_guard_pages(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> guarded(tensors.size());
  std::ranges::transform(tensors, guarded.begin(), before_guard_page);
  return guarded;
}

std::vector<Plan> plans_for(const Graph& graph) {
  std::vector<Plan> plans;
  for (const cpu::Isa isa : distinct_isas(graph)) plans.push_back(cpu::compile(graph, isa));
  return plans;
}

/// On every instruction set, on one thread and on three. Results may not depend on the threads, and
/// no step may be left to the reference. The inputs end at an unreadable page, so reading past them
/// is caught.
::testing::AssertionResult matches_reference(const Graph& graph, const std::vector<Tensor>& inputs,
                                             const Tolerance& tolerance) {
  static ThreadPool one_thread(1);
  static ThreadPool three_threads(3);
  const std::vector<Tensor> expected = reference::run(graph, inputs);
  const std::vector<Tensor> guarded = before_guard_pages(inputs);

  std::optional<std::vector<Tensor>> first;
  for (const cpu::Isa isa : distinct_isas(graph)) {
    const auto failure = [&](const std::string& what) {
      return ::testing::AssertionFailure() << to_string(isa) << ": " << what << "\n"
                                           << to_text(graph);
    };
    const Plan plan = cpu::compile(graph, isa);
    if (std::ranges::count(kernel_names(plan), "reference") > 0)
      return failure("a step is on the reference");
    const std::vector<Tensor> found = Context(plan, one_thread).run(guarded);
    for (size_t i = 0; i < expected.size(); ++i) {
      const auto close = all_close(found[i], expected[i], tolerance.absolute, tolerance.relative);
      if (!close) return failure("output " + std::to_string(i) + ", " + close.message());
    }
    if (Context(plan, three_threads).run(guarded) != found)
      return failure("threads change the result");
    if (!first) first = found;
    if (tolerance.same_on_every_isa && found != *first) return failure("differs from scalar");
  }
  return ::testing::AssertionSuccess();
}

}  // namespace octavo::testing
