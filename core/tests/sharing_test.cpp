// Fixed ranges, exports and peers.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "child.hpp"
#include "support/pool_test.hpp"

namespace pagequilt::test {
namespace {

using sharing = pool_test;

TEST_P(sharing, a_fixed_range_keeps_its_memory_after_the_free) {
  const pool from = make_pool("limit=96MiB");
  void* registered = from.allocate(32 * mib, nullptr);
  const buffer neighbour(from, 32 * mib, nullptr);
  data().write(nullptr, registered, 5);
  from.fix(registered, 32 * mib);
  from.free(registered, nullptr);
  gpu().synchronize();
  from.trim();
  EXPECT_EQ(shortage_of([&] { buffer(from, 64 * mib, nullptr); }).cause, PQ_OOM_FRAGMENTATION);
  EXPECT_EQ(buffer(from, 32 * mib, nullptr).data(), registered);
  EXPECT_EQ(data().read_now(nullptr, registered), 5U);
  EXPECT_EQ(pq_range_unfix(from.get(), registered, mib), PQ_ERROR_INVALID_ARGUMENT);
  from.unfix(registered, 32 * mib);
  EXPECT_NE(buffer(from, 64 * mib, nullptr).data(), nullptr);
}

TEST_P(sharing, only_backed_ranges_can_be_fixed) {
  const pool from = make_pool();
  const buffer block(from, 32 * mib, nullptr);
  int on_stack = 0;
  EXPECT_EQ(pq_range_fix(from.get(), block.data(), 64 * mib), PQ_ERROR_INVALID_POINTER);
  EXPECT_EQ(pq_range_fix(from.get(), block.data(), SIZE_MAX), PQ_ERROR_INVALID_POINTER);
  EXPECT_EQ(pq_range_fix(from.get(), &on_stack, 4), PQ_ERROR_INVALID_POINTER);
  EXPECT_EQ(pq_range_fix(from.get(), block.data(), 0), PQ_ERROR_INVALID_ARGUMENT);
}

TEST_P(sharing, another_process_reads_a_block_by_legacy_ipc) {
  const pool from = make_pool("mode=plain");
  const buffer before(from, kib, nullptr);
  const buffer block(from, kib, nullptr);
  data().write(nullptr, block.data(), 77);
  gpu().synchronize();
  const pq_export exported = from.export_ipc(block.data());
  EXPECT_EQ(exported.offset, kib);

  std::array<int, 2> pipe_ends{};
  ASSERT_EQ(pipe(pipe_ends.data()), 0);
  ASSERT_EQ(write(pipe_ends[1], &exported, sizeof exported), static_cast<ssize_t>(sizeof exported));
  std::string program = child_program();
  std::string task = "ipc";
  std::string name = GetParam();
  std::string descriptor = std::to_string(pipe_ends[0]);
  const std::array arguments{program.data(), task.data(), name.data(), descriptor.data(),
                             static_cast<char*>(nullptr)};
  pid_t child = 0;
  int status = 0;
  ASSERT_EQ(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  waitpid(child, &status, 0);
  for (const int end : pipe_ends) close(end);
  EXPECT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), 77);
  from.unfix(exported.base, exported.bytes);
}

TEST_P(sharing, an_export_in_the_wrong_mode_names_the_setting) {
  const pool from = make_pool();
  const buffer block(from, kib, nullptr);
  EXPECT_THAT(failure_of([&] { std::ignore = from.export_ipc(block.data()); }).what(),
              HasSubstr("mode=plain"));
  EXPECT_THAT(failure_of([&] { std::ignore = from.export_page(block.data()); }).what(),
              HasSubstr("exportable=on"));
}

TEST_P(sharing, an_exported_page_maps_elsewhere_and_stays_put) {
  const pool from =
      make_pool(gpu().has(PQ_CAP_RDMA_PAGES) ? "exportable=on,rdma=on" : "exportable=on");
  buffer block(from, 40 * mib, nullptr);
  void* inside = at(block.data(), 33 * mib);
  data().write(nullptr, inside, 9);
  const pq_export exported = from.export_page(inside);
  EXPECT_EQ(exported.offset, mib);
  block.reset();
  gpu().synchronize();
  trim_idle(from);
  EXPECT_EQ(from.stats().held_bytes, exported.bytes);

  pq_page page = 0;
  void* view = nullptr;
  gpu().call(&table::page_import, static_cast<int>(exported.descriptor), &page);
  close(static_cast<int>(exported.descriptor));
  gpu().call(&table::range_reserve, exported.bytes, 0U, &view);
  gpu().call(&table::page_map, view, exported.bytes, page);
  gpu().call(&table::set_access, view, exported.bytes, 0);
  EXPECT_EQ(data().read_now(nullptr, at(view, exported.offset)), 9U);
  gpu().call(&table::page_unmap, view, exported.bytes);
  gpu().call(&table::page_release, page);
  gpu().call(&table::range_free, view, exported.bytes);
}

PAGEQUILT_ON_EVERY_BACKEND(sharing);

TEST(peers, reach_old_new_and_moved_memory_and_delay_its_reuse) {
  for (const char* mode : {"mode=paged", "mode=plain"}) {
    const backend both("host", "host.devices=2");
    const device peer(both, 1);
    const pool from(device(both, 0), pool_options(std::string("slack=0,") + mode));
    const stream on_peer(peer);
    words data(peer);
    buffer old(from, 32 * mib, no_stream);
    EXPECT_EQ(failure_of([&] { data.write(on_peer.get(), old.data(), 1); }).vendor_code(), 1);
    EXPECT_EQ(pq_pool_enable_peer(from.get(), 2), PQ_ERROR_UNAVAILABLE);
    from.enable_peer(1);
    const buffer fresh(from, 32 * mib, no_stream);
    data.write(on_peer.get(), old.data(), 1);
    data.write(on_peer.get(), fresh.data(), 2);

    stall held(on_peer);
    void* busy = old.data();
    old.reset();
    EXPECT_NE(buffer(from, 32 * mib, no_stream).data(), busy);
    held.open();
    on_peer.synchronize();
    const buffer moved(from, 96 * mib, on_peer.get());
    data.write(on_peer.get(), moved.data(), 3);
    EXPECT_EQ(data.read_now(on_peer.get(), moved.data()), 3U);
    EXPECT_EQ(peer.free_bytes(), peer.info().total_bytes);
  }
}

TEST(another_device, is_not_held_back_by_a_capture) {
  const backend both("host", "host.devices=2");
  const stream origin(device(both, 1));
  const graph_pool kept{pool(origin.device())};
  const graph_pool::capture announced(kept, origin.get());
  const pool from(device(both, 0), pool_options("mode=plain,limit=24MiB"));
  buffer(from, 16 * mib, nullptr).reset();
  EXPECT_NO_THROW(buffer(from, 20 * mib, nullptr).reset());
}

TEST(peers, that_are_recorded_during_a_capture_delay_reuse) {
  const backend both("host", "host.devices=2");
  const device peer(both, 1);
  const pool from(device(both, 0));
  const stream on_peer(peer);
  from.enable_peer(1);
  buffer shared(from, 32 * mib, nullptr);
  void* in_use = shared.data();
  const stall held(on_peer);
  graph_pool kept(from);
  {
    const graph_pool::capture announced(kept, on_peer.get());
    peer.call(&table::capture_begin, on_peer.get(), PQ_CAPTURE_GLOBAL);
    shared.record_stream(on_peer.get());
    pq_graph unused = nullptr;
    peer.call(&table::capture_end, on_peer.get(), &unused);
  }
  kept.release(nullptr);
  shared.reset();
  EXPECT_NE(buffer(from, 32 * mib, nullptr).data(), in_use);
}

}  // namespace
}  // namespace pagequilt::test
