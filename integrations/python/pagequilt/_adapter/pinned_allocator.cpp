#include "pinned_allocator.hpp"

#include <algorithm>
#include <cstring>

#include "device_allocator.hpp"

namespace pagequilt::adapter {
namespace {

class pinned_blocks final : public at::HostAllocator {
 public:
  at::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, &free_pinned, at::kCPU};
    // Any device will do, so spare one that this process does not use a context.
    const int index =
        c10::cuda::getDeviceIndexWithPrimaryContext().value_or(c10::cuda::current_device());
    const host_pool from = host_pool::of_process(index);
    void* address = nullptr;
    const pq_status status = pq_host_allocate(from.get(), bytes, &address);
    TORCH_CHECK(status == PQ_SUCCESS, "pagequilt could not pin memory: ", pq_last_error());
    const std::lock_guard lock(mutex_);
    pools_.emplace(index, from);
    blocks_.emplace(number(address), block{from.get(), bytes, {}});
    stats_.active_requests.increase(1);
    stats_.active_bytes.increase(bytes);
    return {address, address, &free_pinned, at::kCPU};
  }

  at::DeleterFnPtr raw_deleter() const override { return &free_pinned; }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(to, from, bytes);
  }

  /// `address` may lie within a block, and its tensor may be another library's view of one.
  bool record_event(void* address, void* /*context*/, c10::Stream stream) override {
    const torch_stream user(stream);
    const std::lock_guard lock(mutex_);
    auto found = blocks_.upper_bound(number(address));
    if (found == blocks_.begin()) return false;
    --found;
    block& used = found->second;
    if (number(address) >= found->first + used.bytes) return false;
    // One event at the free serves any number of copies, if the stream will be there for it.
    if (!is_permanent(user) || open_captures != 0) check(record(used, pointer(found->first), user));
    if (is_permanent(user) && std::ranges::count(used.users, user) == 0) used.users.push_back(user);
    return true;
  }

  void empty_cache() override {
    std::unique_lock lock(mutex_);
    sample();
    const auto pools = pools_;
    lock.unlock();
    for (const auto& [index, each] : pools) each.trim();
  }

  at::HostStats get_stats() override {
    const std::lock_guard lock(mutex_);
    sample();
    return stats_;
  }
  void reset_accumulated_stats() override { reset(&at::Stat::reset_accumulated); }
  void reset_peak_stats() override { reset(&at::Stat::reset_peak); }

#if PAGEQUILT_TORCH_VERSION >= 211
  // A block that a captured copy has used is never reused, so graphs need no pools here.
  void begin_allocate_to_pool(pool_id /*id*/,
                              std::function<bool(c10::Stream)> /*filter*/) override {}
  void end_allocate_to_pool(pool_id /*id*/) override {}
  void release_pool(pool_id /*id*/) override {}
#endif

 private:
  struct block {
    pq_host_pool* home;
    std::size_t bytes;
    std::vector<torch_stream> users;
  };

  static pq_status record(const block& used, void* address, const torch_stream& user) {
    const pq_stream handle = user.stream();
    if (handle != nullptr || c10::cuda::device_count() == 1) {
      return pq_host_record_stream(used.home, address, handle);
    }
    // To the pool, null is its own device's default stream. So another stream follows the user's.
    const device on(backend::of_process(), user.device_index());
    const stream follower(on);
    const event marker(on);
    marker.record(handle);
    follower.wait(marker);
    return pq_host_record_stream(used.home, address, follower.get());
  }

  static void free_pinned(void* address) {
    auto& self = static_cast<pinned_blocks&>(pinned_allocator());
    std::unique_lock lock(self.mutex_);
    const auto found = self.blocks_.extract(number(address));
    if (found.empty()) return;
    const block& freed = found.mapped();
    self.stats_.active_requests.decrease(1);
    self.stats_.active_bytes.decrease(freed.bytes);
    lock.unlock();
    try {
      // After a failure the pool waits for the whole device instead.
      for (const torch_stream& each : freed.users) record(freed, address, each);
    } catch (const std::exception&) {
      return;  // A copy may still need the block.
    }
    pq_host_free_unused(freed.home, address);
  }

  void sample() {
    std::int64_t change = -stats_.allocated_bytes.current;
    for (const auto& [index, each] : pools_)
      change += static_cast<std::int64_t>(each.stats().held_bytes);
    change > 0 ? stats_.allocated_bytes.increase(change) : stats_.allocated_bytes.decrease(-change);
  }

  void reset(void (at::Stat::*which)()) {
    const std::lock_guard lock(mutex_);
    sample();
    for (at::Stat* each :
         {&stats_.active_requests, &stats_.active_bytes, &stats_.allocated_bytes}) {
      (each->*which)();
    }
  }

  std::mutex mutex_;
  std::map<int, host_pool> pools_;
  std::map<std::uintptr_t, block> blocks_;
  at::HostStats stats_;
};

}  // namespace

at::HostAllocator& pinned_allocator() {
  static pinned_blocks* const only = std::make_unique<pinned_blocks>().release();
  return *only;
}

}  // namespace pagequilt::adapter
