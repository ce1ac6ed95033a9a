#include "scheduler.hpp"

#include <algorithm>
#include <atomic>

#include "refusal.hpp"

namespace pagequilt::host {
namespace {

constexpr std::uintptr_t first_handle = 0x1000;
constexpr std::uintptr_t handle_step = 0x100;

thread_local pq_capture_mode thread_mode = PQ_CAPTURE_GLOBAL;

std::uintptr_t key_of(const void* handle) { return reinterpret_cast<std::uintptr_t>(handle); }
void* as_handle(std::uintptr_t value) { return reinterpret_cast<void*>(value); }

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

/// Unlike std::thread::id, never reused.
std::uint64_t thread_number() {
  thread_local const std::uint64_t mine = next_id();
  return mine;
}

}  // namespace

scheduler::stream& scheduler::add_stream(int device, bool blocking) {
  const std::uint64_t id = next_id();
  return streams_.emplace(id, stream{id, device, blocking}).first->second;
}

scheduler::stream& scheduler::find_stream(int device, pq_stream handle) {
  const std::uintptr_t key = handle == nullptr ? legacy_handle : key_of(handle);
  if (key != legacy_handle && key != per_thread_handle) {
    const auto found = handles_.find(key);
    require(found != handles_.end(), invalid_handle);
    return streams_.at(found->second);
  }
  const bool legacy = key == legacy_handle;
  std::uint64_t& id = defaults_[{device, key, legacy ? 0 : thread_number()}];
  if (id == 0) {
    stream& made = add_stream(device, !legacy);
    made.legacy = legacy;
    id = made.id;
  }
  return streams_.at(id);
}

scheduler::stream& scheduler::find_uncaptured(int device, pq_stream handle) {
  stream& found = find_stream(device, handle);
  if (found.capturing) {
    found.capturing->broken = true;
    refuse(capture_unsupported);
  }
  return found;
}

scheduler::event& scheduler::find_event(pq_event handle) {
  const auto found = events_.find(key_of(handle));
  require(found != events_.end(), invalid_handle);
  return found->second;
}

scheduler::event& scheduler::find_real_event(pq_event handle) {
  event& found = find_event(handle);
  if (found.captured) {
    found.captured->broken = true;
    refuse(captured_event);
  }
  check_unsafe_call();
  return found;
}

bool scheduler::break_captures(const std::function<bool(const stream&)>& matches) {
  if (open_captures_ == 0) return false;
  bool any = false;
  for (auto& [id, each] : streams_) {
    if (!each.capturing || !matches(each)) continue;
    each.capturing->broken = true;
    any = true;
  }
  return any;
}

void scheduler::check_unsafe_call() {
  if (thread_mode == PQ_CAPTURE_RELAXED) return;
  const bool conflicts = break_captures([](const stream& each) {
    const capture& open = *each.capturing;
    if (open.thread == std::this_thread::get_id()) return open.mode != PQ_CAPTURE_RELAXED;
    return open.mode == PQ_CAPTURE_GLOBAL && thread_mode == PQ_CAPTURE_GLOBAL;
  });
  require(!conflicts, capture_unsupported);
}

void scheduler::enter_unsafe_call() {
  const std::lock_guard lock(mutex_);
  check_unsafe_call();
}

std::vector<point> scheduler::implicit_order(const stream& of) {
  std::vector<point> points;
  if (!of.legacy && !of.blocking) return points;
  const auto ordered_with = [&](const stream& other) {
    return other.device == of.device && (of.legacy ? other.blocking : other.legacy);
  };
  require(!break_captures(ordered_with), capture_implicit);
  for (const auto& [id, other] : streams_) {
    if (ordered_with(other)) points.push_back(executor_->end_of(other.queue));
  }
  return points;
}

std::vector<point> scheduler::position(const stream& of) {
  auto points = implicit_order(of);
  points.push_back(executor_->end_of(of.queue));
  return points;
}

std::vector<point> scheduler::device_position(int device) {
  std::vector<point> points;
  for (const auto& [id, each] : streams_) {
    if (each.device == device) points.push_back(executor_->end_of(each.queue));
  }
  return points;
}

pq_stream scheduler::create_stream(int device, bool blocking) {
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [&](const auto& entry) {
    const stream& each = entry.second;
    return each.destroyed && executor_->reached({executor_->end_of(each.queue)});
  });
  // The lowest free handle, so that a new stream takes over a destroyed one's.
  std::uintptr_t handle = first_handle;
  while (handles_.contains(handle)) handle += handle_step;
  handles_.emplace(handle, add_stream(device, blocking).id);
  return as_handle(handle);
}

void scheduler::destroy_stream(pq_stream handle) {
  const std::lock_guard lock(mutex_);
  require(handles_.contains(key_of(handle)), invalid_handle);
  find_uncaptured(0, handle).destroyed = true;
  handles_.erase(key_of(handle));
}

std::uint64_t scheduler::stream_id(int device, pq_stream handle) {
  const std::lock_guard lock(mutex_);
  return find_uncaptured(device, handle).id;
}

int scheduler::stream_device(int device, pq_stream handle) {
  const std::lock_guard lock(mutex_);
  return find_uncaptured(device, handle).device;
}

void scheduler::submit(int device, pq_stream handle,
                       const std::function<std::function<void()>(int, bool)>& make) {
  const std::lock_guard lock(mutex_);
  stream& on = find_stream(device, handle);
  auto work = make(on.device, on.capturing != nullptr);
  if (!on.capturing) {
    executor_->submit(on.queue, {implicit_order(on), std::move(work)});
    return;
  }
  require(!on.capturing->broken, capture_invalidated);
  on.capturing->nodes.push_back(std::move(work));
  ++on.seen[on.id];
}

