// Streams, and many threads at once.
#include <atomic>
#include <set>

#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

DRIVER_CASE(streams, keep_their_order, quick, "STR-1") {
  need(capability::host_functions);
  need(capability::runtime_pinned);
  constexpr std::size_t bytes = 256 * kib;
  const plain_memory first(gpu, bytes);
  const plain_memory second(gpu, bytes);
  const pinned_memory landing(gpu, bytes);
  struct sighting {
    pattern expected;
    bool seen = false;
  };
  std::vector<sighting> sightings(8);
  stall held(queue);
  for (sighting& each : sightings) {
    const pattern made = data.write(q, first.get(), bytes);
    queue.copy(second.get(), first.get(), bytes);
    data.check(q, made.moved_to(second.get()));
    queue.copy(landing.get(), second.get(), bytes);
    each.expected = made.moved_to(landing.get());
    const auto look = +[](void* argument) {
      auto& own = *static_cast<sighting*>(argument);
      own.seen = cpu_sees(own.expected);
    };
    gpu.call(&table::stream_call, q, look, &each);
  }
  held.open();
  EXPECT_TRUE(data.intact(q));
  for (const sighting& each : sightings) EXPECT_TRUE(each.seen) << "by a host function";
}

/// Asks whether work on one stream waits for a stall on another.
struct order_fixture : fixture {
  using fixture::fixture;

  bool follows(pq_stream later, pq_stream earlier) {
    need(capability::host_functions);
    gpu.synchronize();
    const event reached(gpu);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(400);
    const stall held(gpu, earlier);
    gpu.call(&table::copy, at(block.get(), kib), block.get(), kib, later);
    reached.record(later);
    while (!reached.finished() && std::chrono::steady_clock::now() < end) linger();
    return !reached.finished();
  }
  /// A busy machine can make any one try look slow.
  bool is_independent(pq_stream later, pq_stream earlier) {
    for (int attempt = 0; attempt < 4; ++attempt) {
      if (!follows(later, earlier)) return true;
    }
    return false;
  }

  const plain_memory block{gpu, 2 * kib};
};

CASE_WITH(order_fixture, driver, streams, do_not_wait_for_each_other, quick, "STR-2") {
  const stream other(gpu);
  EXPECT_TRUE(is_independent(q, other.get()));
  EXPECT_TRUE(is_independent(nullptr, q)) << "the legacy stream and a non-blocking one";
  EXPECT_TRUE(is_independent(q, nullptr)) << "a non-blocking stream and the legacy one";
}

CASE_WITH(order_fixture, driver, streams, blocking_ones_follow_the_legacy_one, full, "STR-3") {
  const stream blocking(gpu, PQ_STREAM_BLOCKING);
  EXPECT_TRUE(follows(nullptr, blocking.get()));
  EXPECT_TRUE(follows(blocking.get(), gpu.info().legacy_stream));
}

DRIVER_CASE(streams, the_default_ones_work, quick, "STR-4") {
  const plain_memory block(gpu, mib);
  for (pq_stream each : {pq_stream{}, gpu.info().legacy_stream, gpu.info().per_thread_stream}) {
    const pattern made = data.write(each, block.get(), mib);
    gpu.call(&table::stream_synchronize, each);
    EXPECT_TRUE(data.holds(q, made)) << "written on " << each;
  }
}

DRIVER_CASE(streams, a_destroyed_one_finishes_its_work, quick, "STR-5") {
  const plain_memory block(gpu, mib);
  owned<pq_stream, &table::stream_create, &table::stream_destroy> doomed(gpu, 0U);
  stall held = slow_down(doomed.get());
  const pattern made = data.write(doomed.get(), block.get(), mib);
  doomed.reset();
  held.open();
  gpu.synchronize();
  EXPECT_TRUE(data.holds(q, made));
}

DRIVER_CASE(streams, synchronize_waits, quick, "STR-6") {
  need(capability::host_functions);
  const plain_memory block(gpu, mib);
  const stream other(gpu);
  stall held(other);
  const pattern made = data.write(other.get(), block.get(), mib);
  EXPECT_TRUE(blocks_until_opened(held, [&] { other.synchronize(); }));
  EXPECT_TRUE(data.holds(q, made));
}

DRIVER_CASE(streams, ids_are_never_reused, quick, "STR-7") {
  need(capability::stream_ids);
  const auto id_of = [&](pq_stream asked) {
    std::uint64_t id = 0;
    gpu.call(&table::stream_id, asked, &id);
    return id;
  };
  const std::uint64_t own = id_of(q);
  std::set<std::uint64_t> seen{own};
  const auto expect_new = [&](pq_stream asked) {
    EXPECT_TRUE(seen.insert(id_of(asked)).second) << "the id of " << asked << " is another's";
  };
  expect_new(nullptr);
  for (int i = 0; i < 3; ++i) {
    expect_new(stream(gpu).get());
    on_threads(1, [&](int) { expect_new(gpu.info().per_thread_stream); });
  }
  EXPECT_EQ(id_of(q), own);
}

DRIVER_CASE(streams, know_their_device, full, "STR-8") {
  for (const int index : {gpu.index(), (gpu.index() + 1) % gpu.backend().device_count()}) {
    int owner = -1;
    gpu.call(&table::stream_device, stream(device(gpu.backend(), index)).get(), &owner);
    EXPECT_EQ(owner, index);
  }
}

/// Each thread makes, uses and gives back a bit of everything.
struct crowd_fixture : fixture {
  using fixture::fixture;

  void crowd(int rounds) {
    const std::uint64_t seed = random();
    on_threads(8, [&](int thread) {
      checker own(tested, gpu, seed + thread);
      for (int round = 0; round < rounds; ++round) {
        const stream writer(gpu);
        const stream reader(gpu);
        const event written(gpu);
        const plain_memory block(gpu, 256 * kib);
        const pattern made = own.write(writer.get(), block.get(), 256 * kib);
        written.record(writer.get());
        reader.wait(written);
        ASSERT_TRUE(own.holds(reader.get(), made));
      }
    });
  }
};

CASE_WITH(crowd_fixture, driver, threads, call_at_once, quick, "GEN-1") { crowd(12); }

CASE_WITH(crowd_fixture, driver, stress, threads, stress, "GEN-1") {
  repeat([&] { crowd(25); });
}

}  // namespace
}  // namespace pagequilt::conformance
