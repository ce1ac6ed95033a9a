// The life of a block.
#include <algorithm>

#include "device/device_allocator.hpp"
#include "thread_exit.hpp"

namespace pagequilt::adapter {

device_allocator::device_allocator(int index, history& log, const choices& chosen)
    : index_(index),
      choices_(chosen),
      history_(log),
      supply_(index),
      routed_(chosen.all_registered) {
  stats_.max_split_size = -1;
}

void device_allocator::tell_profiler(void* address, std::int64_t change, std::int64_t allocated) {
  if (!c10::memoryProfilingEnabled()) return;
  c10::reportMemoryUsageToProfiler(address, change, allocated, supply_.reserved().current,
                                   c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(index_)));
}

void device_allocator::add_block(void* address, block made) {
  const bool small = made.requested <= largest_small;
  const auto bytes = static_cast<std::int64_t>(made.bytes);
  count(stats_.allocation, small, 1);
  count(stats_.active, small, 1);
  count(stats_.allocated_bytes, small, bytes);
  count(stats_.active_bytes, small, bytes);
  count(stats_.requested_bytes, small, static_cast<std::int64_t>(made.requested));
  history_.note(action::ALLOC, index_, {number(address), made.requested}, made.stream,
                made.home ? made.home->id : no_pool, made.stack);
  blocks_.emplace(address, std::move(made));
  tell_profiler(address, bytes, stats_.allocated_bytes[0].current);
}

device_allocator::block device_allocator::remove_block(void* address, const stack_trace& stack) {
  const auto found = blocks_.find(address);
  block freed = std::move(found->second);
  blocks_.erase(found);
  const bool small = freed.requested <= largest_small;
  const auto bytes = static_cast<std::int64_t>(freed.bytes);
  count(stats_.allocation, small, -1);
  count(stats_.allocated_bytes, small, -bytes);
  history_.note(action::FREE_REQUESTED, index_, {number(address), freed.requested}, freed.stream,
                freed.home ? freed.home->id : no_pool, stack ? stack : freed.stack);
  if (freed.fixed.bytes != 0) {
    pq_range_unfix(supply_.shared().get(), pointer(freed.fixed.address), freed.fixed.bytes);
  }
  tell_profiler(address, -bytes, stats_.allocated_bytes[0].current);
  count(stats_.active, small, -1);
  count(stats_.active_bytes, small, -static_cast<std::int64_t>(freed.bytes));
  count(stats_.requested_bytes, small, -static_cast<std::int64_t>(freed.requested));
  history_.note(action::FREE_COMPLETED, index_, {number(address), freed.requested}, freed.stream,
                freed.home ? freed.home->id : no_pool, stack ? stack : freed.stack);
  return freed;
}

void* device_allocator::allocate(std::size_t bytes, const torch_stream& stream) {
  watch_for_thread_exit<ahead_of::current_stream>();
  const native_stream handle = stream.stream();
  stack_trace stack = history_.gather(api::RecordContext::STATE);
  if (routed_.load(std::memory_order_acquire)) {
    guard held(mutex_);
    if (const pool_pointer home = route_for(handle)) {
      return allocate_private(held, home, bytes, stream, stack);
    }
  }
  const bool attached = supply_.attach(stream);
  const std::size_t rounded = round_up(bytes, block_unit);
  void* address = supply_.shared().allocate(rounded, handle, block_unit);
  const guard held(mutex_);
  add_block(address, {bytes, rounded, handle, attached, nullptr, std::move(stack)});
  return address;
}

/// If the current stream only reads tensors of other streams, the pool may not know it yet. Many
/// programs never declare such a use, since PyTorch's allocator gives a block back to its own
/// stream alone.
std::optional<native_stream> device_allocator::attach_current_stream(native_stream unless) {
  if (thread_is_ending) return std::nullopt;
  try {
    const torch_stream current = current_stream();
    const native_stream handle = current.stream();
    watch_for_thread_exit<ahead_of::current_stream>();
    if (handle != unless) supply_.attach(current);
    return handle;
  } catch (const c10::Error&) {
    // A thread that has never allocated or freed ends unwatched. The only sign is then that what is
    // left of its current stream names none.
    thread_is_ending = true;
    return std::nullopt;
  }
}

