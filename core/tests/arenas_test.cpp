#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using ::testing::HasSubstr;

class arenas : public pool_test {
 protected:
  static pq_arena_options with_flags(std::uint32_t flags) {
    auto options = sized<pq_arena_options>();
    options.name = "under test";
    options.flags = flags;
    return options;
  }
};

TEST_P(arenas, hold_only_the_largest_of_their_graphs_in_any_order) {
  std::vector<std::size_t> batches(16);
  std::iota(batches.begin(), batches.end(), 1);
  std::mt19937 random(1);
  for (int order = 0; order < 3; ++order) {
    const pool from = make_pool("mode=paged");
    const arena shared(from);
    const stream origin(gpu());
    for (const std::size_t batch : batches) {
      capture_into(shared, origin, [&] {
        const buffer input(from, batch * 6 * mib, origin.get());
        const buffer output(from, batch * 6 * mib, origin.get());
      });
    }
    EXPECT_EQ(shared.stats().held_bytes, 192 * mib);
    EXPECT_LE(from.stats().peak_held_bytes, 192 * mib);
    std::ranges::reverse(batches);
    if (order != 0) std::ranges::shuffle(batches, random);
  }
}

TEST_P(arenas, take_pages_from_the_start_of_a_hole_rather_than_split_one) {
  if (gpu().has(PQ_CAP_ONE_PAGE_SIZE)) GTEST_SKIP() << "an arena has only small pages here";
  const pool from = make_pool("mode=paged");
  std::vector<void*> blocks;
  for (const std::size_t size : {144, 208, 32, 256, 32})
    blocks.push_back(from.allocate(size * mib, nullptr));
  // The tighter hole starts in the middle of a page.
  for (const std::size_t index : {1, 3}) from.free(blocks[index], nullptr);
  gpu().synchronize();
  const arena cache(from);
  void* inside = cache.allocate(64 * mib, nullptr);
  EXPECT_EQ(from.allocate(208 * mib, nullptr), blocks[1]);
  for (void* each : {inside, blocks[0], blocks[1], blocks[2], blocks[4]}) from.free(each, nullptr);
}

TEST_P(arenas, keep_a_blocks_data_across_pages_of_both_sizes) {
  const pool from = make_pool("mode=paged,page_size=32MiB");
  const arena own(from);
  const stream work(gpu());
  from.free(own.allocate(6 * mib, work.get()), work.get());
  void* block = own.allocate(80 * mib, work.get());
  for (std::size_t offset = 0; offset < 80 * mib; offset += mib)
    data().write(work.get(), at(block, offset), offset);
  const buffer other(from, 80 * mib, work.get());
  for (std::size_t offset = 0; offset < 80 * mib; offset += mib) {
    data().write(work.get(), at(other.data(), offset), 1);
    ASSERT_EQ(data().read_now(work.get(), at(block, offset)), offset);
  }
  EXPECT_EQ(own.stats().held_bytes, 80 * mib);
  from.free(block, work.get());
}

TEST_P(arenas, give_idle_pages_back_unasked_but_not_those_of_a_graph) {
  for (const std::uint32_t flags : {0U, unsigned{PQ_ARENA_KEEPS_MEMORY}}) {
    const pool from = make_pool("mode=paged,page_size=32MiB,slack=0");
    const arena own(from, with_flags(flags));
    const stream work(gpu());
    capture_into(own, work, [&] { buffer(from, 64 * mib, work.get()).reset(); });
    from.free(own.allocate(192 * mib, work.get()), work.get());
    work.synchronize();
    const buffer ordinary(from, 128 * mib, work.get());
    EXPECT_EQ(own.stats().held_bytes, (flags == 0 ? 64 : 192) * mib);
    EXPECT_EQ(from.stats().held_bytes, (flags == 0 ? 192 : 320) * mib);
  }
}

