#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "driver/driver.hpp"

namespace pagequilt::core {

/// One page in a reservation of its own. Undoes whichever steps it has taken, in the order that
/// every driver accepts. Hold a relaxed_capture.
class lone_mapping {
 public:
  explicit lone_mapping(driver& calls) : driver_(calls) {}
  lone_mapping(const lone_mapping&) = delete;
  lone_mapping& operator=(const lone_mapping&) = delete;
  ~lone_mapping() {
    if (release_page()) free_addresses();
  }

  /// Room for a page of `bytes`, with `margin` bytes on either side that stay unmapped.
  pq_result reserve(std::size_t bytes, std::size_t alignment, std::size_t margin);
  /// Owns the page from now on, also if this fails.
  pq_result map(pq_page page);
  pq_result open_to(int accessor) { return driver_.grant_access(address(), bytes_, accessor); }
  /// False if the page is still mapped.
  bool release_page() noexcept;
  void free_addresses() noexcept;
  /// Leaves everything to the driver, because work may still be using it.
  void abandon() noexcept;

  [[nodiscard]] void* address() const { return static_cast<std::byte*>(base_) + margin_; }

 private:
  driver& driver_;
  void* base_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t margin_ = 0;
  std::optional<pq_page> page_;
  bool mapped_ = false;
};

}  // namespace pagequilt::core
