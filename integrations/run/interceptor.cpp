#include "interceptor.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "lookup.hpp"
#include "messages.hpp"

namespace pagequilt::run {
namespace {

/// What CUDA gives, and what its textures need.
constexpr std::size_t pitch_unit = 512;
/// Portable and mapped. A pool's pinned memory is both.
constexpr unsigned usual_host_flags = 3;
constexpr std::string_view handle_mark = "pqblock";

/// A child cannot use its parent's driver, and may have inherited a lock that is held.
std::atomic<bool> is_forked_child = false;

std::pair<pq_stream, std::thread::id> key_of(pq_stream on) {
  return {on, on == or_per_thread(nullptr) ? std::this_thread::get_id() : std::thread::id()};
}

}  // namespace

interceptor::interceptor(const vendor& of) : vendor_(of) {
  report_at_exit([this] { report(); });
}

template <class Body>
auto interceptor::attempt(Body body) noexcept -> decltype(body()) {
  if (is_forked_child || own_calls::under_way()) return {};
  try {
    const own_calls ours;
    const std::shared_lock open(gate_);
    return body();
  } catch (const std::exception&) {
    // As after a lost context. The driver's own call then says what is wrong.
    return {};
  }
}

void interceptor::give_up(const std::string& why) noexcept {
  if (!given_up_.exchange(true)) say("the program runs without the pool: " + why);
}

device_pools* interceptor::current_pools() {
  if (given_up_) return nullptr;
  const std::optional<int> index = vendor_.current_device();
  if (!index) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const auto found = devices_.find(*index); found != devices_.end()) return found->second.get();
  if (!captures_.empty()) return nullptr;
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
  try {
    auto made = std::make_unique<device_pools>(vendor_.backend, *index);
    for (const int each : accessors_) made->open_to(each);
    return (devices_[*index] = std::move(made)).get();
  } catch (const error& why) {
    give_up(why.what());
    return nullptr;
  }
}

std::vector<device_pools*> interceptor::all_pools() {
  const std::lock_guard lock(mutex_);
  std::vector<device_pools*> all;
  all.reserve(devices_.size());
  for (const auto& [index, each] : devices_) all.push_back(each.get());
  return all;
}

template <class Take>
answer interceptor::hand_out(void** block, live_block wanted, Take take) {
  if (block == nullptr || wanted.bytes == 0) return {};
  const answer given = attempt([&]() -> answer {
    device_pools* from = captures_.empty() ? current_pools() : nullptr;
    if (from == nullptr) return {};
    note_pooled();
    // Made first, so that nothing can fail once there is a block.
    wanted.from = from;
    block_map fresh{{nullptr, wanted}};
    auto entry = fresh.extract(fresh.begin());
    try {
      entry.key() = take(*from);
    } catch (const error& why) {
      // The driver may yet pin what the pool could not.
      if (why.status() != PQ_ERROR_OUT_OF_MEMORY || wanted.kind == memory_kind::pinned) throw;
      *block = nullptr;
      return vendor_.out_of_memory();
    }
    if (entry.key() == nullptr) return {};
    *block = const_cast<void*>(entry.key());
    const std::lock_guard lock(mutex_);
    blocks_.insert(std::move(entry));
    return success;
  });
  if (!given && !own_calls::under_way()) ++left_to_driver_;
  return given;
}

answer interceptor::allocate(void** block, std::size_t bytes,
                             std::optional<pq_stream> on) noexcept {
  return hand_out(
      block, {bytes, memory_kind::device, on.has_value()}, [&](device_pools& from) -> void* {
        if (!on) return from.allocate(bytes);
        return !own_async_pool_ && from.serves(*on) ? from.allocate(bytes, *on) : nullptr;
      });
}

answer interceptor::allocate_rows(void** block, std::size_t* pitch, std::size_t width,
                                  std::size_t rows) noexcept {
  constexpr std::size_t most = std::size_t{1} << 31;
  if (pitch == nullptr || width >= most || rows >= most) return {};
  const std::size_t padded = (width + pitch_unit - 1) / pitch_unit * pitch_unit;
  const answer given = allocate(block, padded * rows);
  if (given == success) *pitch = padded;
  return given;
}

answer interceptor::allocate_pinned(void** block, std::size_t bytes, unsigned flags) noexcept {
  return hand_out(block, {bytes, memory_kind::pinned}, [&](device_pools& from) {
    return (flags & ~usual_host_flags) == 0 ? from.allocate_pinned(bytes) : nullptr;
  });
}

answer interceptor::free_unknown(void* address) {
  for (device_pools* each : all_pools()) {
    if (each->owns(address)) return vendor_.not_a_block();
  }
  return {};
}

