#include "harness/memory.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cerrno>
#include <exception>
#include <system_error>

namespace pagequilt::conformance {

void expect_taken_back(const pq_result& result) {
  if (!succeeded(result) && std::uncaught_exceptions() == 0) ADD_FAILURE() << describe(result);
}

reservation::reservation(device on, std::size_t bytes, std::size_t alignment)
    : device_(std::move(on)), bytes_(bytes) {
  device_.call(&table::range_reserve, bytes, alignment, &base_);
}

reservation::~reservation() {
  if (!mappings_.empty()) device_.try_call(&table::device_synchronize);
  for (const auto& [offset, bytes] : mappings_) {
    expect_taken_back(device_.try_call(&table::page_unmap, at(base_, offset), bytes));
  }
  expect_taken_back(device_.try_call(&table::range_free, base_, bytes_));
}

void* reservation::map_closed(std::size_t offset, std::size_t bytes, pq_page mapped) {
  device_.call(&table::page_map, at(base_, offset), bytes, mapped);
  mappings_[offset] = bytes;
  return at(base_, offset);
}

void* reservation::map(std::size_t offset, std::size_t bytes, pq_page mapped) {
  void* address = map_closed(offset, bytes, mapped);
  device_.call(&table::set_access, address, bytes, device_.index());
  return address;
}

void reservation::unmap(std::size_t offset) {
  device_.call(&table::page_unmap, at(base_, offset), mappings_.at(offset));
  mappings_.erase(offset);
}

pageable_memory::pageable_memory(std::size_t bytes)
    : bytes_(bytes),
      base_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (base_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  madvise(base_, bytes, MADV_HUGEPAGE);
}

pageable_memory::~pageable_memory() { munmap(base_, bytes_); }

void pageable_memory::make_read_only() const {
  if (mprotect(base_, bytes_, PROT_READ) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
}

}  // namespace pagequilt::conformance
