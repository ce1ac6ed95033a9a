// A driver that says no: how often it is asked, and what gets the blame.
#include <pagequilt/graph_pool.hpp>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

/// The host backend, with one entry that refuses requests above a size. One exists at a time.
template <auto Entry, int SizeAt = 0>
struct refuser {
  static inline std::size_t largest = 0;
  static inline int refusals = 0;

  static device open(std::size_t most, const std::string& settings) {
    static const table host = backend("host").table();
    largest = most;
    refusals = 0;
    table refusing = host;
    refusing.*Entry = [](pq_driver* driver, int index, auto... arguments) {
      if (std::get<SizeAt>(std::tuple(arguments...)) <= largest) {
        return (host.*Entry)(driver, index, arguments...);
      }
      ++refusals;
      return pq_result{PQ_ERROR_OUT_OF_MEMORY, 2, "the refusing call"};
    };
    return device(backend(refusing, settings));
  }
};

pq_oom_cause cause_for(const pool& from, std::size_t bytes) {
  return shortage_of([&] { buffer(from, bytes, nullptr); }).cause;
}

TEST(refusal, with_memory_free_blames_the_driver) {
  table refusing = backend("host").table();
  refusing.memory_allocate = [](pq_driver*, int, size_t, void**) {
    return pq_result{PQ_ERROR_OUT_OF_MEMORY, 2, "memory_allocate"};
  };
  const pool from{device(backend(refusing)), pool_options("mode=plain")};
  EXPECT_EQ(shortage_of([&] { buffer(from, gib, nullptr); }).cause, PQ_OOM_DRIVER_REFUSED);
  EXPECT_THAT(pq_last_error(), HasSubstr("80.00 GiB free"));
}

TEST(refusal, to_free_a_segment_ends_the_request_and_keeps_the_segment) {
  table refusing = backend("host").table();
  refusing.memory_free = [](pq_driver*, int, void*) {
    return pq_result{PQ_ERROR_CAPTURE, 900, "memory_free"};
  };
  const pool from{device(backend(refusing)), pool_options("mode=plain,limit=24MiB")};
  void* first = buffer(from, 16 * mib, nullptr).data();
  EXPECT_EQ(shortage_of([&] { buffer(from, 20 * mib, nullptr); }).cause, PQ_OOM_DRIVER_REFUSED);
  EXPECT_EQ(buffer(from, 16 * mib, nullptr).data(), first);
}

TEST(refusal, of_addresses_leads_to_smaller_reservations_and_then_says_so) {
  static const table host = backend("host").table();
  table refusing = host;
  refusing.range_reserve = [](pq_driver* driver, int device, size_t bytes, size_t align,
                              void** to) {
    return bytes > gib ? pq_result{PQ_ERROR_OUT_OF_MEMORY, 2, "range_reserve"}
                       : host.range_reserve(driver, device, bytes, align, to);
  };
  const pool from{device(backend(refusing)), pool_options("mode=paged")};
  const buffer fits(from, gib, nullptr);
  EXPECT_EQ(shortage_of([&] { buffer(from, 2 * gib, nullptr); }).cause, PQ_OOM_ADDRESS_SPACE);
}

TEST(refusal, is_not_blamed_on_a_pending_free_that_could_not_help) {
  for (const char* profile : {"profile=wsl2-commit-limit", "profile=wsl2-no-vmm"}) {
    const device on(backend("host", profile));
    const pool from(on, pool_options("patience_ms=0"));
    std::vector<buffer> live;
    while (live.size() < 85) live.emplace_back(from, gib / 2, nullptr);
    const stream busy(on);
    const stall stuck(busy);
    buffer(from, kib, busy.get()).reset();
    EXPECT_EQ(cause_for(from, 18 * gib), PQ_OOM_DRIVER_REFUSED) << profile;
  }
}

TEST(refusal, on_a_full_device_is_not_the_drivers_fault_during_a_capture_or_on_shared_ram) {
  const device on(backend("host", "host.memory=1GiB"));
  const pool from(on, pool_options("mode=plain,patience_ms=0"));
  std::vector<buffer> row;
  while (row.size() < 4) row.emplace_back(from, 256 * mib, nullptr);
  row.clear();
  const stream queue(on);
  graph_pool memory(from);
  const graph_pool::capture announced(memory, queue.get());
  EXPECT_EQ(cause_for(from, 512 * mib), PQ_OOM_DEVICE_FULL);

  const device shared(backend("host", "host.memory=4GiB,profile=unified-memory"));
  const buffer neighbours(pool(shared), 3 * gib, nullptr);
  EXPECT_EQ(cause_for(pool(shared), 2 * gib), PQ_OOM_DEVICE_FULL);
}

