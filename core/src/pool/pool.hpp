// pool/ is one device's pool. This class has the locking, and the course of each call of the C API:
// the fast path here, the short path for large blocks in pool_large.cpp, and the slow paths in the
// other pool_*.cpp files.
// The work is done in the folders below it, each of which uses only those after it:
//
//   tags/     arenas that sleep together     arenas/  addresses for graphs and tags
//   sharing/  fixed ranges and exports       policy/  what a request tries, in which order
//   blocks/   who holds which addresses      memory/  which memory is at which addresses
//
// One lock guards them all. The fast path takes only its stream cache's lock, and reading the
// statistics takes neither. Whatever waits for the device is done with the pool's lock released,
// because a stalled collective may need another thread to get through the pool first. So nothing
// that was looked up before such a wait may be used after it.
#pragma once

#include <pagequilt/pagequilt.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "diagnosis/out_of_memory.hpp"
#include "os/process.hpp"
#include "os/ticker.hpp"
#include "pool/blocks/block_table.hpp"
#include "pool/blocks/graph_pools.hpp"
#include "pool/blocks/stream_table.hpp"
#include "pool/policy/device_memory.hpp"
#include "pool/policy/growth_ahead.hpp"
#include "pool/sharing/export_server.hpp"
#include "pool/sharing/fixed_ranges.hpp"
#include "pool/tags/tag_table.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {

class pool {
 public:
  /// Blocks up to this come from a stream's cache and from small pages. A higher figure widens
  /// the fast path, but has more memory change page size as a job goes through its phases.
  static constexpr std::size_t largest_small = std::size_t{4} << 20;

  pool(std::shared_ptr<opened_backend> backend, int device, const pq_pool_options& options);

  /// Null if the slow path must do it. Takes only the stream's own lock.
  void* allocate_fast(std::size_t bytes, std::size_t alignment, pq_stream stream) {
    if (bytes - 1 >= largest_small || alignment > largest_small) return nullptr;
    return to_pointer(on_fast_path(stream, [&](block_cache& cache) {
      return alignment <= range_unit ? cache.allocate(bytes) : cache.allocate(bytes, alignment);
    }));
  }
  /// False if the slow path must do it.
  bool free_fast(void* address, pq_stream stream) noexcept {
    return on_fast_path(stream,
                        [&](block_cache& cache) { return cache.free(address_of(address)); });
  }

  void* allocate(std::size_t bytes, std::size_t alignment, pq_stream stream);
  /// True if that was the last block of a closed pool, which the caller must now delete.
  /// `on_own_stream` is for pq_free_on_own_stream, which passes PQ_NO_STREAM.
  [[nodiscard]] bool free(void* address, pq_stream stream, bool on_own_stream = false);
  void record_stream(void* address, pq_stream stream);
  /// True if no block is live, and the caller must now delete the pool.
  [[nodiscard]] bool close() noexcept;

  void attach(pq_stream stream);
  void detach(pq_stream stream);

  pq_arena create_arena(const pq_arena_options& options);
  void add_arena_flags(pq_arena id, std::uint32_t flags);
  void* allocate_in(pq_arena id, std::size_t bytes, std::size_t alignment, pq_stream stream);
  void* reuse_in(pq_arena id, std::size_t bytes, std::size_t alignment, pq_stream stream);
  void allocate_at(pq_arena id, void* address, std::size_t bytes, pq_stream stream);
  void trim_arena(pq_arena id);
  pq_arena_stats arena_stats(pq_arena id);
  std::vector<pq_arena_entry> list_arena(pq_arena id, std::optional<std::uint64_t> since);

  void* allocate_tagged(std::string_view name, std::size_t bytes, std::size_t alignment,
                        pq_stream stream);
  void add_to_tag(std::string_view name, pq_arena id);
  void release_tag(std::string_view name, pq_stream stream);
  pq_tag_stats tag_stats(std::string_view name);
  void sleep(std::string_view name, std::uint32_t flags);
  void wake(std::string_view name, std::uint32_t flags);
  void read_sleeping(std::string_view name, std::uintptr_t address, std::span<std::byte> to);
  /// To the host, or to the device.
  void move_tag(std::string_view name, location to, std::uint32_t flags, pq_stream stream);
  void move_block(void* address, location to, std::uint32_t flags, pq_stream stream);
  void set_coldness(std::string_view name, std::uint32_t coldness, std::uint32_t flags);

  void begin_capture(pq_graph_pool graph, pq_stream stream);
  void end_capture(pq_stream stream);
  pq_graph_pool adopt_graph_pool(std::uint64_t capture_id);
  void release_graph_pool(pq_graph_pool graph, pq_stream stream);

  void enable_peer(int device);
  bool owns(const void* address);
  void fix(void* address, std::size_t bytes);
  void unfix(void* address, std::size_t bytes);
  pq_export export_ipc(void* address);
  pq_export export_page(void* address);
  pq_block_handle export_block(void* address);

