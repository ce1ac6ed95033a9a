// One device's memory, as PyTorch sees it.
// `device_allocator` is spread over four files: blocks.cpp allocates and frees, private_pools.cpp
// gives each pool of a graph or a MemPool an arena, routes.cpp decides which allocations go to
// those, and statistics.cpp counts. `supply` has the shared pool and its limit.
// imports.hpp and paged_imports.hpp open other processes' tensors.
//
// `mutex_` guards the blocks, pools, routes and statistics. It is never held while the pool may
// wait, or call a supplier. `device_wide_` is taken before it, and keeps a wait for the whole
// device from meeting the start of a capture.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <functional>
#include <map>
#include <thread>
#include <unordered_set>

#include "device/paged_imports.hpp"
#include "device/supply.hpp"
#include "history/history.hpp"

namespace pagequilt::adapter {

struct choices {
  /// Private pools get plain segments: vLLM exports graphs' buffers by legacy IPC, unseen by us.
  bool plain_private_pools = false;
  /// NCCL registers every segment by address, so all blocks come from plain segments that stay,
  /// in a private pool whose id is `no_pool`.
  bool all_registered = false;
};

/// A live block, as PyTorch asks about it.
struct block_facts {
  c10::DeviceIndex device;
  span requested;
  native_stream stream;
  pool_id pool;
  /// The id of the capture that allocated it, or zero.
  std::uint64_t capture;
  stack_trace stack;
};

struct device_statistics {
  /// The statistics that every release of PyTorch has.
  c10::CachingDeviceAllocator::DeviceStats common;
  std::int64_t rejections = 0;
  /// A pool that is gone stays until its figures have been reset.
  std::map<pool_id, c10::CachingAllocator::StatArray> reserved_by_pool;
};

/// PyTorch's blocks on one device: ordinary ones, and those of private pools. Thread-safe.
class device_allocator {
 public:
  device_allocator(int index, history& log, const choices& chosen);

  supply& memory() { return supply_; }
  paged_imports& imports() { return imports_; }

  // Blocks: blocks.cpp. Each that returns a bool says whether the address is a block of this
  // device.
  void* allocate(std::size_t bytes, const torch_stream& stream);
  /// Null unless the stream's allocations go to a private pool.
  void* allocate_at(void* address, std::size_t bytes, const torch_stream& stream);
  /// From a MemPool that was offered for when memory runs out; else null.
  void* allocate_in_reserve(std::size_t bytes, const torch_stream& stream);
  bool free(void* address, const stack_trace& stack);
  bool record_stream(void* address, const torch_stream& user);
  /// The block, or its segment if it has one.
  std::optional<span> base_of(void* address);
  std::optional<block_facts> describe(const void* address);
  std::optional<api::ShareableHandle> share(void* address);
  /// False if a capture has kept it from waiting for pending frees.
  bool empty_cache(pool_id only);

  // Private pools: private_pools.cpp.
  void use_pool(pool_id id, std::shared_ptr<api::CUDAAllocator> foreign);
  void release_pool(pool_id id);
  int users_of(pool_id id);
  void offer_as_reserve(pool_id id, bool offered);
  void forbid_splits(pool_id id);
  /// Puts the pool, which may be new, under a tag, and adds a user to it.
  void tag_pool(pool_id id, const char* tag);
  /// For when a library begins to register segments by address.
  void keep_private_memory();
  /// Gives back what the pools without a user have. Returns whether there was any.
  bool release_unused_pools(pool_id only);
  bool has_exactly(pool_id id, const std::unordered_set<void*>& live);
  std::shared_ptr<api::AllocatorState> checkpoint(pool_id id);
  /// Returns the blocks that it freed, and those that it brought back.
  std::pair<std::vector<void*>, std::vector<void*>> restore(const api::AllocatorState& state);

  // Routes and captures: routes.cpp.
  void begin_route(pool_id id, std::function<bool(native_stream)> filter);
  void end_route(pool_id id);
  /// Just after the vendor's begin-capture and end-capture, in the releases that say so.
  void mark_capture_begin();
  void mark_capture_end();
  bool current_stream_is_captured();

  // Statistics: statistics.cpp.
  device_statistics statistics();
  void reset_stats(bool peaks);
  void count_retry();
  void count_failure(std::size_t bytes, native_stream stream, bool rejected);
  /// Of one private pool, or with {0, 0} of everything.
  std::vector<api::SegmentInfo> segments(pool_id only);

 private:
  using guard = std::unique_lock<std::mutex>;

