// A conditional on a computed condition, as If nodes.
#include <algorithm>
#include <deque>

#include "octavo/base/error.h"
#include "octavo/formats/tensorflow/importer.h"

namespace octavo::tensorflow {
namespace {

using Values = std::vector<ValueId>;

/// All branches are read before any has its results, since those depend on what the others give.
class BranchReader {
 public:
  BranchReader(Importer& importer, Scope& outer, const Construct& construct, bool is_silent)
      : importer_(importer), outer_(outer), gate_(importer.graph()[construct.gate]) {
    for (int branch = 0; branch < branch_count(*gate_.node); ++branch) {
      branches_.emplace_back(outer, Block{&construct, branch}, is_silent);
    }
  }

  std::vector<Bindings> read(const std::vector<StepId>& ends, Term condition) {
    std::vector<Bindings> given(ends.size());
    for (Branch& branch : branches_) {
      for (size_t i = 0; i < ends.size(); ++i) {
        const int input = importer_.constructs().input_from(ends[i], branch.scope.block.branch);
        given[i].push_back(
            importer_.evaluate(branch.scope, importer_.graph()[ends[i]].inputs[input]));
      }
    }
    const std::string& name = importer_.graph()[ends.front()].name;
    for (Branch& branch : branches_) branch.body.set_scope(name);
    std::vector<Result> results;
    results.reserve(ends.size());
    for (size_t i = 0; i < ends.size(); ++i) results.push_back(join(ends[i], given[i]));
    for (Branch& branch : branches_) {
      branch.graph = branch.body.finish(branch.results, branch.operands);
    }

    Builder& builder = outer_.site.builder();
    builder.set_scope(name);
    condition = outer_.site.here(condition);
    const Term index = chosen_branch(condition);
    const auto count = static_cast<int>(branches_.size());
    const Values values = chooses_by_index(gate_.node->op)
                              ? add_choice(outer_.site, index, 0, count)
                              : add_if(builder, truth_of(condition).id(), writer(outer_.site, 1),
                                       writer(outer_.site, 0));
    for (const ValueId value : values) outputs_.emplace_back(builder, value);
    std::vector<Bindings> outputs;
    for (size_t i = 0; i < ends.size(); ++i) {
      std::vector<int32_t> inputs(count);
      for (int at = 0; at < count; ++at)
        inputs[at] = importer_.constructs().input_from(ends[i], at);
      outputs.push_back({results[i](), {index.tensor(Tensor::vector(inputs)).gather(0, index)}});
    }
    return outputs;
  }

 private:
  struct Branch {
    Branch(Scope& outer, Block block, bool is_silent)
        : body(outer.site.builder()), scope{Site(outer.site, body), &outer, block, is_silent} {}
    BodyBuilder body;
    Scope scope;
    Values results;
    op::Body graph;
    Values operands;
  };
  /// To be called once there are `outputs_`.
  using Result = std::function<Binding()>;

  Term chosen_branch(Term condition) const {
    if (!chooses_by_index(gate_.node->op)) return truth_of(condition).cast(DType::Int32);
    const Term index = condition.scalar();
    const Term last = index.like(static_cast<double>(branches_.size() - 1));
    return less(index, index.like(0)).select(last, index.binary(BinaryKind::Min, last));
  }

  BranchWriter writer(const Site& site, int index) const {
    return [this, &site, index](BodyBuilder& body) {
      const Site inner(site, body);
      const Branch& branch = branches_[index];
      Values inputs;
      for (const ValueId operand : branch.operands) {
        inputs.push_back(inner.here({outer_.site.builder(), operand}).id());
      }
      return inline_graph(body, *branch.graph, inputs);
    };
  }

  /// Halves the branches from `first` up to `end`, so that many of them do not nest deeply.
  Values add_choice(const Site& site, Term index, int first, int end) const {
    const auto half = [&](int from, int to) -> BranchWriter {
      if (to - from == 1) return writer(site, from);
      return [&, from, to](BodyBuilder& body) { return add_choice({site, body}, index, from, to); };
    };
    const int middle = (first + end) / 2;
    const Term here = site.here(index);
    return add_if(site.builder(), less(here, here.like(middle)).id(), half(first, middle),
                  half(middle, end));
  }

