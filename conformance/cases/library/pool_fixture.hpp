#pragma once

#include "harness/fixture.hpp"

namespace pagequilt::conformance {

class pool_fixture : public fixture {
 public:
  pool_fixture(target& under_test, std::uint64_t seed, pq_mode chosen)
      : fixture(under_test, seed), mode(chosen) {}

 protected:
  /// A pool in the case's mode. Paged mode is unsupported where the library would not use it: where
  /// it finds VMM broken, and where VMM that it does not trust loses writes.
  pool make_pool(const std::string& options = "");

  /// Allocates, writes, checks and frees blocks of random sizes. A third change stream on the way.
  /// Does not wait.
  void churn(const pool& from, checker& with, const std::vector<pq_stream>& queues,
             std::uint64_t seed, int steps) const;

  const pq_mode mode;
};

}  // namespace pagequilt::conformance

#define PAGEQUILT_IN_MODE(area, name, from, chosen)                                            \
  const bool has_##area##_##name = declare(subject::library, #area "." #name, level::from, "", \
                                           __FILE__, __LINE__, &make_case<pool_##name, chosen>)

#define PAGED_CASE(name, from)                         \
  PAGEQUILT_CASE_CLASS(pool_##name, pool_fixture);     \
  PAGEQUILT_IN_MODE(paged, name, from, PQ_MODE_PAGED); \
  void pool_##name::run()

/// One case for each mode.
#define POOL_CASE(name, from) POOL_CASE_WITH(pool_fixture, name, from)
#define POOL_CASE_WITH(base, name, from)               \
  PAGEQUILT_CASE_CLASS(pool_##name, base);             \
  PAGEQUILT_IN_MODE(paged, name, from, PQ_MODE_PAGED); \
  PAGEQUILT_IN_MODE(plain, name, from, PQ_MODE_PLAIN); \
  void pool_##name::run()
