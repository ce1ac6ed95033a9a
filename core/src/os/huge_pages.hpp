#pragma once

#include <cstddef>
#include <new>

namespace pagequilt::core::os {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Asks for transparent huge pages behind untouched memory. The kernel may decline.
void prefer_huge_pages(void* address, std::size_t bytes) noexcept;

/// For tables that are read at random: once large, they get huge pages, and so miss the TLB less.
template <class Item>
struct table_allocator {
  using value_type = Item;

  table_allocator() = default;
  template <class Other>
  explicit table_allocator(const table_allocator<Other>& /*other*/) {}
  bool operator==(const table_allocator&) const = default;

  Item* allocate(std::size_t count) {
    void* memory = ::operator new(count * item_bytes, alignment(count));
    if (is_large(count)) prefer_huge_pages(memory, count * item_bytes);
    return static_cast<Item*>(memory);
  }
  void deallocate(Item* memory, std::size_t count) noexcept {
    ::operator delete(static_cast<void*>(memory), alignment(count));
  }

 private:
  static constexpr std::size_t item_bytes = sizeof(Item);  // NOLINT(bugprone-sizeof-expression)

  static bool is_large(std::size_t count) { return count * item_bytes >= huge_page_bytes; }
  static std::align_val_t alignment(std::size_t count) {
    return std::align_val_t{is_large(count) ? huge_page_bytes : alignof(Item)};
  }
};

}  // namespace pagequilt::core::os
