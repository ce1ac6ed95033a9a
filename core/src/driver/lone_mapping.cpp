#include "driver/lone_mapping.hpp"

namespace pagequilt::core {

pq_result lone_mapping::reserve(std::size_t bytes, std::size_t alignment, std::size_t margin) {
  void* base = nullptr;
  const pq_result result =
      driver_.call(&table::range_reserve, bytes + 2 * margin, alignment, &base);
  if (failed(result)) return result;
  base_ = base;
  bytes_ = bytes;
  margin_ = margin;
  return result;
}

pq_result lone_mapping::map(pq_page page) {
  page_ = page;
  const pq_result result = driver_.call(&table::page_map, address(), bytes_, page);
  mapped_ = !failed(result);
  return result;
}

bool lone_mapping::release_page() noexcept {
  if (mapped_ && !driver_.undo(&table::page_unmap, address(), bytes_)) return false;
  mapped_ = false;
  if (page_) driver_.undo(&table::page_release, *page_);
  page_.reset();
  return true;
}

void lone_mapping::free_addresses() noexcept {
  if (base_ != nullptr) driver_.undo(&table::range_free, base_, bytes_ + 2 * margin_);
  base_ = nullptr;
}

void lone_mapping::abandon() noexcept {
  base_ = nullptr;
  page_.reset();
  mapped_ = false;
}

}  // namespace pagequilt::core
