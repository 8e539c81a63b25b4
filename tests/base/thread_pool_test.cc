#include "octavo/base/thread_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/errors.h"

namespace octavo {
namespace {

using ::testing::Each;
using ::testing::ExitedWithCode;
using testing::throws_with;

/// How many times a loop of `count` tasks ran each one.
std::vector<int> visits(ThreadPool& pool, int64_t count) {
  std::vector<std::atomic<int>> counters(count);
  pool.parallel_for(count, [&](int64_t index, int) { ++counters.at(index); });
  return {counters.begin(), counters.end()};
}

/// Runs a loop that ends only if every one of the pool's threads is in it at once.
void meet(ThreadPool& pool) {
  std::latch everyone(pool.threads());
  pool.parallel_for(pool.threads(), [&](int64_t, int) { everyone.arrive_and_wait(); });
}

TEST(ThreadPool, RunsEachIndexOnce) {
  for (const int threads : {1, 2, 3, 8}) {
    ThreadPool pool(threads);
    for (const int64_t count : {0, 1, 2, 3, 7, 8, 9, 1000}) {
      EXPECT_THAT(visits(pool, count), Each(1)) << count << " tasks, " << threads << " threads";
    }
  }
}

TEST(ThreadPool, WakesWorkersThatHaveFallenAsleep) {
  ThreadPool pool(3);
  for (int loop = 0; loop < 5; ++loop) {
    std::latch everyone(3);
    std::vector<int> workers(3);
    pool.parallel_for(3, [&](int64_t index, int worker) {
      workers[index] = worker;
      everyone.arrive_and_wait();
    });
    EXPECT_THAT(workers, ::testing::UnorderedElementsAre(0, 1, 2));
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, RunningTasksNeverShareAWorkerNumber) {
  ThreadPool pool(4);
  std::vector<std::atomic<bool>> busy(pool.threads());
  std::atomic<int> clashes = 0;
  pool.parallel_for(200, [&](int64_t, int worker) {
    if (busy.at(worker).exchange(true)) ++clashes;
    std::this_thread::yield();
    busy.at(worker) = false;
  });
  EXPECT_EQ(clashes, 0);
}

TEST(ThreadPool, EachLoopSeesTheWritesOfTheOneBefore) {
  ThreadPool pool(3);
  constexpr int kLoops = 2000;
  std::vector<int> from(7);
  std::vector<int> to(7);
  for (int loop = 0; loop < kLoops; ++loop) {
    pool.parallel_for(7, [&](int64_t index, int) { to[index] = from[(index + 3) % 7] + 1; });
    from.swap(to);
  }
  EXPECT_THAT(from, Each(kLoops));
}

TEST(ThreadPool, LoopsNest) {
  ThreadPool pool(3);
  pool.parallel_for(5, [&](int64_t, int) {
    pool.parallel_for(4, [&](int64_t, int) { EXPECT_THAT(visits(pool, 6), Each(1)); });
  });
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  ThreadPool pool(3);
  std::vector<std::jthread> callers(6);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int loop = 0; loop < 200; ++loop) EXPECT_THAT(visits(pool, 17), Each(1));
    });
  }
}

TEST(ThreadPool, ThrowsTheFailureWithTheLowestIndexAndStaysUsable) {
  for (const int threads : {1, 4}) {
    ThreadPool pool(threads);
    for (int64_t first = 0; first < 40; ++first) {
      const auto task = [&](int64_t index, int) {
        if (index >= first) throw std::range_error("<" + std::to_string(index) + ">");
      };
      EXPECT_THAT([&] { pool.parallel_for(40, task); },
                  throws_with<std::range_error>("<" + std::to_string(first) + ">"));
      EXPECT_THAT(visits(pool, 40), Each(1));
    }
    meet(pool);
  }
}

TEST(ThreadPool, CarriesAWorkersFailureToTheCaller) {
  ThreadPool pool(2);
  std::latch both(2);
  const auto task = [&](int64_t, int worker) {
    both.arrive_and_wait();
    if (worker == 1) throw InputError("from the worker");
  };
  EXPECT_THAT([&] { pool.parallel_for(2, task); }, throws_with("from the worker"));
}

TEST(ThreadPool, RefusesAnAbsurdThreadCount) {
  EXPECT_THAT([] { ThreadPool pool(-1); }, throws_with("threads", "found -1"));
  EXPECT_THAT([] { ThreadPool pool(100000); }, throws_with("threads", "found 100000"));
}

/// Runs `work` and ends the process, which a hang would otherwise keep forever.
template <class Work>
[[noreturn]] void exit_after(const Work& work) {
  ::alarm(60);
  ::_exit(work() ? 0 : 1);
}

// EXPECT_EXIT forks, and runs its statement in the child.
TEST(ThreadPoolDeathTest, RunsOnEveryThreadAfterAFork) {
  ThreadPool pool(3);
  meet(pool);
  const auto run_again = [&] {
    meet(pool);
    return visits(pool, 100) == std::vector<int>(100, 1);
  };
  EXPECT_EXIT(exit_after(run_again), ExitedWithCode(0), "");
  EXPECT_TRUE(run_again());
}

TEST(ThreadPoolDeathTest, CanBeDestroyedAfterAFork) {
  auto pool = std::make_unique<ThreadPool>(3);
  meet(*pool);
  const auto destroy = [&] {
    pool.reset();
    return true;
  };
  EXPECT_EXIT(exit_after(destroy), ExitedWithCode(0), "");
}

TEST(ThreadPoolDeathTest, WorksAfterAForkInTheMiddleOfAnotherThreadsLoop) {
  ThreadPool pool(2);
  std::latch inside(2);
  std::latch forked(1);
  const std::jthread caller([&] {
    pool.parallel_for(2, [&](int64_t, int) {
      inside.count_down();
      forked.wait();
    });
  });
  inside.wait();
  const auto run = [&] { return visits(pool, 100) == std::vector<int>(100, 1); };
  EXPECT_EXIT(exit_after(run), ExitedWithCode(0), "");
  forked.count_down();
}

TEST(ThreadPool, DefaultsToTheCpusThatTheProcessMayUse) {
  const std::jthread pinned([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ThreadPool().threads(), 1);
  });
}

}  // namespace
}  // namespace octavo
