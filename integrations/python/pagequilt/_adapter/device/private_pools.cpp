// The pools of graphs and MemPools, and torch.compile's checkpoints of them.
#include <algorithm>

#include "device/device_allocator.hpp"

namespace pagequilt::adapter {

struct device_allocator::pool_state : api::AllocatorState {
  struct live_block {
    void* address;
    std::size_t requested;
    native_stream stream;
    bool lasting_stream;
  };
  pool_id id;
  std::vector<live_block> live;
};

const device_allocator::pool_pointer& device_allocator::find_pool(pool_id id) {
  const auto found = pools_.find(id);
  TORCH_CHECK(found != pools_.end(), "pagequilt: device ", index_, " has no private pool (",
              id.first, ", ", id.second, "); it was released already, or never made");
  return found->second;
}

device_allocator::pool_pointer device_allocator::find_or_make_pool(
    pool_id id, std::shared_ptr<api::CUDAAllocator> foreign) {
  pool_pointer& found = pools_[id];
  if (!found) found = std::make_shared<private_pool>(private_pool{this, id, std::move(foreign)});
  return found;
}

pq_arena device_allocator::arena_of(private_pool& named) {
  if (named.arena != 0) return named.arena;
  const std::string name = c10::str("private pool (", named.id.first, ", ", named.id.second, ")");
  auto options = sized<pq_arena_options>();
  options.name = name.c_str();
  const bool keeps =
      named.is_reserve || (keeps_private_memory_ && named.id != no_pool && !named.is_tagged);
  options.flags =
      (keeps ? PQ_ARENA_KEEPS_MEMORY : 0) | (named.splits ? 0 : PQ_ARENA_WHOLE_SEGMENTS);
  if (named.foreign || choices_.all_registered) {
    options.allocate = &supply_segment;
    options.free = &free_segment;
    options.context = &named;
  } else if (choices_.plain_private_pools && !named.is_tagged) {
    options.flags |= PQ_ARENA_PLAIN;
  }
  named.arenas.reserve(named.arenas.size() + 1);
  check(pq_arena_create(supply_.shared().get(), &options, &named.arena));
  return named.arenas.emplace_back(named.arena);
}

void* device_allocator::supply_segment(void* to_pool, std::size_t bytes) {
  private_pool& to = *static_cast<private_pool*>(to_pool);
  const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(to.owner->index_));
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  void* segment = nullptr;
  if (to.foreign) {
    segment = to.foreign->raw_alloc(bytes);
    if (segment == nullptr) std::ignore = cudaGetLastError();
  } else {
    to.owner->supply_.gpu().try_call(&table::memory_allocate, bytes, &segment);
  }
  const guard held(to.owner->mutex_);
  if (segment != nullptr) ++to.supplied;
  return segment;
}

void device_allocator::free_segment(void* of_pool, void* segment, std::size_t /*bytes*/) {
  private_pool& of = *static_cast<private_pool*>(of_pool);
  device_allocator& owner = *of.owner;
  guard held(owner.mutex_);
  // NCCL listens, and drops its registration before the memory goes.
  owner.follow_memory(of);
  const auto foreign = of.foreign;
  --of.supplied;
  held.unlock();
  const c10::cuda::CUDAGuard on_device(static_cast<c10::DeviceIndex>(owner.index_));
  foreign ? foreign->raw_delete(segment) : owner.supply_.gpu().call(&table::memory_free, segment);
}

void device_allocator::use_pool(pool_id id, std::shared_ptr<api::CUDAAllocator> foreign) {
  const guard held(mutex_);
  ++find_or_make_pool(id, std::move(foreign))->users;
}

int device_allocator::users_of(pool_id id) {
  const guard held(mutex_);
  return pools_.contains(id) ? pools_[id]->users : 0;
}

void device_allocator::offer_as_reserve(pool_id id, bool offered) {
  const guard held(mutex_);
  if (!pools_.contains(id)) return;
  private_pool& named = *pools_[id];
  named.is_reserve = offered;
  if (offered && named.arena != 0)
    check(pq_arena_add_flags(supply_.shared().get(), named.arena, PQ_ARENA_KEEPS_MEMORY));
}

