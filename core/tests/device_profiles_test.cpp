// Each device-memory profile, and what the pool must do under it.
#include <functional>
#include <future>

#include "support/driver_ledger.hpp"
#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using ::testing::Not;

constexpr std::size_t gib_times(double count) { return static_cast<std::size_t>(count * gib); }

class device_profiles : public device_test {
 protected:
  void TearDown() override {
    for (const pool& each : pools_) each.validate();
    blocks_.clear();
    pools_.clear();
    EXPECT_EQ(ledger_ ? ledger_->objects() : 0, 0) << "left with the driver";
  }

  device faulty(const std::string& settings) {
    if (!ledger_) ledger_.emplace(gpu().backend().table());
    return ledger_->open(settings);
  }
  const driver_ledger& ledger() { return ledger_.value(); }
  pool make_pool(const device& on, const std::string& options = "") {
    return pools_.emplace_back(on, pool_options("patience_ms=1000," + options));
  }
  pool make_pool(const std::string& settings, const std::string& options = "") {
    return make_pool(faulty(settings), options);
  }

  /// Keeps `bytes` live, in blocks of up to half a GiB.
  void hold(const pool& from, std::size_t bytes) {
    for (; bytes != 0; bytes -= blocks_.back().size()) {
      blocks_.emplace_back(from, std::min(bytes, gib / 2), nullptr);
    }
  }

  /// Whether a block of this size can be had, and keeps data at both ends.
  bool serves(const device& on, const pool& from, std::size_t bytes) {
    const buffer block(from, bytes, nullptr);
    words cells(on);
    void* last = at(block.data(), bytes / 8 * 8 - 8);
    cells.write(nullptr, block.data(), bytes);
    cells.write(nullptr, last, bytes + 1);
    return cells.read_now(nullptr, block.data()) == bytes &&
           cells.read_now(nullptr, last) == bytes + 1;
  }

  /// The report for a request that must fail, which may hold no sentinel as a number.
  static pq_oom_report refusal_of(const pool& from, std::size_t bytes) {
    try {
      const buffer block(from, bytes, nullptr);
    } catch (const out_of_memory& why) {
      EXPECT_THAT(why.what() + why.json(),
                  Not(::testing::ContainsRegex("1844674|17179869184[.]|EiB")));
      return why.report();
    }
    return {};
  }

  std::optional<driver_ledger> ledger_;
  std::vector<pool> pools_;
  std::vector<buffer> blocks_;
};

#define REQUIRE_ROOM(bytes) \
  if (gpu().free_bytes() < (bytes)) GTEST_SKIP() << "the device is too small"

TEST_P(device_profiles, wsl2_blackwell_serves_large_blocks_from_small_pages) {
  REQUIRE_ROOM(62 * gib);
  const device on = faulty("profile=wsl2-blackwell");
  EXPECT_EQ(format_size(on.info().total_bytes), "95.59 GiB");
  const pool from = make_pool(on);
  hold(from, 30 * gib);
  EXPECT_TRUE(serves(on, from, gib_times(3.5)));
  hold(from, gib_times(12.49));
  EXPECT_TRUE(serves(on, from, gib_times(3.48)));
  EXPECT_TRUE(serves(on, from, 18 * gib));
  EXPECT_EQ(from.stats().plain_bytes, 0U);
}

