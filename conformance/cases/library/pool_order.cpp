// A pool never hands out memory that queued work still needs.
#include <array>

#include "cases/library/pool_fixture.hpp"

namespace pagequilt::conformance {
namespace {

struct reuse_fixture : pool_fixture {
  using pool_fixture::pool_fixture;

  /// `slow` has yet to read a block when it is freed, in each of the ways to say so.
  void expect_no_early_reuse(pq_stream slow) {
    need(capability::host_functions);
    const std::array<std::function<void(buffer&)>, 3> ways{
        [&](buffer& block) { block.set_stream(slow); },
        [&](buffer& block) { block.record_stream(slow); },
        [&](buffer& block) { block.set_stream(no_stream); }};
    for (std::size_t way = 0; way < ways.size(); ++way) {
      const pool from = make_pool("slack=0");
      std::optional<attachment> attach_slow;
      if (slow != gpu.info().per_thread_stream) attach_slow.emplace(from, slow);
      const attachment attach(from, q);
      std::vector<buffer> blocks;
      stall held(gpu, slow, std::chrono::milliseconds(250));
      for (const std::size_t bytes : {64 * kib, 16 * mib}) {
        buffer& block = blocks.emplace_back(from, bytes, q);
        const pattern written = data.write(q, block.data(), bytes);
        queue.synchronize();
        data.check(slow, written);
        ways[way](block);
      }
      blocks.clear();
      for (const std::size_t bytes : {64 * kib, 16 * mib}) {
        data.write(q, blocks.emplace_back(from, bytes, q).data(), bytes);
      }
      linger();
      held.open();
      EXPECT_TRUE(data.intact(slow)) << "way " << way << ", stream " << slow;
      queue.synchronize();
    }
  }
};

POOL_CASE_WITH(reuse_fixture, a_block_in_use_is_not_reused, quick) {
  expect_no_early_reuse(stream(gpu).get());
}

POOL_CASE_WITH(reuse_fixture, default_streams_keep_their_blocks, full) {
  expect_no_early_reuse(nullptr);
  expect_no_early_reuse(gpu.info().per_thread_stream);
}

struct churn_fixture : pool_fixture {
  using pool_fixture::pool_fixture;

  void on_three_streams(const pool& from) {
    const stream attached(gpu);
    const stream slow(gpu);
    const attachment attach(from, attached.get());
    const attachment attach_slow(from, slow.get());
    stall held(gpu, slow.get(), std::chrono::milliseconds(200));
    churn(from, data, {slow.get(), attached.get(), q}, random(), 120);
    held.open();
    gpu.synchronize();
    EXPECT_TRUE(data.intact(q));
    from.validate();
  }

  void on_four_threads(const pool& from) {
    const std::uint64_t seed = random();
    on_threads(4, [&](int thread) {
      checker own(tested, gpu, seed + thread);
      const stream lane(gpu);
      std::optional<attachment> attach;
      if (thread % 2 == 0) attach.emplace(from, lane.get());
      churn(from, own, {lane.get()}, seed + thread, 100);
      EXPECT_TRUE(own.intact(lane.get()));
    });
    from.validate();
  }
};

POOL_CASE_WITH(churn_fixture, streams_see_no_corruption, quick) {
  need(capability::host_functions);
  const pool from = make_pool("slack=0");
  for (int round = 0; round < 2; ++round) on_three_streams(from);
}

POOL_CASE_WITH(churn_fixture, threads_see_no_corruption, quick) {
  on_four_threads(make_pool("slack=0"));
}

POOL_CASE_WITH(churn_fixture, stress, stress) {
  need(capability::host_functions);
  const pool from = make_pool("slack=0");
  repeat([&] {
    on_three_streams(from);
    on_four_threads(from);
    if (random() % 4 == 0) from.trim();
  });
}

POOL_CASE(a_graph_keeps_its_memory, quick) {
  need(capability::capture);
  const pool from = make_pool("slack=0");
  checker others(tested, gpu, random());
  const stream side(gpu);
  const attachment attach(from, q);
  buffer input(from, 10 * mib, q);
  const pattern given = data.write(q, input.data(), input.size());
  queue.synchronize();
  graph_pool kept(from);
  std::optional<graph> captured;
  {
    const graph_pool::capture announced(kept, q);
    gpu.call(&table::capture_begin, q, PQ_CAPTURE_GLOBAL);
    data.check(q, given);
    input.reset();
    churn(from, data, {q}, random(), 20);
    on_threads(1, [&](int) { churn(from, others, {side.get()}, random(), 20); });
    captured.emplace(gpu, q);
  }
  constexpr int launches = 2;
  for (int launch = 0; launch < launches; ++launch) {
    from.trim();
    const buffer bystander(from, 24 * mib, q);
    const pattern untouched = others.write(q, bystander.data(), bystander.size());
    gpu.call(&table::graph_launch, captured->get(), q);
    churn(from, others, {side.get()}, random(), 20);
    others.check(q, untouched);
  }
  gpu.synchronize();
  EXPECT_TRUE(data.intact(q, launches)) << "within the graph";
  EXPECT_TRUE(others.intact(q)) << "beside the graph";
}

}  // namespace
}  // namespace pagequilt::conformance