void device_allocator::forbid_splits(pool_id id) {
  const guard held(mutex_);
  private_pool& named = *find_pool(id);
  named.splits = false;
  if (named.arena != 0)
    check(pq_arena_add_flags(supply_.shared().get(), named.arena, PQ_ARENA_WHOLE_SEGMENTS));
}

void device_allocator::tag_pool(pool_id id, const char* tag) {
  guard held(mutex_);
  const pool_pointer named = find_or_make_pool(id, nullptr);
  named->is_tagged = true;
  const pq_arena arena = arena_of(*named);
  ++named->users;
  held.unlock();
  if (pq_arena_set_tag(supply_.shared().get(), arena, tag) == PQ_SUCCESS) return;
  const std::string why = pq_last_error();
  release_pool(id);
  throw std::invalid_argument(why);
}

void device_allocator::keep_private_memory() {
  const guard held(mutex_);
  keeps_private_memory_ = true;
  for (const auto& [id, each] : pools_) {
    if (each->arena != 0 && id != no_pool && !each->is_tagged)
      check(pq_arena_add_flags(supply_.shared().get(), each->arena, PQ_ARENA_KEEPS_MEMORY));
  }
}

void* device_allocator::allocate_private(guard& held, const pool_pointer& home, std::size_t bytes,
                                         const torch_stream& stream, const stack_trace& stack,
                                         void* address, arena_call take) {
  const pq_arena arena = arena_of(*home);
  const native_stream handle = stream.stream();
  block made{bytes, round_up(bytes, block_unit), handle, is_permanent(stream), home, stack};
  held.unlock();
  supply_.attach(stream);
  pq_pool* const shared = supply_.shared().get();
  check(address != nullptr ? pq_arena_allocate_at(shared, arena, address, made.bytes, handle)
                           : take(shared, arena, made.bytes, block_unit, handle, &address));
  if (open_captures != 0) made.capture = capture_of(supply_.gpu(), handle).value_or(0);
  held.lock();
  if (address == nullptr) return nullptr;
  follow_memory(*home, stack);
  add_block(address, std::move(made));
  return address;
}

void* device_allocator::allocate_at(void* address, std::size_t bytes, const torch_stream& stream) {
  const stack_trace stack = history_.gather(api::RecordContext::STATE);
  guard held(mutex_);
  const pool_pointer home = route_for(stream.stream());
  return home ? allocate_private(held, home, bytes, stream, stack, address) : nullptr;
}

void* device_allocator::allocate_in_reserve(std::size_t bytes, const torch_stream& stream) {
  const stack_trace stack = history_.gather(api::RecordContext::STATE);
  guard held(mutex_);
  if (const pool_pointer routed = route_for(stream.stream()); routed && routed->id != no_pool)
    return nullptr;
  std::vector<pool_pointer> reserves;
  for (const auto& [id, each] : pools_) {
    if (each->is_reserve && each->arena != 0) reserves.push_back(each);
  }
  for (const pool_pointer& home : reserves) {
    if (!home->is_reserve) continue;
    // Only what it has already: its own allocator may give memory that is of another kind.
    if (void* made = allocate_private(held, home, bytes, stream, stack, nullptr, &pq_arena_reuse))
      return made;
  }
  return nullptr;
}

void device_allocator::release_arena(private_pool& unused) {
  // This fails while a capture uses it, and release_unused_pools then tries again.
  if (unused.arena != 0 &&
      pq_arena_release(supply_.shared().get(), unused.arena, no_stream) == PQ_SUCCESS)
    unused.arena = 0;
}

