#include "executor.hpp"

#include <algorithm>
#include <thread>

namespace pagequilt::host {
namespace {

constexpr std::chrono::milliseconds linger{50};

bool all_reached(const std::vector<point>& points) {
  return std::ranges::all_of(points,
                             [](const point& p) { return p.queue->finished >= p.position; });
}

}  // namespace

void executor::submit(const std::shared_ptr<work_queue>& queue, task next) {
  const std::lock_guard lock(mutex_);
  if (!next.work && all_reached(next.after)) return;
  if (!queue->has_thread) {
    running_.reserve(running_.size() + 1);
    std::thread([self = shared_from_this(), queue] { self->run(*queue); }).detach();
    queue->has_thread = true;
    running_.push_back(queue.get());
  }
  queue->tasks.push_back(std::move(next));
  ++queue->submitted;
  queue->arrived.notify_one();
}

void executor::run(work_queue& queue) {
  std::unique_lock lock(mutex_);
  while (queue.arrived.wait_for(lock, linger, [&] { return stopping_ || !queue.tasks.empty(); })) {
    progress_.wait(lock, [&] { return stopping_ || all_reached(queue.tasks.front().after); });
    if (stopping_) break;
    {
      const task next = std::move(queue.tasks.front());
      queue.tasks.pop_front();
      lock.unlock();
      if (next.work) next.work();
    }
    lock.lock();
    ++queue.finished;
    progress_.notify_all();
  }
  queue.tasks.clear();
  queue.has_thread = false;
  std::erase(running_, &queue);
  progress_.notify_all();
}

point executor::end_of(const std::shared_ptr<work_queue>& queue) {
  const std::lock_guard lock(mutex_);
  return {queue, queue->submitted};
}

bool executor::reached(const std::vector<point>& points) {
  const std::lock_guard lock(mutex_);
  return all_reached(points);
}

void executor::wait(const std::vector<point>& points) {
  std::unique_lock lock(mutex_);
  progress_.wait(lock, [&] { return all_reached(points); });
}

bool executor::stop(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  for (work_queue* queue : running_) queue->arrived.notify_one();
  progress_.notify_all();
  return progress_.wait_for(lock, patience, [&] { return running_.empty(); });
}

}  // namespace pagequilt::host
