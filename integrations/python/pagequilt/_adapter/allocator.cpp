#include "allocator.hpp"

#include <c10/core/impl/GPUTrace.h>

#include "forked.hpp"
#include "history/snapshot.hpp"
#include "releases.hpp"

namespace pagequilt::adapter {
namespace {

#ifdef USE_ROCM
constexpr const char* vendor_backend = "hip";
constexpr const char* shortage_title = "HIP out of memory. ";
#else
constexpr const char* vendor_backend = "cuda";
// Libraries that retry with a smaller batch look for these words.
constexpr const char* shortage_title = "CUDA out of memory. ";
#endif

constexpr std::size_t largest_request = std::size_t{1} << 47;

c10::Device torch_device(int index) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)}; }

/// It opens as PyTorch's own does, since programs read the size from that.
[[noreturn]] void raise_shortage(std::size_t bytes, int device, std::uint64_t total,
                                 const std::string& why) {
  namespace theirs = c10::CachingAllocator;
  constexpr std::size_t exbibyte = std::size_t{1} << 60;
  const std::string size =
      bytes < exbibyte ? theirs::format_size(bytes) : std::string("more than 1EB memory");
  C10_THROW_ERROR(OutOfMemoryError, c10::str(shortage_title, "Tried to allocate ", size, ". GPU ",
                                             device, " has a total capacity of ",
                                             theirs::format_size(total), ".\npagequilt: ", why));
}

}  // namespace

void allocator::init(int device_count) {
  if (device_count > 1) choices_.plain_private_pools = true;
  device_count_ = device_count;
}

void allocator::enable(bool value) {
  if (value) return;
  TORCH_WARN_ONCE(
      "pagequilt goes on caching. PAGEQUILT_CONF=passthrough=on makes each block one "
      "driver allocation.");
}

device_allocator* allocator::if_used(int index) {
  TORCH_CHECK(index >= 0 && index < device_count_, "Invalid device argument ", index,
              ": did you call init?");
  return devices_.at(index).load(std::memory_order_acquire);
}

device_allocator& allocator::on(int index) {
  if (device_allocator* found = if_used(index)) return *found;
  const std::lock_guard lock(mutex_);
  if (devices_[index] == nullptr) {
    const std::string opened = backend::of_process().name();
    TORCH_CHECK(opened == vendor_backend, "pagequilt has opened its ", opened,
                " backend, and this PyTorch needs PAGEQUILT_CONF=backend=", vendor_backend);
    watch_for_forks();
    auto made = std::make_unique<device_allocator>(index, history_, choices_);
    const double fraction = api::CUDAAllocatorConfig::per_process_memory_fraction();
    if (has_trackers_) made->keep_private_memory();
    if (fraction < 1) made->memory().set_fraction(fraction);
    for (const torch_stream& each : early_streams_) {
      if (each.device_index() == index) made->memory().attach(each);
    }
    devices_[index] = made.release();
  }
  return *devices_[index];
}

void allocator::attach(const torch_stream& stream) {
  std::unique_lock lock(mutex_);
  if (device_allocator* in_use = devices_.at(stream.device_index())) {
    lock.unlock();
    in_use->memory().attach(stream);
  } else {
    early_streams_.insert(stream);
  }
}

template <class Ask>
auto allocator::first_of(Ask ask) -> decltype(ask(std::declval<device_allocator&>())) {
  for (int index = 0, count = device_count_; index < count; ++index) {
    device_allocator* each = devices_[index].load(std::memory_order_acquire);
    if (each == nullptr) continue;
    if (auto found = ask(*each)) return found;
  }
  return {};
}

/// The pool has done all that it can. What is left is to wait without a bound, as PyTorch's own
/// allocator does, and memory that only PyTorch knows to be free.
void* allocator::recover(device_allocator& short_one, std::size_t bytes, const torch_stream& stream,
                         const error& refusal) {
  // Other threads may queue more work during each wait.
  constexpr int most_retries = 16;
  std::string why = refusal.what();
  const auto has_waited_after = [&](const error& failure) {
    const auto* reported = dynamic_cast<const out_of_memory*>(&failure);
    return reported != nullptr && reported->report().cause == PQ_OOM_PENDING_FREES &&
           short_one.empty_cache(no_pool);
  };
  bool relieved = has_waited_after(refusal);
  for (const auto& key : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
    relieved = c10::FreeCudaMemoryCallbacksRegistry()->Create(key)->Execute() || relieved;
  }
  relieved = short_one.release_unused_pools(no_pool) || relieved;
  for (int retries = 1; relieved; ++retries) {
    short_one.count_retry();
    try {
      return short_one.allocate(bytes, stream);
    } catch (const error& again) {
      if (again.status() != PQ_ERROR_OUT_OF_MEMORY) throw;
      why = again.what();
      relieved = retries < most_retries && has_waited_after(again);
    }
  }
  if (void* spare = short_one.allocate_in_reserve(bytes, stream)) return spare;
  give_up(short_one, bytes, stream.stream(), why);
}

