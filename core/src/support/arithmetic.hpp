#pragma once

#include <cstddef>
#include <cstdint>

namespace pagequilt::core {

/// `step` is a power of two, here and below.
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return (value + step - 1) & ~(step - 1);
}

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t step) {
  return value & ~(step - 1);
}

/// How far `value` is above `level`, or 0.
constexpr std::uint64_t excess(std::uint64_t value, std::uint64_t level) {
  return value > level ? value - level : 0;
}

inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

inline void* to_pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

}  // namespace pagequilt::core
