#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace pagequilt::host {

struct work_queue;

/// A place in a queue, reached once that many of its tasks have run.
struct point {
  std::shared_ptr<work_queue> queue;
  std::uint64_t position;
};

struct task {
  std::vector<point> after;
  std::function<void()> work;
};

/// The work of one stream. Only the executor touches it.
struct work_queue {
  std::deque<task> tasks;
  std::uint64_t submitted = 0;
  std::uint64_t finished = 0;
  bool has_thread = false;
  std::condition_variable arrived;
};

/// Runs each queue's tasks in order, on a thread that lives while the queue is busy. Thread-safe.
class executor : public std::enable_shared_from_this<executor> {
 public:
  void submit(const std::shared_ptr<work_queue>& queue, task next);
  /// The place after everything submitted so far.
  point end_of(const std::shared_ptr<work_queue>& queue);
  bool reached(const std::vector<point>& points);
  void wait(const std::vector<point>& points);
  /// Drops the tasks that have not begun. False if one is still running after `patience`.
  bool stop(std::chrono::milliseconds patience);

 private:
  void run(work_queue& queue);

  std::mutex mutex_;
  std::condition_variable progress_;
  std::vector<work_queue*> running_;
  bool stopping_ = false;
};

}  // namespace pagequilt::host
