// Owners of what the driver cases get from the driver. They use none of the library's logic.
#pragma once

#include <pagequilt/stream.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>

namespace pagequilt::conformance {

using table = pq_backend_table;

inline std::byte* at(void* base, std::size_t offset) {
  return static_cast<std::byte*>(base) + offset;
}
inline std::uintptr_t number(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address);
}
inline bool succeeded(const pq_result& result) { return result.status == PQ_SUCCESS; }
inline bool overlap(const void* one, std::size_t bytes, const void* other, std::size_t others) {
  return number(one) < number(other) + others && number(other) < number(one) + bytes;
}

/// Fails the case if the driver would not take something back, unless it is failing already.
void expect_taken_back(const pq_result& result);

/// What `Make` gives and `Unmake` takes back.
template <class Handle, auto Make, auto Unmake>
class owned {
 public:
  template <class... Arguments>
  explicit owned(device on, Arguments... arguments) : device_(std::move(on)) {
    device_.call(Make, arguments..., &handle_);
  }
  owned(const owned&) = delete;
  owned& operator=(const owned&) = delete;
  ~owned() { reset(); }

  [[nodiscard]] Handle get() const { return handle_; }
  void reset() {
    if (std::exchange(held_, false)) expect_taken_back(device_.try_call(Unmake, handle_));
  }

 private:
  device device_;
  Handle handle_{};
  bool held_ = true;
};

/// (device, bytes)
using plain_memory = owned<void*, &table::memory_allocate, &table::memory_free>;
using pinned_memory = owned<void*, &table::host_allocate, &table::host_free>;
/// (device, bytes, flags)
using page = owned<pq_page, &table::page_create, &table::page_release>;
/// (device, descriptor)
using imported_page = owned<pq_page, &table::page_import, &table::page_release>;
/// (device, the stream whose capture it ends)
using graph = owned<pq_graph, &table::capture_end, &table::graph_destroy>;

/// Addresses, and the mappings in them. Declare it after its pages.
class reservation {
 public:
  reservation(device on, std::size_t bytes, std::size_t alignment = 0);
  reservation(const reservation&) = delete;
  reservation& operator=(const reservation&) = delete;
  ~reservation();

  [[nodiscard]] void* get() const { return base_; }
  /// These return the mapping's address. The second also lets the device use it.
  void* map_closed(std::size_t offset, std::size_t bytes, pq_page mapped);
  void* map(std::size_t offset, std::size_t bytes, pq_page mapped);
  void unmap(std::size_t offset);

 private:
  device device_;
  std::size_t bytes_;
  void* base_ = nullptr;
  std::map<std::size_t, std::size_t> mappings_;
};

/// Anonymous, page-aligned memory of the host.
class pageable_memory {
 public:
  explicit pageable_memory(std::size_t bytes);
  pageable_memory(const pageable_memory&) = delete;
  pageable_memory& operator=(const pageable_memory&) = delete;
  ~pageable_memory();

  [[nodiscard]] void* get() const { return base_; }
  void make_read_only() const;

 private:
  std::size_t bytes_;
  void* base_;
};

class registration {
 public:
  registration(device on, void* address, std::size_t bytes, std::uint32_t flags = 0)
      : device_(std::move(on)), address_(address) {
    device_.call(&table::host_register, address, bytes, flags);
  }
  registration(const registration&) = delete;
  registration& operator=(const registration&) = delete;
  ~registration() { expect_taken_back(device_.try_call(&table::host_unregister, address_)); }

 private:
  device device_;
  void* address_;
};

}  // namespace pagequilt::conformance
