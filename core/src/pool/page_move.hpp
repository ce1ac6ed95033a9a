// One call that moves arenas' pages off the device or back. The steps that all such calls share are
// in page_move.cpp; pool_sleep.cpp and pool_offload.cpp have the rest.
//
// One thread at a time has a page_move, and holds the arenas concerned still. So their pages stay
// put while the pool is unlocked, as it is for every wait and copy.
//
// Copies go between the pages' own addresses, in their area or of their host page, and never
// through the arena's. So a page's mapping there changes only once its contents are safe in both
// places.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pool/pool.hpp"

namespace pagequilt::core {

class pool::page_move {
 public:
  using page_list = std::vector<arena_page>;

  /// Waits for its turn. `verb` is for messages.
  page_move(pool& of, guard& held, const char* verb);
  page_move(const page_move&) = delete;
  page_move& operator=(const page_move&) = delete;
  ~page_move();

  void hold(const tag& moved);
  void hold(pq_arena id);
  void require_flags(std::uint32_t flags, std::uint32_t allowed) const;
  void require_pages() const;
  /// Both of those, and that no capture is open.
  void require_possible(std::uint32_t flags, std::uint32_t allowed, pq_stream stream) const;
  [[nodiscard]] error refusal(pq_status status, const std::string& why) const;

  /// Waits for the stream and for the blocks that have been freed, or with PQ_NO_STREAM for the
  /// whole device. Then lets idle pages go, which need no move.
  void await_work(pq_stream stream);
  /// Waits for the work of the blocks that have been freed by now.
  void await_freed_blocks();
  void return_idle();
  /// Of all that it holds.
  page_list pages();

  void sleep(tag& sleeper, std::uint32_t flags);
  void wake(tag& sleeper);
  void drop_copy(tag& of);
  /// To the host or the device. Call await_work first.
  void move(page_list moved, location to, std::uint32_t flags, pq_stream stream);

 private:
  void await_device();
  /// Throws unless they may leave the device.
  void require_free_to_leave(const page_list& leaving);
  /// Gets device memory for those of this size that have none, all of it or none.
  void get_sources(const page_list& coming, std::size_t size, pq_stream stream);
  /// The sizes that occur, largest first.
  static std::vector<std::size_t> sizes_of(const page_list& some);
  /// Waits, unlocked, for a stream that may have copies queued. If the driver fails, the pages'
  /// arenas depend on the whole device instead.
  void outlast(const page_list& copied, pq_stream stream) noexcept;

  void save(tag& sleeper, const page_list& leaving);
  void restore(const tag& sleeper, const page_list& coming, pq_stream stream);
  /// Unmaps sleeping pages, and trims the pool to `keep` bytes. Returns the last failure.
  pq_result evict(const page_list& asleep, bool may_be_in_use, std::uint64_t keep);

  void get_host_pages(const page_list& leaving);
  static void return_host_pages(const page_list& elsewhere);
  void copy(const page_list& moved, location to, pq_stream stream);
  void remap(const arena_page& copied, location to) const;

  pool& pool_;
  guard& held_;
  const char* verb_;
  std::string subject_ = "the block";
  std::thread::id before_;
  std::vector<pq_arena> arenas_;
};

}  // namespace pagequilt::core