TEST(refusal, of_plain_memory_gives_pages_that_have_failed_another_chance) {
  using access = refuser<&table::set_access, 1>;
  const pool from(access::open(SIZE_MAX, "faults.largest_allocation=1GiB"));
  access::largest = 0;
  std::vector<buffer> plain;
  while (plain.size() < 3) plain.emplace_back(from, 64 * mib, nullptr);
  access::largest = SIZE_MAX;
  EXPECT_NE(buffer(from, 2 * gib, nullptr).data(), nullptr);
}

TEST(refusal, of_a_segment_is_tried_again_once_idle_memory_has_gone) {
  const device on(backend("host", "faults.most_held=320MiB"));
  const pool from(on, pool_options("mode=plain"));
  buffer(from, 100 * mib, nullptr).reset();
  const buffer large(from, 300 * mib, nullptr);
  EXPECT_EQ(from.stats().held_bytes, 300 * mib);
}

TEST(refusal, in_the_probe_is_not_taken_for_broken_vmm) {
  using pages = refuser<&table::page_create>;
  const device on = pages::open(0, "");
  EXPECT_THAT(pool(on, pool_options("rdma=on,exportable=on")).mode_reason(), HasSubstr("no room"));
  EXPECT_EQ(pages::refusals, 1);
  EXPECT_EQ(failure_of([&] { pool(on, pool_options("mode=paged")); }).status(),
            PQ_ERROR_OUT_OF_MEMORY);
}

TEST(wddm, repeats_a_refused_call_only_after_a_release) {
  using segments = refuser<&table::memory_allocate>;
  const device on = segments::open(gib, "profile=wsl2-spill");
  const pool from(on, pool_options("mode=plain"));
  const pool neighbour(on);
  buffer theirs(neighbour, gib, nullptr);
  buffer ours(from, gib, nullptr);
  from.on_pressure([](std::size_t) { return true; });
  const auto refusals_in_retrying = [&] {
    segments::refusals = 0;
    for (int i = 0; i < 5; ++i) EXPECT_EQ(cause_for(from, 2 * gib), PQ_OOM_DRIVER_REFUSED);
    return segments::refusals;
  };
  const auto release = [&](buffer& block, const pool& of) {
    block.reset();
    while (of.stats().held_bytes != 0) of.trim();
  };
  EXPECT_EQ(refusals_in_retrying(), 1);
  from.trim();
  EXPECT_EQ(refusals_in_retrying(), 0) << "that trim released nothing";
  release(theirs, neighbour);
  EXPECT_EQ(refusals_in_retrying(), 1);
  release(ours, from);
  EXPECT_EQ(refusals_in_retrying(), 1);
  from.set_limit(PQ_NO_LIMIT);
  EXPECT_EQ(refusals_in_retrying(), 1);
}

TEST(wddm, asks_once_more_after_releasing_all_idle_segments) {
  using segments = refuser<&table::memory_allocate>;
  const device on = segments::open(gib, "profile=wsl2-spill");
  const pool from(on, pool_options("mode=plain"));
  std::vector<buffer> row;
  while (row.size() < 40) row.emplace_back(from, 200 * mib, no_stream);
  row.clear();
  on.synchronize();
  EXPECT_EQ(cause_for(from, 2 * gib), PQ_OOM_DRIVER_REFUSED);
  EXPECT_LE(segments::refusals, 3);
  EXPECT_EQ(from.stats().held_bytes, 0U);
}

template <class Refuser>
int refusals_after_the_first_request() {
  const pool from(Refuser::open(2 * mib, "profile=wsl2-spill"), pool_options("mode=paged"));
  EXPECT_NE(cause_for(from, gib), 0);
  Refuser::refusals = 0;
  EXPECT_NE(cause_for(from, gib), 0);
  return Refuser::refusals;
}

TEST(wddm, does_not_repeat_a_refused_reservation_or_mapping) {
  EXPECT_EQ(refusals_after_the_first_request<refuser<&table::range_reserve>>(), 0);
  EXPECT_EQ((refusals_after_the_first_request<refuser<&table::set_access, 1>>()), 0);
}

}  // namespace
}  // namespace pagequilt::test