int interceptor::wait_for_users(const live_block& freed) {
  // Another device may use the block as a peer, or as pinned memory.
  int code = success;
  const std::optional<int> current = vendor_.current_device();
  for (device_pools* each : all_pools()) {
    if (each == freed.from || each->index() == current || freed.kind == memory_kind::pinned)
      code = code != success ? code : each->synchronize();
  }
  return code;
}

answer interceptor::free(void* block, std::optional<memory_kind> kind,
                         std::optional<pq_stream> on) noexcept {
  if (block == nullptr) return {};
  return attempt([&]() -> answer {
    std::unique_lock lock(mutex_);
    const auto found = blocks_.find(block);
    if (found == blocks_.end() || found->second.imported) {
      const bool is_import = found != blocks_.end();
      lock.unlock();
      return is_import ? vendor_.not_a_block() : free_unknown(block);
    }
    const live_block freed = found->second;
    if (kind.value_or(freed.kind) != freed.kind) {
      lock.unlock();
      return vendor_.not_a_block();
    }
    // HIP would free it when the graph runs. We do not see that, so the block stays.
    if (on && freed.from->is_captured(*on)) return success;
    if (!captures_.empty()) deferred_.emplace_back(block, freed);
    auto entry = blocks_.extract(found);
    lock.unlock();
    const bool waits = !on && frees_wait() && (vendor_.every_free_waits || !freed.in_stream_order);
    // Synchronising the device would break the capture.
    if (!captures_.empty()) return waits ? vendor_.wait_as_a_free_does() : success;

    if (freed.kind == memory_kind::device) freed.from->note_freed(freed.bytes);
    const int code = waits ? wait_for_users(freed)
                           : freed.from->free_after(block, freed.kind, on.value_or(no_stream));
    if (code != success) {
      // Work may still be using the block, and the program may free it again.
      lock.lock();
      blocks_.insert(std::move(entry));
    } else if (waits) {
      freed.from->free_unused(block, freed.kind);
    }
    return code;
  });
}

bool interceptor::is_pooled(const void* address) noexcept {
  return attempt([&] {
    return std::ranges::any_of(all_pools(),
                               [&](device_pools* each) { return each->owns(address); });
  });
}

answer interceptor::memory_info(std::size_t* free_bytes, std::size_t* total_bytes) noexcept {
  return attempt([&]() -> answer {
    device_pools* from =
        free_bytes != nullptr && total_bytes != nullptr ? current_pools() : nullptr;
    if (from == nullptr) return {};
    std::tie(*free_bytes, *total_bytes) = from->free_and_total();
    return success;
  });
}