  [[nodiscard]] const mode_choice& mode() const { return mode_; }
  /// Takes no lock.
  [[nodiscard]] pq_pool_stats stats() const;
  pq_pool_capacity capacity();
  void reset_peaks();
  void trim(std::uint64_t keep);
  void set_limit(std::uint64_t bytes);
  void set_pressure_callback(pq_pressure_callback callback, void* context);
  void validate();
  /// Call before the pool is used.
  void log_progress_in(std::shared_ptr<progress_log> log) {
    order_.log_progress_in(std::move(log));
  }

 private:
  /// After close(), a pool lingers until its last block is freed. While one thread is draining it,
  /// no other may conclude that it can be deleted.
  enum class state : std::uint8_t { open, draining, lingering };
  /// How long a trim lets idle streams take to pass their last events.
  static constexpr std::chrono::milliseconds trim_patience{10};
  using guard = std::unique_lock<std::mutex>;
  class request_services;
  class page_move;
  struct offer;

  template <class Use>
  auto on_fast_path(pq_stream stream, Use use) -> decltype(use(std::declval<block_cache&>())) {
    stream = explicit_handle(stream);
    stream_cache* cached = streams_.find_fast(stream);
    if (cached == nullptr || process_.forked() || driver_.lost()) [[unlikely]] {
      return {};
    }
    const std::lock_guard lock(cached->lock);
    if (cached->fast_for.load(std::memory_order_relaxed) != stream) [[unlikely]] {
      return {};
    }
    return use(cached->cache);
  }

  [[nodiscard]] pq_stream explicit_handle(pq_stream stream) const {
    return stream != nullptr ? stream : driver_.info().legacy_stream;
  }
  /// Takes the pool's lock, unless this is a forked child.
  guard lock();
  /// The same for a pool that must still be open and have its device.
  guard enter();
  /// The cache that serves the stream at this moment. An attached stream is asked whether it is
  /// being captured only if a capture is open, or `will_record` on it.
  stream_cache& resolve(pq_stream stream, bool will_record);

  // The short path for large blocks: pool_large.cpp. Null or false if the slow path must do it.
  [[nodiscard]] stream_cache* with_fast_path(pq_stream stream) const;
  void* allocate_large(attempt& asked, pq_stream stream);
  bool free_large(void* address, pq_stream stream);

  static void check_request(std::size_t bytes, std::size_t alignment);
  /// One search by the policy's steps.
  std::optional<claimed_range> search(attempt& asked, pool_services& services);
  /// If the stream is being captured, it only sets `captured_into`.
  void* try_allocate(attempt& asked, pq_stream stream, pool_services& services,
                     pq_arena& captured_into);
  /// Runs the whole policy for addresses that are not to be a block, and so may unlock.
  claimed_range claim(guard& held, attempt& asked, pq_stream stream);
  shortage describe_shortage(const attempt& asked);
  /// Unlocks to add the facts that are slow to get, and throws.
  [[noreturn]] void give_up(guard& held, shortage facts);

  // An arena's share of a request: pool_arenas.cpp.
  struct arena_request;
  void* allocate_in(guard& held, pq_arena id, std::size_t bytes, std::size_t alignment,
                    pq_stream stream);
  /// Unlocks while the arena is held still.
  arena_user user_of(guard& held, const arena_request& wanted);
  /// Null if the driver will not map what the place lacks.
  void* take_place(guard& held, const arena_request& wanted, const arena::place& where);
  bool fill_with_pages(guard& held, const arena_request& wanted, const span& addresses);
  void* allocate_in_new_pages(guard& held, const arena_request& wanted);
  void* reuse_in_arena(guard& held, const arena_request& wanted);
  void* poll_and_reuse(guard& held, const arena_request& wanted);
  void* grow_arena(guard& held, const arena_request& wanted);
  void add_segment(guard& held, const arena_request& wanted, std::size_t padding);
  std::uintptr_t get_outside_segment(guard& held, const arena& home, std::size_t bytes);
  /// These unlock, and say whether any has gone. The second frees the idle ones of released arenas,
  /// or of the named one.
  bool free_outside_segment(guard& held, const leaving_segment& gone) noexcept;
  bool free_outside_segments(guard& held, pq_arena only);

  void join_tag(page_move& turn, std::string_view name, pq_arena id);
  /// Unlocks to make those that are lacking.
  taken_host_pages take_host_pages(guard& held, std::size_t size, std::size_t count);
  /// See pool_services::overflow.
  bool overflow(guard& held, std::uint64_t missing);

  lease begin_lease(const protocol::handle& wanted);
  void end_lease(std::uint64_t id);

