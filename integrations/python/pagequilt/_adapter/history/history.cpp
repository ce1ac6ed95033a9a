#include "history/history.hpp"

#include <algorithm>
#include <chrono>

#include "thread_exit.hpp"

namespace pagequilt::adapter {
namespace {

std::time_t microseconds_now() {
  const auto since = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(since).count();
}

template <class Entry>
void push_to_ring(std::deque<Entry>& ring, Entry added, std::size_t most) {
  ring.push_back(std::move(added));
  while (ring.size() > std::max<std::size_t>(most, 1)) ring.pop_front();
}

}  // namespace

void history::configure(const settings& chosen, bool clear) {
  const std::lock_guard lock(mutex_);
  settings_ = chosen;
  const bool with_stacks = chosen.enabled && chosen.gather != nullptr;
  if (with_stacks) gather_ = chosen.gather;
  when_ = with_stacks ? chosen.when : api::RecordContext::NEVER;
  enabled_ = chosen.enabled;
  listening_ = chosen.enabled || !trackers_.empty();
  if (chosen.enabled && !clear) return;
  entries_.clear();
  annotations_.clear();
}

void history::add_tracker(api::AllocatorTraceTracker tracker) {
  const std::lock_guard lock(mutex_);
  trackers_.push_back(std::move(tracker));
  listening_ = true;
}

api::TraceEntry history::entry(action what, int device, span memory, native_stream stream,
                               pool_id in, stack_trace stack) {
  const bool has_context = !thread_is_ending && !compile_contexts.empty();
  api::TraceEntry made(what, static_cast<c10::DeviceIndex>(device), memory.address, memory.bytes,
                       stream, in, 0, std::move(stack),
                       has_context ? compile_contexts.back() : "N/A",
                       thread_is_ending ? "" : user_metadata);
  made.time_.t_ = microseconds_now();
  return made;
}

void history::append(action what, int device, span memory, native_stream stream, pool_id in,
                     const stack_trace& stack) {
  api::TraceEntry made =
      entry(what, device, memory, stream, in, when_ >= api::RecordContext::ALLOC ? stack : nullptr);
  const std::lock_guard lock(mutex_);
  for (const auto& tracker : trackers_) tracker(made);
  if (!settings_.enabled || (settings_.skipped >> what & 1) != 0) return;
  push_to_ring(entries_[device], std::move(made), settings_.most_entries);
}

void history::annotate(int device, const std::vector<std::pair<std::string, std::string>>& fields) {
  annotation made(static_cast<c10::DeviceIndex>(device), 0);
  made.time_.t_ = microseconds_now();
  for (const auto& [name, value] : fields) made.recordUserMetadata(name, value);
  const std::lock_guard lock(mutex_);
  push_to_ring(annotations_, std::move(made), settings_.most_entries);
}

std::vector<api::TraceEntry> history::entries_of(int device) {
  const std::lock_guard lock(mutex_);
  return {entries_[device].begin(), entries_[device].end()};
}

std::vector<annotation> history::annotations() {
  const std::lock_guard lock(mutex_);
  return {annotations_.begin(), annotations_.end()};
}

}  // namespace pagequilt::adapter