TEST_P(device_profiles, a_mapping_that_waits_for_the_legacy_stream_keeps_no_other_thread_out) {
  const device on = faulty("profile=rocm-mapping-waits");
  const pool from = make_pool(on, "mode=paged");
  const stream own(on);
  const std::function<void()> grow = [&] { buffer(from, 256 * mib, own.get()).reset(); };
  const std::function<void()> shrink = [&] { from.trim(); };
  for (const auto& maps : {grow, shrink}) {
    on.call(&table::device_synchronize);
    // As a collective would, the stall ends only once another thread has been through the pool.
    const stall held(on, nullptr, std::chrono::seconds(20));
    auto mapping = std::async(std::launch::async, maps);
    EXPECT_EQ(mapping.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
    std::ignore = from.stats();
    const event after_stall(on);
    after_stall.record(nullptr);
    EXPECT_FALSE(after_stall.finished());
    held.open();
    mapping.get();
  }
  EXPECT_EQ(from.stats().held_bytes, 0U);
}

TEST_P(device_profiles, where_unmapping_waits_a_stall_holds_up_no_idle_trim_and_no_destruction) {
  const device on(backend(gpu().backend().table(), "profile=rocm-mapping-waits"));
  std::optional<pool> from(std::in_place, on, pool_options("mode=paged,patience_ms=20"));
  const stream other(on);
  buffer early(*from, 64 * mib, other.get());
  buffer late(*from, 64 * mib, nullptr);
  const stall held(on, nullptr, std::chrono::seconds(20));
  const event after_stall(on);
  after_stall.record(nullptr);
  late.reset();
  from->trim();
  early.reset();
  from.reset();
  EXPECT_FALSE(after_stall.finished());
}

TEST_P(device_profiles, an_aligned_plain_block_may_be_as_large_as_the_limit) {
  const pool from(gpu(), pool_options("mode=plain,limit=64MiB"));
  from.free(from.allocate(64 * mib, nullptr, 512), nullptr);
  EXPECT_EQ(from.stats().peak_held_bytes, 64 * mib);
}

TEST(plain_mode, aligns_blocks_on_a_driver_that_aligns_no_more_than_it_must) {
  static table inner;
  table shifted = inner = backend("host").table();
  shifted.memory_allocate = [](pq_driver* driver, int index, size_t bytes, void** address) {
    const pq_result result = inner.memory_allocate(driver, index, bytes + 256, address);
    *address = at(*address, 256);
    return result;
  };
  shifted.memory_free = [](pq_driver* driver, int index, void* address) {
    return inner.memory_free(driver, index, static_cast<char*>(address) - 256);
  };
  const pool from(device(backend(shifted)), pool_options("mode=plain,limit=66MiB"));
  void* block = from.allocate(64 * mib, nullptr, 512);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 512, 0U);
  EXPECT_EQ(from.stats().held_bytes, 66 * mib);
  from.validate();
  from.free(block, nullptr);
}

TEST_P(device_profiles, capacity_follows_the_limit_and_all_of_it_can_be_had) {
  const pool from = make_pool(gpu(), "limit=1GiB");
  hold(from, 256 * mib);
  const pq_pool_capacity now = from.capacity();
  EXPECT_EQ(now.total_bytes, gib);
  EXPECT_EQ(now.free_bytes, 768 * mib);
  EXPECT_EQ(now.unlimited_free_bytes, gpu().free_bytes());
  EXPECT_TRUE(serves(gpu(), from, now.free_bytes));
  from.set_limit(PQ_NO_LIMIT);
  EXPECT_EQ(from.capacity().total_bytes, gpu().info().total_bytes);
  EXPECT_EQ(from.capacity().free_bytes, gpu().free_bytes());
}

TEST_P(device_profiles, capacity_remembers_a_driver_that_refused_early) {
  const device on = faulty("profile=wsl2-commit-limit,faults.most_held=2GiB");
  const pool from = make_pool(on);
  EXPECT_GT(from.capacity().free_bytes, 3 * gib);
  EXPECT_EQ(refusal_of(from, 3 * gib).cause, PQ_OOM_DRIVER_REFUSED);
  from.trim();
  hold(from, gib / 2);
  EXPECT_EQ(from.capacity().total_bytes, 2 * gib);
  EXPECT_EQ(from.capacity().free_bytes, gib_times(1.5));
  EXPECT_TRUE(serves(on, from, gib_times(1.5)));
}

TEST_P(device_profiles, a_refused_segment_lowers_the_free_figure_only_at_that_level) {
  REQUIRE_ROOM(34 * gib);
  const pool from = make_pool("profile=wsl2-no-vmm");
  const std::uint64_t total = from.capacity().total_bytes;
  hold(from, 30 * gib);
  EXPECT_EQ(refusal_of(from, 2 * gib).cause, PQ_OOM_DRIVER_REFUSED);
  EXPECT_LT(from.capacity().free_bytes, 2 * gib);
  EXPECT_EQ(from.capacity().total_bytes, total);
  blocks_.pop_back();
  trim_idle(from);
  EXPECT_GT(from.capacity().free_bytes, 3 * gib);
  hold(from, gib_times(2.5));
  EXPECT_GT(from.capacity().free_bytes, gib);
}