std::optional<interceptor::block_map::value_type> interceptor::find_around(const void* address) {
  const std::lock_guard lock(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return std::nullopt;
  const auto& found = *std::prev(after);
  const bool inside = address < static_cast<const std::byte*>(found.first) + found.second.bytes;
  return inside ? std::optional(found) : std::nullopt;
}

std::optional<std::span<std::byte>> interceptor::block_around(const void* address,
                                                              const void* caller) noexcept {
  return attempt([&]() -> std::optional<std::span<std::byte>> {
    const auto found = find_around(address);
    if (!found || (found->second.from->is_plain() && is_in_mpi(caller))) return std::nullopt;
    return std::span(static_cast<std::byte*>(const_cast<void*>(found->first)), found->second.bytes);
  });
}

void interceptor::correct_attributes(std::span<const int> attributes, void** values,
                                     const void* address, const void* caller) noexcept {
  constexpr int range_start = 11;
  constexpr int range_size = 12;
  for (std::size_t i = 0; i < attributes.size(); ++i) {
    if (attributes[i] != range_start && attributes[i] != range_size) continue;
    const auto block = block_around(address, caller);
    if (!block) return;
    const std::uint64_t value = attributes[i] == range_size
                                    ? block->size()
                                    : reinterpret_cast<std::uintptr_t>(block->data());
    std::memcpy(values[i], &value, sizeof value);
  }
}

answer interceptor::export_block(pq_block_handle* handle, void* address,
                                 const void* caller) noexcept {
  return attempt([&]() -> answer {
    const auto found = handle != nullptr ? find_around(address) : std::nullopt;
    if (!found || found->second.kind != memory_kind::device || found->second.imported) return {};
    device_pools& from = *found->second.from;
    // The driver's handle opens to the segment's start. That is where MPI expects it, which may
    // also ask through the vendor's runtime. Anybody else expects the block's.
    if (from.is_plain() && is_in_mpi(caller)) return {};
    if (from.shares_segment_at(address)) return {};
    try {
      *handle = from.export_block(const_cast<void*>(found->first));
      return success;
    } catch (const error& why) {
      say(why.what());
      return why.vendor_code() != 0 ? why.vendor_code() : invalid_value;
    }
  });
}

answer interceptor::open_block(void** address, const pq_block_handle& handle) noexcept {
  if (std::memcmp(handle.bytes, handle_mark.data(), handle_mark.size()) != 0) return {};
  const answer opened = attempt([&]() -> answer {
    device_pools* on = address != nullptr ? current_pools() : nullptr;
    if (on == nullptr) return {};
    const auto imported = on->import_block(handle);
    note_pooled();
    const std::lock_guard lock(mutex_);
    blocks_.insert(
        {imported->data(), {imported->size(), memory_kind::device, false, on, imported}});
    *address = imported->data();
    return success;
  });
  return opened.value_or(invalid_handle);
}

answer interceptor::close_block(void* address) noexcept {
  return attempt([&]() -> answer {
    std::unique_lock lock(mutex_);
    const auto found = blocks_.find(address);
    if (found == blocks_.end() || !found->second.imported) return {};
    const auto closed = blocks_.extract(found);
    lock.unlock();
    return captures_.empty() ? closed.mapped().from->synchronize() : success;
  });
}

bool interceptor::note_capture(pq_stream on) noexcept {
  // Requests during a capture go to the driver, and no pool can make room then.
  attempt([&] {
    for (device_pools* each : all_pools()) {
      if (captures_.empty() && each->idle_bytes() > each->driver_free_bytes()) each->trim();
    }
    return true;
  });
  if (is_forked_child) return false;
  const std::lock_guard alone(gate_);
  return captures_.emplace(key_of(on), vendor_.current_device()).second;
}

void interceptor::forget_capture(pq_stream on) noexcept {
  if (!attempt([&] { return captures_.contains(key_of(on)); })) return;
  const own_calls ours;
  const std::lock_guard alone(gate_);
  captures_.erase(key_of(on));
  free_deferred();
}

void interceptor::free_deferred() noexcept {
  if (!captures_.empty()) return;
  for (const auto& [address, each] : deferred_)
    each.from->free_after(address, each.kind, no_stream);
  deferred_.clear();
}

bool interceptor::trim() noexcept {
  return attempt([&] {
    bool released = false;
    if (!captures_.empty()) return released;
    for (device_pools* each : all_pools()) released = each->trim() || released;
    return released;
  });
}

void interceptor::make_room(std::size_t bytes) noexcept {
  attempt([&] {
    for (device_pools* each : all_pools()) {
      if (captures_.empty() && each->driver_free_bytes() < bytes) each->trim();
    }
    return true;
  });
}

void interceptor::open_to(std::span<const access_request> requests) noexcept {
  constexpr int on_a_device = 1;
  attempt([&] {
    const std::lock_guard lock(mutex_);
    for (const access_request& each : requests) {
      if (each.location_type != on_a_device || each.flags == 0) continue;
      accessors_.insert(each.device);
      for (const auto& [index, pools] : devices_) pools->open_to(each.device);
    }
    return true;
  });
}

bool interceptor::has_enabled_peers() noexcept {
  return attempt([&] {
    const std::optional<int> index = vendor_.current_device();
    const std::lock_guard lock(mutex_);
    return index && accessors_.contains(*index);
  });
}

void interceptor::forget_device(int index) noexcept {
  if (is_forked_child || own_calls::under_way()) return;
  const own_calls ours;
  const std::lock_guard alone(gate_);
  const auto gone = devices_.extract(index);
  if (!gone.empty()) release_blocks_of(*gone.mapped());
  std::erase_if(captures_, [&](const auto& each) { return each.second == index; });
  free_deferred();
}

void interceptor::release_blocks_of(device_pools& from) {
  if (captures_.empty()) from.synchronize();
  const auto release = [&](const auto& entry) {
    const auto& [address, each] = entry;
    if (each.from != &from) return false;
    if (!each.imported) from.free_unused(const_cast<void*>(address), each.kind);
    return true;
  };
  if (wants_report()) say(from.summary());
  std::erase_if(blocks_, release);
  std::erase_if(deferred_, release);
}

void interceptor::report() noexcept {
  attempt([&] {
    for (device_pools* each : all_pools()) say(each->summary());
    if (left_to_driver_ != 0)
      say(std::to_string(left_to_driver_) + " allocations were left to the driver");
    return true;
  });
}

}  // namespace pagequilt::run