TEST_P(arenas, and_the_pool_stop_trading_pages_once_a_job_repeats) {
  for (const device& on : {gpu(), device(backend("host", "profile=rocm-strict-mapping"))}) {
    const pool from(on, pool_options("mode=paged,page_size=32MiB"));
    const arena own(from);
    const stream work(on);
    const auto changes_after = [&](int steps) {
      for (int step = 0; step < steps; ++step) {
        from.free(own.allocate(64 * mib, work.get()), work.get());
        work.synchronize();
        buffer(from, 64 * mib, work.get()).reset();
      }
      return own.stats().changes;
    };
    const std::uint64_t settled = changes_after(30);
    EXPECT_EQ(changes_after(10), settled);
  }
}

TEST_P(arenas, reuse_an_input_that_is_freed_in_a_later_capture) {
  const pool from = make_pool("stream_affinity=on");
  const arena shared(from);
  const stream origin(gpu());
  const attachment attach(from, origin.get());
  void* saved = nullptr;
  capture_into(shared, origin, [&] { saved = from.allocate(8 * mib, origin.get()); });
  origin.synchronize();
  capture_into(shared, origin, [&] {
    from.free(saved, origin.get());
    EXPECT_EQ(buffer(from, 8 * mib, origin.get()).data(), saved);
  });
}

TEST_P(arenas, reuse_an_older_block_in_an_idle_streams_capture_only_if_it_is_that_streams) {
  for (const bool own : {true, false}) {
    const pool from = make_pool();
    const arena shared(from);
    const stream origin(gpu());
    const stream other(gpu());
    const attachment attach(from, origin.get());
    void* input = shared.allocate(8 * mib, own ? origin.get() : other.get());
    capture_into(shared, origin, [&] {
      // This takes over the addresses around the input.
      const buffer first(from, 8 * mib, origin.get());
      from.free(input, origin.get());
      const buffer second(from, 8 * mib, origin.get());
      // A real stream may take too long to pass the event that shows it to be idle.
      if (!own || GetParam() == std::string("host")) {
        EXPECT_EQ(second.data() == input, own);
      }
    });
  }
}

TEST_P(arenas, reuse_a_streams_memory_in_its_capture_while_it_is_busy_only_with_affinity) {
  for (const bool affinity : {true, false}) {
    const pool from = make_pool(affinity ? "stream_affinity=on" : "");
    const arena shared(from);
    const stream origin(gpu());
    const attachment attach(from, origin.get());
    void* earlier = shared.allocate(8 * mib, origin.get());
    const stall held(origin);
    from.free(earlier, origin.get());
    capture_into(shared, origin, [&] {
      EXPECT_EQ(buffer(from, 8 * mib, origin.get()).data() == earlier, affinity);
    });
  }
}

TEST_P(arenas, reuse_a_block_that_another_graph_freed_and_keep_its_memory_for_that) {
  const pool from = make_pool("stream_affinity=on,mode=paged");
  arena first(from);
  arena second(from);
  const stream origin(gpu());
  const attachment attach(from, origin.get());
  void* input = first.allocate(8 * mib, origin.get());
  capture_into(second, origin, [&] { from.free(input, origin.get()); });
  origin.synchronize();
  void* again = first.allocate(8 * mib, origin.get());
  EXPECT_EQ(again, input);
  from.free(again, origin.get());
  const auto held_without = [&](arena& released) {
    released.release(origin.get());
    origin.synchronize();
    trim_idle(from);
    return from.stats().held_bytes;
  };
  EXPECT_EQ(held_without(first), 8 * mib);
  EXPECT_EQ(held_without(second), 0U);
}

TEST_P(arenas, wait_for_their_own_pending_frees_before_they_run_out) {
  for (const std::uint32_t flags : {unsigned{PQ_ARENA_KEEPS_MEMORY}, unsigned{PQ_ARENA_PLAIN}}) {
    const pool from = make_pool("limit=64MiB,patience_ms=20000");
    const arena own(from, with_flags(flags));
    const stream work(gpu());
    const stream reader(gpu());
    const attachment attach(from, reader.get());
    void* block = own.allocate(48 * mib, work.get());
    std::optional<stall> held(std::in_place, reader);
    from.record_stream(block, reader.get());
    from.free(block, work.get());
    const std::jthread releases([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      held.reset();
    });
    from.free(own.allocate(48 * mib, work.get()), work.get());
  }
}

