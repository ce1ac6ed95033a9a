#pragma once

#include <algorithm>
#include <memory>

#include "api/boundary.hpp"
#include "pool/pool.hpp"
#include "trace/recorder.hpp"

struct pq_pool : pagequilt::core::pool {
  using pool::pool;
  std::unique_ptr<pagequilt::core::recorder> trace;
};

namespace pagequilt::core {

/// The most that the pool could have held when this thread's last request failed.
inline std::uint64_t room_at_last_failure() noexcept {
  pq_oom_report report{};
  report.size = sizeof report;
  if (pq_last_oom_report(&report) != PQ_SUCCESS) return 0;
  const bool has_more =
      report.driver_free_bytes.known != 0 && report.cause != PQ_OOM_DRIVER_REFUSED;
  return std::min(report.limit_bytes,
                  report.held_bytes + (has_more ? report.driver_free_bytes.value : 0));
}

/// Adds what came of a request to the pool's trace.
inline void record_request(recorder& trace, pq_status status, void* const* block, std::size_t bytes,
                           pq_stream stream, pq_arena arena = 0) noexcept {
  if (status == PQ_SUCCESS && *block != nullptr) trace.allocated(*block, bytes, stream, arena);
  if (status == PQ_ERROR_OUT_OF_MEMORY) trace.ran_out(bytes, room_at_last_failure());
}

/// Runs a member of the pool, with its exceptions turned into a status.
template <class Member, class... Arguments>
pq_status call(pq_pool* on, Member member, Arguments... arguments) noexcept {
  return guarded([&] { (given(on, "pool").*member)(arguments...); });
}

/// Adds a call to the pool's trace if it has succeeded, and returns its status.
inline pq_status recorded(pq_status status, pq_pool* on, std::string_view name,
                          std::uint64_t number, pq_stream stream) noexcept {
  if (status == PQ_SUCCESS && on->trace != nullptr) on->trace->note(name, number, stream);
  return status;
}

/// Runs and records a call that gives a block in an arena. A tag's is recorded as in none.
template <class Allocate>
pq_status allocate_with(pq_pool* on, std::size_t bytes, pq_stream stream, void** block,
                        Allocate allocate, pq_arena arena = 0) noexcept {
  const pq_status status = guarded([&] {
    given(block, "block") = nullptr;
    *block = allocate(given(on, "pool"));
  });
  if (on != nullptr && on->trace != nullptr)
    record_request(*on->trace, status, block, bytes, stream, arena);
  return status;
}

}  // namespace pagequilt::core