void scheduler::wait_event(int device, pq_stream handle, pq_event event_handle) {
  const std::lock_guard lock(mutex_);
  stream& on = find_stream(device, handle);
  const event& awaited = find_event(event_handle);
  if (on.capturing && on.capturing != awaited.captured) {
    on.capturing->broken = true;
    refuse(awaited.captured ? capture_merge : capture_isolation);
  }
  if (!awaited.captured) {
    auto after = implicit_order(on);
    after.insert(after.end(), awaited.points.begin(), awaited.points.end());
    executor_->submit(on.queue, {std::move(after), nullptr});
    return;
  }
  require(!awaited.captured->ended);
  require(!on.legacy, capture_implicit);
  on.capturing = awaited.captured;
  for (const auto& [id, count] : awaited.seen) on.seen[id] = std::max(on.seen[id], count);
}

pq_event scheduler::create_event(int device) {
  const std::lock_guard lock(mutex_);
  return as_handle(events_.emplace(next_id(), event{device}).first->first);
}

void scheduler::destroy_event(pq_event handle) {
  const std::lock_guard lock(mutex_);
  require(events_.erase(key_of(handle)) == 1, invalid_handle);
}

void scheduler::record(int device, pq_event event_handle, pq_stream handle) {
  const std::lock_guard lock(mutex_);
  const stream& on = find_stream(device, handle);
  event& recorded = find_event(event_handle);
  require(recorded.device == on.device, invalid_handle);
  recorded =
      on.capturing ? event{on.device, {}, on.capturing, on.seen} : event{on.device, position(on)};
}

void scheduler::record_device(int device, pq_event event_handle) {
  const std::lock_guard lock(mutex_);
  event& recorded = find_event(event_handle);
  require(recorded.device == device, invalid_handle);
  require(!break_captures([&](const stream& each) { return each.device == device; }),
          capture_unsupported);
  recorded = event{device, device_position(device)};
}

bool scheduler::query(pq_event handle) {
  const std::lock_guard lock(mutex_);
  return executor_->reached(find_real_event(handle).points);
}

void scheduler::synchronize_event(pq_event handle) {
  std::unique_lock lock(mutex_);
  const auto points = find_real_event(handle).points;
  lock.unlock();
  executor_->wait(points);
}

void scheduler::synchronize_stream(int device, pq_stream handle) {
  std::unique_lock lock(mutex_);
  const stream& awaited = find_uncaptured(device, handle);
  check_unsafe_call();
  const auto points = position(awaited);
  lock.unlock();
  executor_->wait(points);
}

void scheduler::synchronize_device(int device) {
  {
    const std::lock_guard lock(mutex_);
    require(!break_captures([&](const stream& each) { return each.device == device; }),
            capture_unsupported);
  }
  drain(device);
}

void scheduler::drain(int device) {
  std::unique_lock lock(mutex_);
  const auto points = device_position(device);
  lock.unlock();
  executor_->wait(points);
}

pq_capture_state scheduler::capture_state(int device, pq_stream handle, std::uint64_t* id) {
  const std::lock_guard lock(mutex_);
  const stream& asked = find_stream(device, handle);
  if (asked.capturing) {
    *id = asked.capturing->id;
    return PQ_CAPTURE_ACTIVE;
  }
  const bool blocked = asked.legacy && std::ranges::any_of(streams_, [&](const auto& entry) {
                         const stream& other = entry.second;
                         return other.capturing && other.blocking && other.device == device;
                       });
  return blocked ? PQ_CAPTURE_BLOCKED : PQ_CAPTURE_NONE;
}

void scheduler::exchange_mode(pq_capture_mode* mode) { std::swap(*mode, thread_mode); }

void scheduler::begin_capture(int device, pq_stream handle, pq_capture_mode mode) {
  const std::lock_guard lock(mutex_);
  stream& origin = find_stream(device, handle);
  require(!origin.legacy, capture_unsupported);
  require(!origin.capturing, illegal_state);
  origin.capturing =
      std::make_shared<capture>(capture{next_id(), origin.id, mode, std::this_thread::get_id()});
  ++open_captures_;
}

pq_graph scheduler::end_capture(int device, pq_stream handle) {
  const std::lock_guard lock(mutex_);
  stream& origin = find_stream(device, handle);
  const auto ending = origin.capturing;
  require(ending != nullptr, illegal_state);
  require(ending->origin == origin.id, capture_unmatched);
  require(ending->mode == PQ_CAPTURE_RELAXED || ending->thread == std::this_thread::get_id(),
          capture_wrong_thread);
  node_counts joined = origin.seen;
  bool all_joined = true;
  for (auto& [id, each] : streams_) {
    if (each.capturing != ending) continue;
    all_joined = all_joined && joined[id] == each.seen[id];
    each.capturing = nullptr;
    each.seen.clear();
  }
  ending->ended = true;
  --open_captures_;
  require(!ending->broken, capture_invalidated);
  require(all_joined, capture_unjoined);
  auto nodes = std::make_shared<node_list>(std::move(ending->nodes));
  return as_handle(graphs_.emplace(next_id(), std::move(nodes)).first->first);
}

void scheduler::launch(int device, pq_graph graph, pq_stream handle) {
  const std::lock_guard lock(mutex_);
  const auto found = graphs_.find(key_of(graph));
  require(found != graphs_.end());
  const stream& on = find_uncaptured(device, handle);
  executor_->submit(on.queue, {implicit_order(on), [nodes = found->second] {
                                 for (const auto& node : *nodes) node();
                               }});
}

void scheduler::destroy_graph(pq_graph graph) {
  const std::lock_guard lock(mutex_);
  require(graphs_.erase(key_of(graph)) == 1);
}

}  // namespace pagequilt::host
