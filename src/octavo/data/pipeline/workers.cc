#include "octavo/data/pipeline/workers.h"

#include <system_error>
#include <utility>

#include "octavo/base/error.h"

namespace octavo::data {

Workers::Workers(int threads) {
  try {
    for (int thread = 0; thread < threads; ++thread) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}; lower num_threads", threads, error.what());
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  work_came_.notify_all();
}

void Workers::submit(std::shared_ptr<Job> job) {
  const std::scoped_lock lock(mutex_);
  open_.push_back(std::move(job));
  work_came_.notify_all();
}

bool Workers::wait(const Job& job, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return job_ended_.wait_for(lock, patience, [&] { return job.done_; });
}

void Workers::cancel() {
  const std::scoped_lock lock(mutex_);
  open_.clear();
}

void Workers::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_came_.wait(lock, [&] { return stopping_ || !open_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<Job> job = open_.front();
    const int64_t task = job->started_++;
    if (job->started_ == job->size_) open_.pop_front();
    lock.unlock();
    job->run(task);
    lock.lock();
    if (++job->ended_ < job->size_) continue;

    lock.unlock();
    const bool again = job->end_round();
    lock.lock();
    job->started_ = job->ended_ = 0;
    job->done_ = !again;
    if (again) open_.push_front(job);
    (again ? work_came_ : job_ended_).notify_all();
  }
}

}  // namespace octavo::data