TEST_P(arenas, that_keep_their_memory_do_not_keep_that_of_a_refused_request) {
  const pool from = make_pool("mode=paged,limit=134MiB,page_size=32MiB");
  const arena own(from, with_flags(PQ_ARENA_KEEPS_MEMORY));
  const buffer other(from, 4 * mib, nullptr);
  EXPECT_EQ(shortage_of([&] { (void)own.allocate(132 * mib, nullptr); }).cause, PQ_OOM_LIMIT);
  EXPECT_EQ(own.stats().held_bytes, 0U);
  const buffer later(from, 96 * mib, nullptr);
}

TEST_P(arenas, list_only_the_memory_that_is_new) {
  const pool from = make_pool("mode=paged");
  const arena own(from);
  void* first = own.allocate(4 * mib, nullptr);
  const std::uint64_t known = own.stats().changes;
  void* second = own.allocate(2 * mib, nullptr);
  const std::vector<pq_arena_entry> added = list_arena(from, own.id(), known);
  ASSERT_EQ(added.size(), 1U);
  EXPECT_EQ(added[0].address, second);
  for (void* each : {first, second}) from.free(each, nullptr);
}

TEST_P(arenas, that_come_and_go_leave_no_addresses_reserved) {
  const pool from = make_pool("mode=paged");
  const auto reserved_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      arena own(from);
      from.free(own.allocate(8 * mib, nullptr), nullptr);
      // Without such events, only a fence ends a release that names no stream.
      if (!gpu().has(PQ_CAP_DEVICE_EVENTS)) own.release(nullptr);
      gpu().synchronize();
    }
    return from.stats().address_bytes;
  };
  const std::uint64_t settled = reserved_after(5);
  EXPECT_LE(reserved_after(40), settled);
}

TEST_P(arenas, keep_a_block_from_its_stream_while_another_uses_it) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(std::string("patience_ms=20,") + mode);
    const arena own(from);
    const stream work(gpu());
    const stream reader(gpu());
    const attachment attach(from, reader.get());
    void* block = own.allocate(8 * mib, work.get());
    std::optional<stall> held(std::in_place, reader);
    from.record_stream(block, reader.get());
    from.free(block, work.get());
    void* other = own.allocate(8 * mib, work.get());
    EXPECT_NE(other, block);
    EXPECT_EQ(pq_arena_allocate_at(from.get(), own.id(), block, mib, work.get()),
              PQ_ERROR_NOT_READY);
    held.reset();
    reader.synchronize();
    own.allocate_at(block, mib, work.get());
    for (void* each : {block, other}) from.free(each, work.get());
  }
}

TEST_P(arenas, reuse_only_what_is_ready_without_growing_or_waiting) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const pool from = make_pool(mode);
    const arena own(from, with_flags(PQ_ARENA_KEEPS_MEMORY));
    const stream work(gpu());
    const stream reader(gpu());
    const attachment attach(from, reader.get());
    EXPECT_EQ(own.reuse(16 * mib, work.get()), nullptr);
    void* busy = own.allocate(16 * mib, work.get());
    void* ready = own.allocate(16 * mib, work.get());
    std::optional<stall> held(std::in_place, reader);
    from.record_stream(busy, reader.get());
    for (void* each : {busy, ready}) from.free(each, work.get());
    EXPECT_EQ(own.reuse(16 * mib, work.get()), ready);
    EXPECT_EQ(own.reuse(16 * mib, work.get()), nullptr);
    EXPECT_EQ(own.stats().held_bytes, 32 * mib);
    held.reset();
    reader.synchronize();
    void* finished = nullptr;
    // The pool's event follows the work that was waited for.
    for (int tries = 0; tries < 2 && finished == nullptr; ++tries) {
      finished = own.reuse(16 * mib, work.get());
      reader.synchronize();
    }
    EXPECT_EQ(finished, busy);
    for (void* each : {finished, ready}) from.free(each, work.get());
  }
}