TEST_P(device_profiles, capacity_under_wsl2_is_what_the_pool_would_take_of_the_real_card) {
  const device on = faulty("profile=wsl2-blackwell");
  const pq_pool_capacity now = make_pool(on).capacity();
  EXPECT_LE(now.total_bytes, std::max(gpu().info().total_bytes, on.free_bytes()));
  EXPECT_EQ(now.free_bytes, on.free_bytes() - 256 * mib);
}

TEST_P(device_profiles, a_full_device_is_not_an_early_refusal) {
  const pool from = make_pool(gpu());
  const std::uint64_t total = from.capacity().total_bytes;
  const buffer others(pool(gpu(), pool_options("mode=plain")), gpu().free_bytes() - gib, nullptr);
  EXPECT_EQ(refusal_of(from, 2 * gib).cause, PQ_OOM_DEVICE_FULL);
  EXPECT_EQ(from.capacity().total_bytes, total);
}

TEST_P(device_profiles, wsl2_blackwell_gets_optional_flags_only_on_request_and_where_they_work) {
  const device on = faulty("profile=wsl2-blackwell");
  EXPECT_THAT(make_pool(on).mode_reason(), Not(HasSubstr("rdma")));
  const pool from = make_pool(on, "rdma=on,exportable=on");
  EXPECT_EQ(from.mode(), PQ_MODE_PAGED);
  EXPECT_EQ(from.page_flags(), PQ_PAGE_EXPORTABLE);
  EXPECT_THAT(from.mode_reason(), HasSubstr("without rdma: set_access failed"));
  EXPECT_TRUE(serves(on, from, 100 * mib));
}

TEST_P(device_profiles, wsl2_blackwell_in_plain_mode_blames_the_driver_and_advises_pages) {
  REQUIRE_ROOM(32 * gib);
  const pool from = make_pool("profile=wsl2-blackwell", "mode=plain");
  hold(from, 30 * gib);
  const pq_oom_report report = refusal_of(from, gib_times(3.5));
  EXPECT_EQ(report.cause, PQ_OOM_DRIVER_REFUSED);
  EXPECT_THAT(report.advice, HasSubstr("paged mode works here"));
}

TEST_P(device_profiles, wsl2_no_vmm_runs_plain_and_never_advises_pages) {
  REQUIRE_ROOM(44 * gib);
  for (const char* mode : {"mode=auto", "mode=plain"}) {
    const pool from = make_pool("profile=wsl2-no-vmm", mode);
    EXPECT_EQ(from.mode(), PQ_MODE_PLAIN);
    EXPECT_EQ(ledger_->objects(), 0) << "the probe is undone";
    hold(from, gib_times(42.49));
    for (const double size : {3.48, 18.0}) {
      const pq_oom_report report = refusal_of(from, gib_times(size));
      EXPECT_EQ(report.cause, PQ_OOM_DRIVER_REFUSED);
      EXPECT_FALSE(known(report.process_bytes));
      EXPECT_THAT(pq_last_error(), Not(::testing::ContainsRegex("[Pp]aged|mode=")));
    }
    blocks_.clear();
    pools_.clear();
  }
  EXPECT_THAT(make_pool("profile=wsl2-no-vmm").mode_reason(), HasSubstr("999"));
}

TEST_P(device_profiles, wsl2_commit_limit_names_the_page_file) {
  REQUIRE_ROOM(46 * gib);
  const device on = faulty("profile=wsl2-commit-limit");
  const pool from = make_pool(on);
  hold(from, gib_times(42.49));
  for (const double size : {3.48, 18.0}) {
    const pq_oom_report report = refusal_of(from, gib_times(size));
    EXPECT_EQ(report.cause, PQ_OOM_DRIVER_REFUSED);
    EXPECT_GT(known(report.driver_free_bytes), 50 * gib);
    EXPECT_THAT(report.advice, HasSubstr("commit limit: enlarge the Windows page file"));
    EXPECT_NE(report.tried & PQ_TRIED_OTHER_PAGE_SIZE, 0U);
    EXPECT_NE(report.tried & PQ_TRIED_PLAIN, 0U);
  }
  EXPECT_TRUE(serves(on, from, 2 * gib));
}