  struct private_pool {
    device_allocator* owner;
    pool_id id;
    /// A MemPool's own allocator, if it has one.
    std::shared_ptr<api::CUDAAllocator> foreign;
    /// Made when it is first needed, and 0 again once released.
    pq_arena arena = 0;
    /// That one, and those that were released and still have memory.
    std::vector<pq_arena> arenas{};
    /// Graphs and MemPools that keep it, and routes to it.
    int users = 0;
    /// Users that were taken off for failed captures.
    int failed_captures = 0;
    /// Those of them whose route PyTorch has ended after all. It will release them too.
    int late_releases = 0;
    bool is_reserve = false;
    bool splits = true;
    /// Its pages are to move, so they are neither plain nor kept for NCCL.
    bool is_tagged = false;
    /// The pages and segments that the history and the statistics know of, and as of which change.
    std::map<std::uintptr_t, pq_arena_entry> memory{};
    std::uint64_t changes = 0;
    /// Segments that the arenas have from `supply_segment`, which needs this object until they go.
    int supplied = 0;
  };
  using pool_pointer = std::shared_ptr<private_pool>;

  struct block {
    std::size_t requested;
    std::size_t bytes;
    native_stream stream;
    /// Whether the free may name the stream, which could otherwise be gone.
    bool lasting_stream = false;
    pool_pointer home{};
    stack_trace stack{};
    /// What an export has fixed in the shared pool.
    span fixed{};
    /// Of a private block: the id of the capture that allocated it, or zero.
    std::uint64_t capture = 0;
  };

  struct capture {
    native_stream origin;
    std::thread::id begun_by;
    bool seen = false;
  };

  /// Sends the allocations that pass its filter to a private pool.
  struct route {
    pool_pointer to;
    std::function<bool(native_stream)> filter;
    std::optional<capture> announced{};
  };

  struct pool_state;

  using arena_call = decltype(&pq_arena_allocate);
  /// At `address`; or if that is null, what `take` gives, which may be null too.
  void* allocate_private(guard& held, const pool_pointer& home, std::size_t bytes,
                         const torch_stream& stream, const stack_trace& stack,
                         void* address = nullptr, arena_call take = &pq_arena_allocate);
  void add_block(void* address, block made);
  block remove_block(void* address, const stack_trace& stack);
  void tell_profiler(void* address, std::int64_t change, std::int64_t allocated);

  const pool_pointer& find_pool(pool_id id);
  pool_pointer find_or_make_pool(pool_id id, std::shared_ptr<api::CUDAAllocator> foreign);
  pq_arena arena_of(private_pool& named);
  void release_arena(private_pool& unused);
  static void* supply_segment(void* to_pool, std::size_t bytes);
  static void free_segment(void* of_pool, void* segment, std::size_t bytes);

  pool_pointer route_for(native_stream stream);
  [[nodiscard]] torch_stream current_stream() const;
  /// Returns its handle, or nothing if the thread is ending.
  std::optional<native_stream> attach_current_stream(native_stream unless);
  /// Tells the shared pool of a capture on that stream. Unlocks meanwhile; hold `device_wide_`.
  capture announce(guard& held, const torch_stream& origin, pq_arena into);
  void end_capture(route& of);
  void drop_finished_captures();
  /// Releases the pools of this thread's failed captures. Not for a call that PyTorch may make
  /// between a capture's end and its route's.
  void forget_failed_captures();

  void count(c10::CachingAllocator::StatArray& figures, bool small, std::int64_t change);
  /// Tells the history and the statistics which pages and segments have come or gone.
  void follow_memory(private_pool& of, const stack_trace& stack = nullptr);
  void note_memory(pool_id id, const pq_arena_entry& memory, bool came, const stack_trace& stack);
  void describe_private_pool(const private_pool& described, std::vector<api::SegmentInfo>& into);
  void describe_shared_pool(std::vector<api::SegmentInfo>& into);

  const int index_;
  const choices choices_;
  history& history_;
  supply supply_;
  /// Held while the whole device is waited for, which would break a capture, and to announce one.
  std::mutex device_wide_;
  paged_imports imports_{supply_.gpu(), device_wide_};
  /// Whether an allocation has to look for a private pool.
  std::atomic<bool> routed_ = false;
  std::atomic<int> marked_captures_ = 0;
  /// Guards everything below.
  std::mutex mutex_;
  ska::flat_hash_map<void*, block> blocks_;
  std::map<pool_id, pool_pointer> pools_;
  std::vector<route> routes_;
  /// Of captures that have ended while their routes had not.
  std::vector<std::pair<pool_pointer, std::thread::id>> unended_;
  bool keeps_private_memory_ = false;
  device_statistics statistics_;
  c10::CachingDeviceAllocator::DeviceStats& stats_ = statistics_.common;
};

}  // namespace pagequilt::adapter