TEST(an_arena, is_reused_without_synchronizing_a_device_that_has_no_events) {
  static const table host = backend("host").table();
  static int synchronizations = 0;
  table counting = host;
  counting.device_synchronize = [](pq_driver* driver, int index) {
    ++synchronizations;
    return host.device_synchronize(driver, index);
  };
  const device on(backend(counting, "host.device_events=0"));
  const pool from(on);
  const arena own(from);
  const stream work(on);
  void* ready = own.allocate(16 * mib, work.get());
  buffer(from, 16 * mib, no_stream).reset();
  from.free(ready, work.get());
  synchronizations = 0;
  void* reused = own.reuse(16 * mib, work.get());
  EXPECT_EQ(reused, ready);
  EXPECT_EQ(own.reuse(16 * mib, work.get()), nullptr);
  EXPECT_EQ(synchronizations, 0);
  from.free(reused, work.get());
}

TEST_P(arenas, give_a_block_its_address_again_also_after_its_pages_have_gone) {
  const pool from = make_pool("mode=paged");
  const arena own(from, with_flags(0));
  const stream work(gpu());
  void* first = own.allocate(5 * mib, work.get());
  void* second = own.allocate(40 * mib, work.get());
  const auto refusal = [&](void* address, std::size_t bytes) {
    const pq_arena_stats before = own.stats();
    const pq_status status = pq_arena_allocate_at(from.get(), own.id(), address, bytes, work.get());
    EXPECT_EQ(own.stats().changes, before.changes);
    EXPECT_EQ(own.stats().live_bytes, before.live_bytes);
    return status;
  };
  from.free(first, work.get());
  EXPECT_EQ(refusal(first, 6 * mib), PQ_ERROR_INVALID_POINTER);
  EXPECT_THAT(pq_last_error(), HasSubstr("'under test': they are in use"));
  EXPECT_EQ(refusal(buffer(from, mib, work.get()).data(), mib), PQ_ERROR_INVALID_POINTER);
  EXPECT_EQ(refusal(at(first, 8), mib), PQ_ERROR_INVALID_ARGUMENT);

  from.free(second, work.get());
  work.synchronize();
  from.trim();
  ASSERT_EQ(from.stats().held_bytes, 0U);
  own.allocate_at(second, 40 * mib, work.get());
  data().write(work.get(), at(second, 40 * mib - 8), 7);
  EXPECT_EQ(data().read_now(work.get(), at(second, 40 * mib - 8)), 7U);
  from.free(second, work.get());
}

TEST_P(arenas, list_their_blocks_also_once_released) {
  const pool from = make_pool("mode=paged");
  arena own(from);
  const pq_arena id = own.id();
  const stream work(gpu());
  void* gone = own.allocate(4 * mib, work.get());
  void* kept = own.allocate(3 * mib - 1, work.get());
  from.free(gone, work.get());
  own.release(work.get());
  std::vector<std::tuple<pq_arena_kind, void*, std::uint64_t>> listed;
  for (const pq_arena_entry& each : list_arena(from, id)) {
    listed.emplace_back(each.kind, each.address, each.bytes);
    EXPECT_EQ(each.stream, work.get());
  }
  EXPECT_EQ(listed, (decltype(listed){{PQ_ARENA_PAGE, kept, 2 * mib},
                                      {PQ_ARENA_BLOCK, kept, 3 * mib - 1},
                                      {PQ_ARENA_PAGE, at(kept, 2 * mib), 2 * mib}}));
  void* refused = nullptr;
  EXPECT_EQ(pq_arena_allocate(from.get(), id, 1, 256, work.get(), &refused),
            PQ_ERROR_INVALID_ARGUMENT);
  from.free(kept, work.get());
  EXPECT_TRUE(list_arena(from, id).empty());
}