TEST_P(device_profiles, wsl2_spill_stops_at_the_device_unless_the_limit_is_above_it) {
  REQUIRE_ROOM(22 * gib);
  for (const std::string mode : {"mode=paged", "mode=plain"}) {
    const device on = faulty("profile=wsl2-spill");
    const pool neighbour = make_pool(on);
    const pool from = make_pool(on, mode);
    hold(neighbour, 4 * gib);
    hold(from, 10 * gib);
    const pq_oom_report report = refusal_of(from, 2 * gib);
    EXPECT_EQ(report.cause, PQ_OOM_DEVICE_FULL);
    EXPECT_STREQ(report.failing_call, "") << "the driver was not even asked";
    EXPECT_THAT(report.advice, HasSubstr("system RAM"));
    EXPECT_EQ(refusal_of(from, 17 * gib).cause, PQ_OOM_DEVICE_FULL);
    from.set_limit(20 * gib);
    EXPECT_TRUE(serves(on, from, 6 * gib));
    blocks_.clear();
    pools_.clear();
  }
}

TEST_P(device_profiles, wsl2_not_ready_is_retried_and_then_rolled_back) {
  const device on = faulty("profile=wsl2-not-ready");
  const pool from = make_pool(on, "mode=paged");
  EXPECT_TRUE(serves(on, from, 100 * mib));

  // The probe's own unmap starts the fault.
  const pool never = make_pool("faults.not_ready=1000000", "mode=paged");
  const long before = ledger_->objects();
  const pq_oom_report report = refusal_of(never, 100 * mib);
  EXPECT_EQ(report.cause, PQ_OOM_DRIVER_REFUSED);
  EXPECT_EQ(report.vendor_code, 600);
  EXPECT_EQ(report.held_bytes, 0U);
  never.trim();
  EXPECT_EQ(ledger_->objects(), before);
}

TEST_P(device_profiles, small_address_space_reuses_ranges) {
  REQUIRE_ROOM(9 * gib);
  const device on = faulty("profile=small-address-space");
  for (const std::string moves : {"moves=on", "moves=off"}) {
    const pool from(on, pool_options("mode=paged," + moves));
    const buffer small(from, kib, nullptr);
    EXPECT_TRUE(serves(on, from, 4 * gib));
    EXPECT_TRUE(serves(on, from, 7 * gib));
    EXPECT_EQ(refusal_of(from, 8 * gib).cause, PQ_OOM_ADDRESS_SPACE);
  }
}

TEST_P(device_profiles, small_address_space_goes_on_in_plain_allocations) {
  REQUIRE_ROOM(22 * gib);
  const device on = faulty("profile=small-address-space");
  const pool from = make_pool(on, "limit=22GiB");
  hold(from, 12 * gib);
  EXPECT_LE(from.stats().plain_bytes, 5 * gib) << "most of the addresses went to good use";
  EXPECT_TRUE(serves(on, from, 9 * gib));
  EXPECT_GE(from.stats().plain_bytes, 13 * gib);
  EXPECT_EQ(refusal_of(from, 11 * gib).cause, PQ_OOM_LIMIT);
}

TEST_P(device_profiles, unified_memory_takes_free_as_advice) {
  REQUIRE_ROOM(10 * gib);
  const device on = faulty("profile=unified-memory");
  ASSERT_LT(on.free_bytes(), 8 * gib);
  EXPECT_TRUE(serves(on, make_pool(on), 8 * gib));
}

TEST_P(device_profiles, rocm_release_leak_is_noticed) {
  EXPECT_EQ(make_pool("profile=rocm-release-leak+unified-memory").mode(), PQ_MODE_PLAIN);
  EXPECT_EQ(make_pool("faults.code=1").mode(), PQ_MODE_PAGED);
  const pool from = make_pool("profile=rocm-release-leak");
  EXPECT_EQ(from.mode(), PQ_MODE_PLAIN);
  EXPECT_THAT(from.mode_reason(), HasSubstr("only when its reservation is freed"));
}

TEST_P(device_profiles, rocm_strict_mapping_is_never_broken) {
  const device on = faulty("profile=rocm-strict-mapping");
  const pool from = make_pool(on, "mode=paged,slack=0,page_size=32MiB");
  for (std::size_t i = 0; i < 12; ++i)
    blocks_.emplace_back(from, i % 3 == 0 ? mib : 70 * mib, nullptr);
  for (std::size_t i = 1; i < 12; i += 2) blocks_[i].reset();
  EXPECT_TRUE(serves(on, from, 200 * mib));
  EXPECT_NE(from.stats().pages_moved, 0U);
  blocks_.clear();
  on.synchronize();
  trim_idle(from);
  EXPECT_EQ(from.stats().held_bytes + from.stats().address_bytes, 0U);
}

