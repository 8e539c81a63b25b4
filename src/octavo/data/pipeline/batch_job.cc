#include "octavo/data/pipeline/batch_job.h"

#include <algorithm>
#include <utility>

#include "octavo/base/error.h"

namespace octavo::data {
namespace {

/// Inside a catch block: the current error, with the name in front.
std::exception_ptr named_error(const std::string& name) {
  try {
    rethrow_in(name);
  } catch (const Error&) {
    return std::current_exception();
  }
}

}  // namespace

BatchJob::BatchJob(const Program& program, const std::vector<Draw>& draws, bool skip_errors)
    : Job(std::ssize(draws)), program_(program), skip_errors_(skip_errors) {
  for (const Draw& draw : draws) members_.push_back({draw});
  for (const Program::Output& output : program.outputs) {
    collectors_.push_back(output.collectors(std::ssize(draws)));
  }
}

void BatchJob::feed(int64_t place, Slot slot, Array array) {
  members_[place].values.resize(program_.slots);
  members_[place].values[slot] = std::move(array);
}

std::string BatchJob::name_of(const Member& member) const {
  return program_.readers.empty() ? fmt::format("sample {}", member.draw.entry)
                                  : program_.readers.front().reader.name(member.draw.entry);
}

void BatchJob::advance(int64_t place) {
  Member& member = members_[place];
  std::vector<Value>& values = member.values;
  if (round_ == 0) {
    values.resize(program_.slots);
    for (const auto& [reader, first] : program_.readers) {
      reader.read(member.draw.entry, std::span(values).subspan(first, reader.outputs));
    }
  }
  try {
    const Call call{values, member.draw, largest_};
    for (const Program::Step& step : program_.rounds[round_]) {
      values[step.output] = with_context(step.name, [&] { return step.op.run(call); });
    }
    if (round_ + 1 < program_.rounds.size()) return;
    for (size_t i = 0; i < collectors_.size(); ++i) {
      collectors_[i]->put(place, values[program_.outputs[i].slot]);
    }
    values = std::vector<Value>();
  } catch (const Error&) {
    rethrow_in(name_of(member));
  }
}

void BatchJob::run(int64_t place) noexcept {
  if (members_[place].error) return;
  try {
    advance(place);
  } catch (...) {
    members_[place].error = std::current_exception();
  }
}

std::vector<int64_t> BatchJob::survivors() const {
  std::vector<int64_t> places;
  for (int64_t place = 0; place < std::ssize(members_); ++place) {
    if (!members_[place].error) places.push_back(place);
  }
  return places;
}

void BatchJob::survey(Slot slot) {
  largest_.clear();
  for (const int64_t place : survivors()) {
    const Shape shape = shape_of(members_[place].values[slot]);
    largest_.resize(std::max(largest_.size(), shape.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      largest_[axis] = std::max(largest_[axis], shape[axis]);
    }
  }
}

void BatchJob::flush(Collector& collector) {
  const std::vector<int64_t> places = survivors();
  if (!places.empty()) collector.flush(places);
  for (const int64_t place : places) {
    try {
      collector.confirm(place);
    } catch (const Error&) {
      members_[place].error = named_error(name_of(members_[place]));
    }
  }
}

void BatchJob::finish() {
  for (const auto& collector : collectors_) flush(*collector);
  for (const Member& member : members_) {
    try {
      if (member.error) std::rethrow_exception(member.error);
    } catch (const Error& error) {
      if (!skip_errors_) throw;
      result_.skipped.emplace_back(error.what());
    }
  }
  const std::vector<int64_t> places = survivors();
  if (places.empty()) return;
  for (const auto& collector : collectors_) result_.batches.push_back(collector->finish(places));
}

bool BatchJob::end_round() noexcept {
  try {
    if (++round_ < program_.rounds.size()) {
      for (const Program::Step& step : program_.rounds[round_]) {
        if (step.op.surveyed) survey(*step.op.surveyed);
      }
      return true;
    }
    finish();
  } catch (...) {
    result_ = {.error = std::current_exception()};
  }
  collectors_.clear();
  return false;
}

}  // namespace octavo::data