TEST_P(arenas, can_be_plain_in_a_paged_pool) {
  if (!gpu().has(PQ_CAP_LEGACY_IPC)) GTEST_SKIP() << "the device has no legacy IPC";
  const pool from = make_pool("mode=paged,limit=64MiB");
  arena own(from, with_flags(PQ_ARENA_PLAIN));
  buffer(from, 64 * mib, nullptr).reset();
  gpu().synchronize();
  void* block = own.allocate(40 * mib, nullptr);
  const pq_export exported = from.export_ipc(block);
  EXPECT_EQ(exported.bytes, 40 * mib);
  EXPECT_EQ(shortage_of([&] { std::ignore = own.allocate(40 * mib, nullptr); }).cause,
            PQ_OOM_LIMIT);
  from.free(block, nullptr);
  own.release(nullptr);
  gpu().synchronize();
  from.trim();
  EXPECT_EQ(from.stats().held_bytes, 40 * mib) << "it is still fixed";
  from.unfix(exported.base, exported.bytes);
  from.trim();
  EXPECT_EQ(from.stats().held_bytes, 0U);
}

TEST_P(arenas, take_segments_from_a_supplier_that_may_use_the_pool) {
  struct supplier {
    pool asks;
    pool source;
    std::map<void*, std::size_t> given{};
  } outside{make_pool(), make_pool("limit=64MiB")};
  pq_arena_options options = with_flags(PQ_ARENA_WHOLE_SEGMENTS);
  options.context = &outside;
  options.allocate = [](void* context, std::size_t bytes) {
    auto& self = *static_cast<supplier*>(context);
    std::ignore = self.asks.capacity();
    void* made = nullptr;
    if (pq_allocate(self.source.get(), bytes, no_stream, &made) == PQ_SUCCESS)
      self.given[made] = bytes;
    return made;
  };
  options.free = [](void* context, void* segment, std::size_t bytes) {
    auto& self = *static_cast<supplier*>(context);
    EXPECT_EQ(self.given.extract(segment).mapped(), bytes);
    self.source.free(segment, no_stream);
  };
  const pool& from = outside.asks;
  arena own(from, options);
  const std::array blocks{own.allocate(kib, nullptr), own.allocate(kib, nullptr)};
  EXPECT_EQ(outside.given,
            (std::map<void*, std::size_t>{{blocks[0], 2 * mib}, {blocks[1], 2 * mib}}));
  void* refused = nullptr;
  EXPECT_EQ(pq_arena_allocate(from.get(), own.id(), gib, 256, nullptr, &refused),
            PQ_ERROR_OUT_OF_MEMORY);
  EXPECT_THAT(pq_last_error(), HasSubstr("its own allocator refused a segment of 1.00 GiB"));
  for (void* each : blocks) from.free(each, nullptr);
  gpu().synchronize();
  from.trim();
  EXPECT_EQ(from.stats().held_bytes, 4 * mib);
  const pq_arena id = own.id();
  own.release(nullptr);
  gpu().synchronize();
  check(pq_arena_trim(from.get(), id));
  EXPECT_TRUE(outside.given.empty());
  EXPECT_EQ(from.stats().held_bytes, 0U);
}

TEST_P(arenas, refuse_bad_options) {
  const pool from = make_pool();
  pq_arena id = 0;
  pq_arena_options options = with_flags(1 << 20);
  EXPECT_EQ(pq_arena_create(from.get(), &options, &id), PQ_ERROR_INVALID_ARGUMENT);
  options = with_flags(0);
  options.allocate = [](void*, std::size_t) -> void* { return nullptr; };
  EXPECT_EQ(pq_arena_create(from.get(), &options, &id), PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pq_arena_add_flags(from.get(), arena(from).id(), 0), PQ_SUCCESS);
  EXPECT_EQ(pq_arena_add_flags(from.get(), arena(from).id(), PQ_ARENA_PLAIN),
            PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(pq_arena_trim(from.get(), 999), PQ_ERROR_INVALID_ARGUMENT);
}

PAGEQUILT_ON_EVERY_BACKEND(arenas);

}  // namespace
}  // namespace pagequilt::test