TEST_P(device_profiles, rocm_strict_mapping_gives_an_arena_pages_of_one_size) {
  const device on = faulty("profile=rocm-strict-mapping");
  const pool from = make_pool(on, "mode=paged,page_size=32MiB");
  buffer(from, 128 * mib, nullptr).reset();
  const arena own(from);
  for (const std::size_t bytes : {6 * mib, 100 * mib})
    from.free(own.allocate(bytes, nullptr), nullptr);
  for (const pq_arena_entry& each : list_arena(from, own.id())) EXPECT_EQ(each.bytes, 2 * mib);
  EXPECT_EQ(own.stats().held_bytes, 100 * mib);
}

TEST_P(device_profiles, rocm_late_mapping_is_plain_and_fails_the_probe) {
  EXPECT_EQ(make_pool("profile=rocm-late-mapping").mode(), PQ_MODE_PLAIN);
  // Long enough that no pause of this thread can outlast it.
  EXPECT_THAT(failure_of([&] {
                make_pool("profile=rocm-late-mapping,faults.late_ms=600000", "mode=paged");
              }).what(),
              HasSubstr("did not come back"));
}

TEST_P(device_profiles, context_lost_ends_the_request_and_every_later_one) {
  const device on(backend(GetParam(), "profile=context-lost"));
  const pool from(on);
  const stream queue(on);
  buffer early(from, kib, queue.get());
  const stall stuck(queue);
  const error first = failure_of([&] { buffer(from, 4 * gib, queue.get()); });
  EXPECT_EQ(first.status(), PQ_ERROR_CONTEXT_LOST);
  EXPECT_EQ(first.vendor_code(), 700);
  const std::uint64_t calls = from.stats().driver_calls;
  EXPECT_LE(calls, 100U) << "no fallback followed";
  EXPECT_EQ(failure_of([&] { buffer(from, kib, queue.get()); }).status(), PQ_ERROR_CONTEXT_LOST);
  early.reset();
  EXPECT_EQ(from.stats().driver_calls, calls);
}

TEST_P(device_profiles, a_refused_page_or_segment_leads_to_smaller_ones) {
  const device on = faulty("faults.largest_allocation=8MiB");
  const pool paged = make_pool(on, "mode=paged,page_size=32MiB");
  EXPECT_TRUE(serves(on, paged, 100 * mib));
  EXPECT_EQ(paged.stats().held_bytes, 100 * mib);
  const pool plain = make_pool(on, "mode=plain");
  while (blocks_.size() < 64) blocks_.emplace_back(plain, 5 * mib, nullptr);
  EXPECT_EQ(plain.stats().held_bytes, 64 * 6 * mib);
}

TEST_P(device_profiles, vmm_that_fails_later_leads_to_plain_allocations) {
  const device on = faulty("faults.access_fails_after=2");
  const pool from = make_pool(on, "page_size=32MiB");
  buffer paged(from, 64 * mib, nullptr);
  while (blocks_.size() < 4) blocks_.emplace_back(from, 64 * mib, nullptr);
  EXPECT_TRUE(serves(on, from, kib));
  EXPECT_EQ(from.stats().plain_bytes, 258 * mib);

  const long pages = ledger().pages_created();
  const buffer late(from, gib, nullptr);
  EXPECT_EQ(ledger().pages_created(), pages) << "it has stopped trying pages";
  void* address = paged.data();
  paged.reset();
  EXPECT_EQ(buffer(from, 64 * mib, nullptr).data(), address) << "but uses those that it has";
}

PAGEQUILT_ON_EVERY_BACKEND(device_profiles);

TEST(unified_memory, counts_pinned_memory_against_the_same_ram) {
  const device on(backend("host", "profile=unified-memory,host.memory=256MiB"));
  const pool from(on);
  staging_buffer pinned(on, 128 * mib);
  const pq_oom_report report = shortage_of([&] { buffer(from, 160 * mib, nullptr); });
  EXPECT_EQ(report.cause, PQ_OOM_DEVICE_FULL);
  EXPECT_EQ(report.pinned_bytes, 128 * mib);
  EXPECT_STREQ(report.failing_call, "");
  pinned.reset();
  EXPECT_NE(buffer(from, 160 * mib, nullptr).data(), nullptr);
}

}  // namespace
}  // namespace pagequilt::test