  /// Makes results of each branch's tensors, and gives the position of the first.
  size_t add_results(const std::vector<Terms>& parts) {
    for (const Terms& terms : parts) {
      for (size_t i = 0; i < terms.size(); ++i) {
        if (terms[i].dtype() != parts[0][i].dtype() || terms[i].rank() != parts[0][i].rank()) {
          unsupported("its branches must give one type and rank; found {} and {}",
                      to_string(parts[0][i].fact()), to_string(terms[i].fact()));
        }
      }
    }
    const size_t first = branches_.front().results.size();
    for (size_t at = 0; at < parts.size(); ++at) {
      Branch& branch = branches_[at];
      for (const Term& term : parts[at])
        branch.results.push_back(branch.scope.site.here(term).id());
    }
    return first;
  }

  Result join(StepId end, Bindings given) {
    const auto fixed = [](const Binding& binding) { return [binding] { return binding; }; };
    const Binding& first = given.front();
    if (std::ranges::all_of(given, [&](const Binding& other) { return other.is(first); })) {
      return fixed(first);
    }
    if (std::ranges::any_of(given, &Binding::is_handle)) {
      return fixed(importer_.refusal({end}, given, "a branch cannot choose a variable; read it"));
    }
    for (Binding& binding : given) binding = importer_.loaded(binding);
    if (!std::ranges::all_of(given, &Binding::is_known)) {
      return fixed(importer_.refusal({end}, given, ""));
    }
    try {
      const auto list = std::ranges::find_if(given, [](const Binding& one) { return !!one.list; });
      if (list != given.end()) return join_lists(given, list->list->made);
      std::vector<Terms> parts;
      for (const Binding& binding : given) parts.push_back({binding.term()});
      return [this, at = add_results(parts)] { return Binding{outputs_[at]}; };
    } catch (const Error& error) {
      return fixed(importer_.refusal({end}, given, error.what()));
    }
  }

  /// The writes that the lists had before the branches stay outside. Only later ones are results.
  Result join_lists(const Bindings& given, const SharedList& made) {
    std::vector<List> lists;
    for (const Binding& binding : given) {
      if (!binding.list && (!made || !outer_.site.sees(made->length))) {
        unsupported("one branch gives a list, and another does not");
      }
      lists.push_back(binding.list ? *binding.list : *made);
      if (!binding.list) lists.back().made = made;
    }
    const List first = lists.front();
    auto common = std::ssize(first.writes);
    bool same_length = true;
    const Lists outside = importer_.lists(outer_.site);
    for (const List& list : lists) {
      // Where a branch chooses between lists, each is needed whole.
      if (list.missed != first.missed) outside.form_of(list.missed != nullptr ? list : first);
      common = std::min(
          common, std::ranges::mismatch(first.writes, list.writes).in1 - first.writes.begin());
      same_length &= Binding{list.length}.is({first.length});
    }
    const auto later = [&](const List& list) { return std::span(list.writes).subspan(common); };
    ListForm form;
    for (const List& list : lists) form = outside.widened_form(form, later(list));
    std::vector<Terms> parts;
    for (size_t at = 0; at < lists.size(); ++at) {
      const Lists inside = importer_.lists(branches_[at].scope.site);
      parts.push_back(form.element ? parts_of(inside.merged(later(lists[at]), form, first.dtype))
                                   : Terms());
      if (!same_length) parts.back().push_back(lists[at].length);
    }
    const size_t at = add_results(parts);
    const size_t last = at + parts.front().size() - 1;
    return [=, this] {
      List list = outside.emptied(first, same_length ? first.length : outputs_[last]);
      list.missed = first.missed;
      list.writes.assign(first.writes.begin(), first.writes.begin() + common);
      if (form.element) {
        list.writes.push_back(writes_from(std::span(outputs_).subspan(at), form.is_ragged));
      }
      return Binding{.list = shared(std::move(list))};
    };
  }

  Importer& importer_;
  Scope& outer_;
  const Step& gate_;
  std::deque<Branch> branches_;
  Terms outputs_;
};

}  // namespace

std::vector<Bindings> read_branches(Importer& importer, Scope& scope, const Construct& construct,
                                    const std::vector<StepId>& ends, Term condition,
                                    bool is_silent) {
  return BranchReader(importer, scope, construct, is_silent).read(ends, condition);
}

}  // namespace octavo::tensorflow
