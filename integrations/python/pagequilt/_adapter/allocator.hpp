// The adapter: PyTorch's allocators of device memory and pinned memory, on pagequilt's pools.
//
// _adapter_build.py compiles all these files as one, for the installed PyTorch, so private names
// must differ between files. install.cpp then puts the two allocators in place of PyTorch's own.
// - `allocator`, below, takes PyTorch's calls and passes each to the device that it is about.
// - device/ has one device's blocks, private pools and statistics.
// - pinned/ is the allocator of pinned memory.
// - history/ is the memory history, which both write.
// - releases.cpp completes both allocators with all that differs between PyTorch's releases.
//
// The folders never include each other, except for history/. All share vendor.hpp. In a forked
// child, no lock of the adapter may be taken: see forked.hpp.
#pragma once

#include <array>
#include <unordered_set>

#include "device/device_allocator.hpp"
#include "device/imports.hpp"

namespace pagequilt::adapter {

/// PyTorch's allocator interface, as far as all releases agree on it. releases.cpp has the rest.
class allocator : public api::CUDAAllocator {
 public:
  /// The only one. Tensors are freed during exit too, so it is never destroyed.
  static allocator& instance();

  /// Before PyTorch starts CUDA. Private pools are also plain if it then sees several devices.
  void choose(const choices& chosen) { choices_ = chosen; }

  void tag_pool(int index, pool_id id, const char* tag) { on(index).tag_pool(id, tag); }
  /// Makes freed memory outlast the stream's work, though the stream may never allocate. PyTorch
  /// need not have started CUDA yet.
  void attach(const torch_stream& stream);

  std::string name() override { return "pagequilt"; }
  void init(int device_count) override;
  bool initialized() override { return device_count_ != 0; }
  void enable(bool value) override;
  bool isEnabled() const override { return true; }

  c10::DataPtr allocate(std::size_t bytes) override;
  c10::DeleterFnPtr raw_deleter() const override { return &free_block; }
  void* raw_alloc(std::size_t bytes) override;
  void* raw_alloc_with_stream(std::size_t bytes, native_stream stream) override;
  void raw_delete(void* address) override;
  using api::CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, torch_stream stream) override;
  void* getBaseAllocation(void* address, std::size_t* bytes) override;
  void emptyCache(pool_id only) override;

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t bytes, native_stream stream, bool peers) override;
  void enablePeerAccess(c10::DeviceIndex accessor, c10::DeviceIndex owner) override;
  api::ShareableHandle shareIpcHandle(void* address) override;
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override;

  double getMemoryFraction(c10::DeviceIndex index) override {
    return on(index).memory().fraction();
  }
  void setMemoryFraction(double fraction, c10::DeviceIndex index) override;
  void cacheInfo(c10::DeviceIndex index, std::size_t* largest) override {
    *largest = std::max(*largest, on(index).memory().room());
  }
  std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(
      c10::DeviceIndex /*index*/) override {
    return {};
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex index) override {
    return on(index).memory().free_and_total();
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override;
  void resetPeakStats(c10::DeviceIndex index) override;

  void beginAllocateToPool(c10::DeviceIndex index, pool_id id,
                           std::function<bool(native_stream)> filter) override {
    on(index).begin_route(id, std::move(filter));
  }
  void endAllocateToPool(c10::DeviceIndex index, pool_id id) override { on(index).end_route(id); }
  void releasePool(c10::DeviceIndex index, pool_id id) override { on(index).release_pool(id); }
  int getPoolUseCount(c10::DeviceIndex index, pool_id id) override {
    return on(index).users_of(id);
  }
  void setNoSplit(c10::DeviceIndex index, pool_id id) override { on(index).forbid_splits(id); }
  bool checkPoolLiveAllocations(c10::DeviceIndex index, pool_id id,
                                const std::unordered_set<void*>& live) override {
    return on(index).has_exactly(id, live);
  }
  std::shared_ptr<api::AllocatorState> getCheckpointState(c10::DeviceIndex index,
                                                          pool_id id) override {
    return on(index).checkpoint(id);
  }
  api::CheckpointDelta setCheckpointPoolState(c10::DeviceIndex index,
                                              std::shared_ptr<api::AllocatorState> state) override;

  bool isHistoryEnabled() override { return history_.enabled(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& fields) override {
    if (history_.enabled()) history_.annotate(c10::cuda::current_device(), fields);
  }
  void pushCompileContext(std::string& context) override {
    history::compile_contexts.push_back(context);
  }
  void popCompileContext() override {
    if (!history::compile_contexts.empty()) history::compile_contexts.pop_back();
  }
  void setUserMetadata(const std::string& text) override { history::user_metadata = text; }
  std::string getUserMetadata() override { return history::user_metadata; }
  void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override;
  void attachAllocatorTraceTracker(api::AllocatorTraceTracker tracker) override;

  /// The live block that starts at the address.
  std::optional<block_facts> describe(const void* address);

 protected:
  /// Null until it is first needed, so that asking about a device makes no context on it.
  device_allocator* if_used(int index);
  device_allocator& on(int index);
  api::SnapshotInfo take_snapshot(pool_id only, bool with_traces);
  void add_rejection_observer(api::OutOfMemoryObserver observer);
  /// Adds an entry about a live block to the history, with `text` for its metadata.
  void note_on_block(action what, const void* address, const std::string& text);
  c10::DataPtr allocate_at(void* address, std::size_t bytes);

  history history_;

 private:
  static void free_block(void* address);

  /// The first result that converts to true, of `ask` on each device that is in use.
  template <class Ask>
  auto first_of(Ask ask) -> decltype(ask(std::declval<device_allocator&>()));
  void* allocate_on(std::size_t bytes, const torch_stream& stream);
  void* recover(device_allocator& short_one, std::size_t bytes, const torch_stream& stream,
                const error& refusal);
  /// Counts the failure, and tells the observers.
  [[noreturn]] void give_up(device_allocator& short_one, std::size_t bytes, native_stream stream,
                            const std::string& why);

  choices choices_;
  std::atomic<int> device_count_ = 0;
  std::array<std::atomic<device_allocator*>, 128> devices_{};
  std::mutex mutex_;
  std::vector<api::OutOfMemoryObserver> observers_;
  std::vector<api::OutOfMemoryObserver> rejection_observers_;
  /// Whoever follows the history, as NCCL does, may register segments by address.
  bool has_trackers_ = false;
  /// To attach, once their device is in use.
  std::unordered_set<torch_stream> early_streams_;
  imports imports_;
};

}  // namespace pagequilt::adapter