void allocator::give_up(device_allocator& short_one, std::size_t bytes, native_stream stream,
                        const std::string& why) {
  supply& memory = short_one.memory();
  const bool rejected = counts_rejections() && memory.is_beyond_the_total(bytes);
  short_one.count_failure(bytes, stream, rejected);
  std::unique_lock lock(mutex_);
  const auto observers = rejected ? rejection_observers_ : observers_;
  lock.unlock();
  const int index = memory.gpu().index();
  const auto [free, total] = memory.free_and_total();
  for (const auto& each : observers) {
    rejected ? each(index, bytes, memory.reserved().current, total)
             : each(index, bytes, total, free);
  }
  raise_shortage(bytes, index, total, why);
}

void* allocator::allocate_on(std::size_t bytes, const torch_stream& stream) {
  if (bytes == 0) return nullptr;
  device_allocator& chosen = on(stream.device_index());
  if (bytes > largest_request) [[unlikely]] {
    raise_shortage(bytes, stream.device_index(), chosen.memory().free_and_total().second,
                   "no device has " + format_size(bytes));
  }
  void* address = nullptr;
  try {
    address = chosen.allocate(bytes, stream);
  } catch (const error& why) {
    if (why.status() != PQ_ERROR_OUT_OF_MEMORY) throw;
    address = recover(chosen, bytes, stream, why);
  }
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, number(address));
  }
  return address;
}

c10::DataPtr allocator::allocate(std::size_t bytes) {
  const torch_stream current = c10::cuda::getCurrentCUDAStream();
  void* address = allocate_on(bytes, current);
  return {address, address, &free_block, torch_device(current.device_index())};
}

void* allocator::raw_alloc(std::size_t bytes) {
  return allocate_on(bytes, c10::cuda::getCurrentCUDAStream());
}

void* allocator::raw_alloc_with_stream(std::size_t bytes, native_stream stream) {
  const torch_stream current = c10::cuda::getCurrentCUDAStream();
  if (current.stream() == stream) return allocate_on(bytes, current);
  return allocate_on(bytes, c10::cuda::getStreamFromExternal(stream, current.device_index()));
}

void allocator::free_block(void* address) { instance().raw_delete(address); }

void allocator::raw_delete(void* address) {
  if (address == nullptr || is_forked_child) return;
  const stack_trace stack = history_.gather(api::RecordContext::ALL);
  if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) [[unlikely]] {
    (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, number(address));
  }
  const bool found = first_of([&](device_allocator& each) { return each.free(address, stack); });
  TORCH_CHECK(found, "invalid device pointer: ", address);
}

void allocator::recordStream(const c10::DataPtr& data, torch_stream stream) {
  // One that another process sent has a deleter of its own, and is not ours to keep.
  if (data.get() == nullptr || data.get_deleter() != &free_block) return;
  first_of([&](device_allocator& each) { return each.record_stream(data.get(), stream); });
}

void* allocator::getBaseAllocation(void* address, std::size_t* bytes) {
  const auto found = first_of([&](device_allocator& each) { return each.base_of(address); });
  TORCH_CHECK(found, "invalid device pointer: ", address);
  if (bytes != nullptr) *bytes = found->bytes;
  return pointer(found->address);
}

void allocator::emptyCache(pool_id only) try {
  first_of([&](device_allocator& each) { return each.empty_cache(only), false; });
} catch (const error&) {
  // A MemPool's destructor names its pool, and would abort. What stays is tried again later.
  if (only == no_pool) throw;
}

