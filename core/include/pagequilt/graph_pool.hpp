#pragma once

#include <pagequilt/pool.hpp>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace pagequilt {

/// See pq_arena_list, and with `since` pq_arena_list_new.
inline std::vector<pq_arena_entry> list_arena(const pool& owner, pq_arena id,
                                              std::optional<std::uint64_t> since = std::nullopt) {
  std::vector<pq_arena_entry> all;
  const auto add = [](void* to, const pq_arena_entry* entry) {
    static_cast<std::vector<pq_arena_entry>*>(to)->push_back(*entry);
  };
  check(since ? pq_arena_list_new(owner.get(), id, *since, add, &all)
              : pq_arena_list(owner.get(), id, add, &all));
  return all;
}

/// An arena: the memory of captured graphs, or of any blocks that belong together. Destroy it after
/// the last launch has been queued. See arena.h.
class graph_pool {
 public:
  /// Announces one capture: make it before the vendor's begin-capture, and let it go after the end.
  class capture {
   public:
    capture(const graph_pool& into, pq_stream origin) : pool_(into.pool_), origin_(origin) {
      check(pq_capture_begin(pool_.get(), into.id_, origin_));
    }
    capture(const capture&) = delete;
    capture& operator=(const capture&) = delete;
    ~capture() { pq_capture_end(pool_.get(), origin_); }

   private:
    pool pool_;
    pq_stream origin_;
  };

  explicit graph_pool(pool owner) : pool_(std::move(owner)) {
    check(pq_graph_pool_create(pool_.get(), &id_));
  }
  graph_pool(pool owner, const pq_arena_options& options) : pool_(std::move(owner)) {
    check(pq_arena_create(pool_.get(), &options, &id_));
  }
  /// See pq_graph_pool_adopt.
  graph_pool(pool owner, std::uint64_t capture_id) : pool_(std::move(owner)) {
    check(pq_graph_pool_adopt(pool_.get(), capture_id, &id_));
  }
  graph_pool(graph_pool&& other) noexcept
      : pool_(std::move(other.pool_)), id_(std::exchange(other.id_, 0)) {}
  graph_pool& operator=(graph_pool&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(id_, other.id_);
    return *this;
  }
  /// Releases after all work now on the device.
  ~graph_pool() {
    if (id_ != 0) pq_graph_pool_release(pool_.get(), id_, no_stream);
  }

  [[nodiscard]] pq_graph_pool id() const noexcept { return id_; }

  /// Free the block to the pool.
  [[nodiscard]] void* allocate(std::size_t bytes, pq_stream stream,
                               std::size_t alignment = PQ_DEFAULT_ALIGNMENT) const {
    void* block = nullptr;
    check(pq_arena_allocate(pool_.get(), id_, bytes, alignment, stream, &block));
    return block;
  }
  /// Null, unless the arena can serve it without growing or waiting.
  [[nodiscard]] void* reuse(std::size_t bytes, pq_stream stream,
                            std::size_t alignment = PQ_DEFAULT_ALIGNMENT) const {
    void* block = nullptr;
    check(pq_arena_reuse(pool_.get(), id_, bytes, alignment, stream, &block));
    return block;
  }
  void allocate_at(void* address, std::size_t bytes, pq_stream stream) const {
    check(pq_arena_allocate_at(pool_.get(), id_, address, bytes, stream));
  }
  [[nodiscard]] pq_arena_stats stats() const {
    auto figures = sized<pq_arena_stats>();
    check(pq_arena_get_stats(pool_.get(), id_, &figures));
    return figures;
  }
  [[nodiscard]] std::vector<pq_arena_entry> list() const { return list_arena(pool_, id_); }

  /// Releases after the work now on `last_launch`.
  void release(pq_stream last_launch) {
    check(pq_graph_pool_release(pool_.get(), id_, last_launch));
    id_ = 0;
  }

 private:
  pool pool_;
  pq_graph_pool id_ = 0;
};

using arena = graph_pool;

}  // namespace pagequilt
