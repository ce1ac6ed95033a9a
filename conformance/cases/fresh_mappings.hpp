#pragma once

#include "harness/fixture.hpp"

namespace pagequilt::conformance {

/// Maps new pages, and writes to each at once, by copy and by kernel in turn. Some drivers lose
/// such writes for a moment, so nothing comes between the two, and it is tried many times.
inline ::testing::AssertionResult fresh_mappings_keep_writes(const stream& on, checker& data,
                                                             std::size_t page_bytes, int rounds) {
  constexpr std::size_t bytes = 4 * kib;
  const pageable_memory source(bytes);
  for (int round = 0; round < rounds; ++round) {
    const pattern sent = data.write_on_cpu(source.get(), bytes);
    const page fresh(on.device(), page_bytes, 0U);
    reservation range(on.device(), page_bytes);
    const pattern expected = sent.moved_to(range.map(0, page_bytes, fresh.get()));
    const bool by_copy = round % 2 == 0;
    by_copy ? on.copy(expected.address, source.get(), bytes) : data.write(on.get(), expected);
    if (auto kept = data.holds(on.get(), expected); !kept) {
      return kept << ", which a " << (by_copy ? "copy" : "kernel") << " wrote right after mapping";
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace pagequilt::conformance
