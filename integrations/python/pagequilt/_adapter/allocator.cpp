#include "allocator.hpp"

#include <c10/core/impl/GPUTrace.h>

#include "snapshot.hpp"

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

}  // namespace

allocator& allocator::instance() {
  static allocator* const only = std::make_unique<allocator>().release();
  return *only;
}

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
    auto made = std::make_unique<device_allocator>(index, history_, choices_);
    const double fraction = api::CUDAAllocatorConfig::per_process_memory_fraction();
    if (fraction < 1) made->memory().set_fraction(fraction);
    devices_[index] = made.release();
  }
  return *devices_[index];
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

/// The pool has done all that it can. What is left is memory that only PyTorch knows to be free.
void* allocator::recover(device_allocator& short_one, std::size_t bytes, const torch_stream& stream,
                         std::string why) {
  bool relieved = false;
  for (const auto& key : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
    relieved = c10::FreeCudaMemoryCallbacksRegistry()->Create(key)->Execute() || relieved;
  }
  if (short_one.release_unused_pools(no_pool) || relieved) {
    short_one.count_failure(bytes, stream.stream(), false);
    try {
      return short_one.allocate(bytes, stream);
    } catch (const error& again) {
      if (again.status() != PQ_ERROR_OUT_OF_MEMORY) throw;
      why = again.what();
    }
  }
  if (void* spare = short_one.allocate_in_reserve(bytes, stream.stream())) return spare;

  short_one.count_failure(bytes, stream.stream(), true);
  std::unique_lock lock(mutex_);
  const auto observers = observers_;
  lock.unlock();
  const device& gpu = short_one.memory().gpu();
  for (const auto& each : observers)
    each(gpu.index(), bytes, gpu.info().total_bytes, gpu.free_bytes());
  TORCH_CHECK_WITH(OutOfMemoryError, false, shortage_title, "pagequilt: ", why);
}

void* allocator::allocate_on(std::size_t bytes, const torch_stream& stream) {
  if (bytes == 0) return nullptr;
  TORCH_CHECK_WITH(OutOfMemoryError, bytes <= largest_request, shortage_title,
                   "pagequilt: no device has ", format_size(bytes));
  device_allocator& chosen = on(stream.device_index());
  void* address = nullptr;
  try {
    address = chosen.allocate(bytes, stream);
  } catch (const error& why) {
    if (why.status() != PQ_ERROR_OUT_OF_MEMORY) throw;
    address = recover(chosen, bytes, stream, why.what());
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
  if (address == nullptr) return;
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

void allocator::emptyCache(pool_id only) {
  first_of([&](device_allocator& each) { return each.empty_cache(only), false; });
}

void allocator::copy_data(void* to, const void* from, std::size_t bytes) const {
  C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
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
}

api::ShareableHandle allocator::shareIpcHandle(void* address) {
  const auto found = first_of([&](device_allocator& each) { return each.share(address); });
  TORCH_CHECK(found, "invalid device pointer: ", address);
  return *found;
}

std::shared_ptr<void> allocator::getIpcDevPtr(std::string handle) {
  return imports_.open(device(backend::of_process(), c10::cuda::current_device()), handle);
}

void allocator::setMemoryFraction(double fraction, c10::DeviceIndex index) {
  TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
              ". Please set within [0, 1].");
  on(index).memory().set_fraction(fraction);
}

c10::CachingDeviceAllocator::DeviceStats allocator::getDeviceStats(c10::DeviceIndex index) {
  device_allocator* used = if_used(index);
  return used != nullptr ? used->stats() : c10::CachingDeviceAllocator::DeviceStats();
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

api::SnapshotInfo allocator::take_snapshot(pool_id only, bool with_traces) {
  const stack_trace stack = history_.gather(api::RecordContext::STATE);
  api::SnapshotInfo made{};
  made.config_metadata.max_split_size = SIZE_MAX;
  made.config_metadata.last_allocator_settings = "backend:pagequilt";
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