cudaError_t allocator::memcpyAsync(void* to, int to_device, const void* from, int from_device,
                                   std::size_t bytes, native_stream stream, bool peers) {
  // Without peer access, only this call reaches another device's mapped pages.
  if (!peers && to_device != from_device) {
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

void allocator::enablePeerAccess(c10::DeviceIndex accessor, c10::DeviceIndex owner) {
  supply& memory = on(owner).memory();
  memory.gpu().call(&table::peer_enable, int{accessor});
  memory.shared().enable_peer(accessor);
  on(owner).imports().enable_peer(accessor);
}

api::ShareableHandle allocator::shareIpcHandle(void* address) {
  const auto found = first_of([&](device_allocator& each) { return each.share(address); });
  TORCH_CHECK(found, "invalid device pointer: ", address);
  return *found;
}

std::shared_ptr<void> allocator::getIpcDevPtr(std::string handle) {
  const device gpu(backend::of_process(), c10::cuda::current_device());
  const bool is_bare = handle.size() == sizeof(pq_ipc_handle);
  if (is_bare || handle.size() < 2 || handle[1] != paged_handle) return imports_.open(gpu, handle);
  return on(gpu.index()).imports().open(std::string_view(handle).substr(2));
}

void allocator::attachAllocatorTraceTracker(api::AllocatorTraceTracker tracker) {
  history_.add_tracker(std::move(tracker));
  const std::lock_guard lock(mutex_);
  has_trackers_ = true;
  first_of([](device_allocator& each) { return each.keep_private_memory(), false; });
}

void allocator::setMemoryFraction(double fraction, c10::DeviceIndex index) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  on(index).memory().set_fraction(fraction);
}

void allocator::resetAccumulatedStats(c10::DeviceIndex index) {
  if (device_allocator* used = if_used(index)) used->reset_stats(false);
}

void allocator::resetPeakStats(c10::DeviceIndex index) {
  if (device_allocator* used = if_used(index)) used->reset_stats(true);
}

api::CheckpointDelta allocator::setCheckpointPoolState(c10::DeviceIndex index,
                                                       std::shared_ptr<api::AllocatorState> state) {
  auto [freed, revived] = on(index).restore(*state);
  api::CheckpointDelta delta{std::move(freed), {}};
  for (void* each : revived)
    delta.dataptrs_allocd.emplace_back(each, each, &free_block, torch_device(index));
  return delta;
}

void allocator::attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) {
  const std::lock_guard lock(mutex_);
  observers_.push_back(std::move(observer));
}

void allocator::add_rejection_observer(api::OutOfMemoryObserver observer) {
  const std::lock_guard lock(mutex_);
  rejection_observers_.push_back(std::move(observer));
}

std::optional<block_facts> allocator::describe(const void* address) {
  return first_of([&](device_allocator& each) { return each.describe(address); });
}

void allocator::note_on_block(action what, const void* address, const std::string& text) {
  if (!history_.enabled() || address == nullptr) return;
  const stack_trace stack = history_.gather(api::RecordContext::ALLOC);
  const auto found = describe(address);
  TORCH_CHECK(found, "pagequilt: no live block starts at ", address);
  const std::string before = std::exchange(history::user_metadata, text);
  history_.note(what, found->device, found->requested, found->stream, found->pool, stack);
  history::user_metadata = before;
}

c10::DataPtr allocator::allocate_at(void* address, std::size_t bytes) {
  const torch_stream current = c10::cuda::getCurrentCUDAStream();
  const c10::Device where = torch_device(current.device_index());
  if (bytes == 0) return {nullptr, nullptr, &free_block, where};
  TORCH_CHECK(address != nullptr && number(address) % block_unit == 0, "pagequilt: ", address,
              " is not an address that a tensor can have");
  TORCH_CHECK_NOT_IMPLEMENTED(
      on(where.index()).allocate_at(address, bytes, current) != nullptr,
      "pagequilt: allocateWithAddress works only in a graph's capture or a MemPool. Use one, or "
      "PyTorch's own allocator.");
  return {address, address, &free_block, where};
}

api::SnapshotInfo allocator::take_snapshot(pool_id only, bool with_traces) {
  const stack_trace stack = history_.gather(api::RecordContext::STATE);
  api::SnapshotInfo made{};
  made.config_metadata.max_split_size = SIZE_MAX;
  // vLLM reads these, and writes them back. `pagequilt replay` knows our snapshots by
  // pinned_num_register_threads, which stays 0.
  made.config_metadata.last_allocator_settings =
      c10::CachingAllocator::AcceleratorAllocatorConfig::last_allocator_settings();
  made.config_metadata.expandable_segments =
      c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
  if (with_traces) made.external_annotations = history_.annotations();
  for (int index = 0; index < device_count_; ++index) {
    if (with_traces) made.device_traces.push_back(history_.entries_of(index));
    device_allocator* used = if_used(index);
    if (used == nullptr) continue;
    const auto segments = used->segments(only);
    made.segments.insert(made.segments.end(), segments.begin(), segments.end());
    if (with_traces && history_.enabled() && only == no_pool) {
      close_trace(made.device_traces.back(), index, segments, stack);
    }
  }
  return made;
}

}  // namespace pagequilt::adapter
