#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "octavo/data/pipeline/program.h"
#include "octavo/data/pipeline/workers.h"

namespace octavo::data {

/// The making of one batch: a task takes one sample through a round of the program.
class BatchJob final : public Job {
 public:
  struct Result {
    std::vector<Batch> batches;  ///< Empty if there is an error, or every sample was skipped.
    std::exception_ptr error;
    std::vector<std::string> skipped;  ///< Why, for each sample that was.
  };

  /// `program` must outlive the job's tasks.
  BatchJob(const Program& program, const std::vector<Draw>& draws, bool skip_errors);

  /// Gives a sample a value from outside, before the job is submitted.
  void feed(int64_t place, Slot slot, Array array);

  void run(int64_t place) noexcept override;
  bool end_round() noexcept override;

  /// Once the job is done.
  Result take_result() { return std::move(result_); }

 private:
  struct Member {
    Draw draw;
    std::vector<Value> values;
    std::exception_ptr error;
  };

  void advance(int64_t place);
  std::string name_of(const Member& member) const;
  std::vector<int64_t> survivors() const;
  void survey(Slot slot);
  void flush(Collector& collector);
  void finish();

  const Program& program_;
  bool skip_errors_;
  std::vector<Member> members_;
  std::vector<std::unique_ptr<Collector>> collectors_;
  size_t round_ = 0;
  Shape largest_;
  Result result_;
};

}  // namespace octavo::data