bool device_allocator::free(void* address, const stack_trace& stack) {
  guard held(mutex_);
  if (blocks_.find(address) == blocks_.end()) return false;
  const block freed = remove_block(address, stack);
  held.unlock();
  // Where the current stream is unknown, the free must outlast every stream's work.
  const std::optional<native_stream> current = attach_current_stream(freed.stream);
  // The block's stream may be gone, or in a state that fails the free. Then it must not be named.
  pq_pool* const shared = supply_.shared().get();
  // A capture reuses only what is freed on its stream by name.
  const bool nameable =
      current && (freed.lasting_stream || (freed.home && *current == freed.stream));
  if (!nameable || pq_free(shared, address, freed.stream) != PQ_SUCCESS) {
    pq_free_on_own_stream(shared, address);
  }
  return true;
}

bool device_allocator::record_stream(void* address, const torch_stream& user) {
  guard held(mutex_);
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return false;
  if (user.stream() == found->second.stream && user.device_index() == index_) return true;
  held.unlock();
  pq_stream handle = user.stream();
  if (user.device_index() == index_) {
    supply_.attach(user);
  } else if (handle == nullptr) {
    // To the pool, null is its own device's default stream. This names the other device instead.
    handle = c10::cuda::getStreamFromPool(false, user.device_index()).stream();
  }
  supply_.shared().record_stream(address, handle);
  return true;
}

std::optional<span> device_allocator::base_of(void* address) {
  const guard held(mutex_);
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return std::nullopt;
  if (const pool_pointer& home = found->second.home) {
    const pq_arena_entry& first = std::prev(home->memory.upper_bound(number(address)))->second;
    if (first.kind == PQ_ARENA_SEGMENT) return span{number(first.address), first.bytes};
  }
  return span{number(address), found->second.bytes};
}

std::optional<block_facts> device_allocator::describe(const void* address) {
  const guard held(mutex_);
  const auto found = blocks_.find(pointer(number(address)));
  if (found == blocks_.end()) return std::nullopt;
  const block& live = found->second;
  return block_facts{static_cast<c10::DeviceIndex>(index_),
                     {number(found->first), live.requested},
                     live.stream,
                     live.home ? live.home->id : no_pool,
                     live.capture,
                     live.stack};
}

std::optional<api::ShareableHandle> device_allocator::share(void* address) {
  const guard held(mutex_);
  const auto found = blocks_.find(address);
  if (found == blocks_.end()) return std::nullopt;
  block& shared = found->second;
  const pool& owner = supply_.shared();
  const bool outside = shared.home && (shared.home->foreign || choices_.plain_private_pools ||
                                       choices_.all_registered);
  if (!outside && owner.mode() != PQ_MODE_PLAIN) {
    const pq_block_handle handle = owner.export_block(address);
    std::string text{'\1', paged_handle};
    return api::ShareableHandle{0, text.append(std::begin(handle.bytes), std::end(handle.bytes))};
  }
  const pq_export exported = owner.export_ipc(address);
  if (shared.fixed.bytes != 0) owner.unfix(exported.base, exported.bytes);
  shared.fixed = {number(exported.base), exported.bytes};
  // PyTorch's own form, so that any process can open it: a version, a kind, and the handle.
  std::string text{'\1', 'c'};
  text.append(std::begin(exported.handle.bytes), std::end(exported.handle.bytes));
  return api::ShareableHandle{static_cast<std::ptrdiff_t>(exported.offset), text};
}

bool device_allocator::empty_cache(pool_id only) {
  release_unused_pools(only);
  if (only != no_pool) return true;
  const pool& shared = supply_.shared();
  shared.trim();
  if (shared.stats().pending_bytes == 0) return true;
  // Programs expect all idle memory back, since PyTorch's own allocator waits for it.
  {
    const std::lock_guard alone(device_wide_);
    if (open_captures != 0) return false;
    supply_.gpu().synchronize();
  }
  shared.trim();
  return true;
}

}  // namespace pagequilt::adapter