void device_allocator::release_pool(pool_id id) {
  const guard held(mutex_);
  private_pool& released = *find_pool(id);
  // This may be for a failed capture, whose user must then not be taken off a second time.
  drop_finished_captures();
  std::erase_if(unended_, [&](const auto& each) { return each.first->id == id; });
  if (released.late_releases > 0 || (released.users == 0 && released.failed_captures > 0)) {
    --released.failed_captures;
    released.late_releases = std::max(released.late_releases - 1, 0);
    return;
  }
  TORCH_CHECK(released.users > 0, "pagequilt: a private pool was released once too often");
  if (--released.users != 0) return;
  released.is_reserve = false;
  release_arena(released);
}

bool device_allocator::release_unused_pools(pool_id only) {
  std::unique_lock alone(device_wide_);
  guard held(mutex_);
  forget_failed_captures();
  std::vector<pq_arena> due;
  bool has_segments = false;
  for (const auto& [id, each] : pools_) {
    if (open_captures != 0 || each->users != 0 || (only != no_pool && only != id)) continue;
    if (id != no_pool || !choices_.all_registered) release_arena(*each);
    due.insert(due.end(), each->arenas.begin(), each->arenas.end());
    has_segments = has_segments || each->supplied != 0 || choices_.plain_private_pools;
  }
  held.unlock();
  // Pages go back with their work unfinished, but segments cannot.
  if (has_segments && !due.empty()) supply_.gpu().synchronize();
  alone.unlock();
  for (const pq_arena each : due) check(pq_arena_trim(supply_.shared().get(), each));
  held.lock();
  std::erase_if(pools_, [&](const auto& entry) {
    private_pool& each = *entry.second;
    follow_memory(each);
    return each.users + each.failed_captures + each.supplied == 0 && each.arenas.empty() &&
           entry.second.use_count() == 1;
  });
  return !due.empty();
}

bool device_allocator::has_exactly(pool_id id, const std::unordered_set<void*>& live) {
  const guard held(mutex_);
  const pool_pointer& asked = find_pool(id);
  std::size_t found = 0;
  for (const auto& [address, each] : blocks_) {
    if (each.home != asked) continue;
    if (!live.contains(address)) return false;
    ++found;
  }
  return found == live.size();
}

std::shared_ptr<api::AllocatorState> device_allocator::checkpoint(pool_id id) {
  const guard held(mutex_);
  const pool_pointer& asked = find_pool(id);
  auto state = std::make_shared<pool_state>();
  state->id = id;
  for (const auto& [address, each] : blocks_) {
    if (each.home == asked)
      state->live.push_back({address, each.requested, each.stream, each.lasting_stream});
  }
  return state;
}

std::pair<std::vector<void*>, std::vector<void*>> device_allocator::restore(
    const api::AllocatorState& state) {
  const auto* wanted = dynamic_cast<const pool_state*>(&state);
  TORCH_CHECK(wanted != nullptr, "pagequilt: that checkpoint is another allocator's");
  const stack_trace stack = history_.gather(api::RecordContext::STATE);
  guard held(mutex_);
  const pool_pointer home = find_pool(wanted->id);
  TORCH_CHECK(home->users > 0, "pagequilt: the checkpoint's pool has been released");
  const pq_arena arena = arena_of(*home);
  std::vector<void*> freed;
  for (const auto& [address, each] : blocks_) {
    if (each.home == home) freed.push_back(address);
  }
  held.unlock();
  for (void* each : freed) free(each, stack);
  std::vector<void*> revived;
  for (const auto& [address, requested, stream, lasting] : wanted->live) {
    const std::size_t bytes = round_up(requested, block_unit);
    pq_status status = PQ_ERROR_NOT_READY;
    // Other streams that have used the tensors may take any time.
    do {
      status = pq_arena_allocate_at(supply_.shared().get(), arena, address, bytes,
                                    lasting ? stream : no_stream);
    } while (status == PQ_ERROR_NOT_READY && open_captures == 0);
    check(status);
    const guard again(mutex_);
    follow_memory(*home, stack);
    add_block(revived.emplace_back(address), {requested, bytes, stream, lasting, home, stack});
  }
  return {freed, revived};
}

}  // namespace pagequilt::adapter