  /// An event at a free is of use only to another stream that may be made to wait for it. A lone
  /// stream has no such neighbour, and with affinity or free growth no stream is made to wait.
  /// During a capture, the free is the last chance to record one.
  [[nodiscard]] bool records_at_free() const {
    const bool may_wait = streams_.several() && !order_.affinity() && !memory_.grows_freely();
    return may_wait || order_.capture_open();
  }
  bool free_into_cache(stream_cache& cached, void* address);
  /// A stream that has been detached may have got more work since, so its device stands in for it.
  void replace_detached_users(block& used);
  /// Nothing if the whole device must stand in for the block's own stream.
  std::optional<dependency> depend_on_owner(const block& freed);
  void free_block(block& freed, stream_cache& on, pq_stream stream, bool on_own_stream);
  /// Adds a dependency on the work that `on` has queued, or on every device that can use the pool.
  void depend_on_queue(stream_cache& on, bool record, std::vector<dependency>& into);
  void release_graph(pq_graph_pool graph, pq_stream stream);

  /// Runs a step that may map or unmap. Where those wait for the legacy stream, a step that comes
  /// to one is abandoned, and run again after that wait, unless the deadline passes first.
  template <class Step>
  void run_mapping_step(guard& held, Step step,
                        std::chrono::steady_clock::time_point deadline =
                            std::chrono::steady_clock::time_point::max()) {
    if (driver_.has(PQ_CAP_MAPPING_WAITS)) {
      try {
        memory_.hold_back_mapping(true);
        const on_exit let_through([&] { memory_.hold_back_mapping(false); });
        return step();
      } catch (const mapping_would_wait&) {
        if (!order_.await_legacy_stream(held, deadline)) return;
      }
    }
    step();
  }
  void release_idle(guard& held, std::uint64_t keep);
  void release_host_pages(guard& held);
  /// Gives idle memory back if others have left less than the margin free.
  void restore_margin();
  /// Unlocks to free the segments that an area has given up. Returns the last failure, if any.
  pq_result free_segments(guard& held);
  /// The same for segments that need not go: another thread frees them, and this one waits for that
  /// only a while. Any that the driver will not take stay.
  void offer_segments(guard& held);
  /// Takes note of the offers that have ended.
  void collect_offered() noexcept;
  /// Gives back all that it can within its patience.
  void drain(guard& held) noexcept;
  void drain_once(guard& held, std::chrono::steady_clock::time_point deadline) noexcept;
  /// Drains a lingering pool if no block is live, and says so.
  bool wind_down(guard& held);

  /// In a debugging mode, no block comes from a cache.
  [[nodiscard]] bool debugging() const {
    const pq_pool_options& with = memory_.options();
    return (with.poison | with.guard_pages | with.passthrough | with.leaks) != 0;
  }
  void* add_debug_block(const claimed_range& addresses, std::size_t bytes, const stream_cache& on,
                        pq_stream stream);
  /// May unlock. Frees the block if it fails.
  void poison_new(guard& held, void* address, pq_stream stream);
  /// True if it queued a fill.
  bool poison_freed(const block& freed, stream_cache& on);
  bool can_fill_on(const timeline& line);
  /// Keeps the memory from reuse until a fill is over, when no event could be recorded for that.
  void outlast_fill(const block& filled, timeline& line);
  /// Unlocks to give finished blocks' own segments back, where each block has one.
  void release_debug_segments(guard& held) noexcept;
  void list_leaks() const;

  os::process_mark process_;
  driver driver_;
  platform machine_;
  mode_choice mode_;
  /// Guards everything below. On its own cache line, away from what the fast path reads.
  alignas(64) std::mutex mutex_;
  ledger books_;
  stream_order order_;
  block_table blocks_;
  device_memory memory_;
  growth_ahead ahead_{memory_};
  stream_table streams_;
  arena_table arenas_;
  graph_pools graphs_;
  fixed_ranges fixed_;
  tag_table tags_{arenas_};
  /// The thread that has a page_move, if any.
  std::thread::id mover_;
  std::vector<std::shared_ptr<offer>> offered_;
  /// Scratch space for a free's dependencies.
  std::vector<dependency> after_;
  pq_pressure_callback pressure_callback_ = nullptr;
  void* pressure_context_ = nullptr;
  state state_ = state::open;
  /// Frees that are unlocked in release_debug_segments. The pool must outlive them.
  int releasing_ = 0;
  /// Whether paged mode would work. Probed once, for the out-of-memory advice of a plain pool.
  std::optional<bool> paged_usable_;
  // These have threads, so they come last, and stop first.
  /// From the first export on.
  std::optional<export_server> exports_;
  /// Calls restore_margin, if there is a margin.
  std::optional<os::ticker> margin_watch_;
  /// Takes the steps of ahead_, if the option is set.
  std::optional<os::ticker> grower_;
};

}  // namespace pagequilt::core
