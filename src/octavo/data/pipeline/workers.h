// Threads that work in the background, which `ThreadPool`'s loops do not.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace octavo::data {

/// Rounds of `size` independent tasks, with a step on one thread after each round.
class Job {
 public:
  explicit Job(int64_t size) : size_(size) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  virtual void run(int64_t task) noexcept = 0;
  /// Returns whether another round follows.
  virtual bool end_round() noexcept = 0;

 private:
  friend class Workers;

  int64_t size_;
  int64_t started_ = 0;
  int64_t ended_ = 0;
  bool done_ = false;
};

/// A free thread takes a task of the oldest job that has one, so none waits for a job's last task.
class Workers {
 public:
  explicit Workers(int threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Waits only for the tasks that are running.
  ~Workers();

  void submit(std::shared_ptr<Job> job);
  /// Whether the job was done within `patience`.
  bool wait(const Job& job, std::chrono::milliseconds patience);
  /// Starts no more tasks of the jobs submitted so far.
  void cancel();

 private:
  void serve();
  void stop();

  std::mutex mutex_;
  std::condition_variable work_came_;
  std::condition_variable job_ended_;
  std::deque<std::shared_ptr<Job>> open_;  // The jobs that have tasks to start.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

}  // namespace octavo::data
