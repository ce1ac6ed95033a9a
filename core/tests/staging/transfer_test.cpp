#include <future>
#include <thread>

#include "support/scratch_file.hpp"
#include "support/staging_test.hpp"

namespace pagequilt::test {
namespace {

class transfer : public device_test {
 protected:
  static constexpr std::size_t size = 9 * mib + 123;

  void SetUp() override {
    device_test::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    queue.emplace(gpu());
    block.emplace(pool(gpu()), size + kib, queue->get());
  }

  transfer_engine make_engine(pq_file_io io = PQ_FILE_AUTO, std::uint32_t threads = 3) {
    return transfer_engine(gpu(), {sizeof(pq_transfer_options), 256 * kib, threads, io});
  }
  bool holds(std::size_t device_offset, std::size_t offset, std::size_t bytes) {
    const auto found = read_back(*queue, at(block->data(), device_offset), bytes);
    return std::memcmp(found.data(), &sent[offset], bytes) == 0;
  }

  const std::vector<char> sent = some_bytes(size);
  std::optional<stream> queue;
  std::optional<buffer> block;
};

TEST_P(transfer, round_trips_any_size_at_any_offset) {
  const transfer_engine engine(gpu());
  EXPECT_LE(engine.pinned_bytes(), 128 * mib);
  std::size_t shift = 0;
  for (const std::size_t bytes :
       {std::size_t{1}, 4 * kib, 2 * mib, 2 * mib + 1, 6 * mib, 6 * mib + 1, size - 64}) {
    shift += 7;
    engine.to_device(at(block->data(), 3), &sent[shift], bytes, queue->get());
    EXPECT_TRUE(holds(3, shift, bytes)) << bytes;
    std::vector<char> received(bytes + 2);
    engine.from_device(&received[1], at(block->data(), 3), bytes, queue->get());
    EXPECT_EQ(std::memcmp(&received[1], &sent[shift], bytes), 0) << bytes;
    EXPECT_EQ(received.front() | received.back(), 0);
  }
  engine.to_device(nullptr, nullptr, 0, queue->get());
}

TEST_P(transfer, goes_round_a_ring_with_seams_many_times) {
  const device& on = gpu();
  const std::size_t bytes = 33 * mib + 5;
  const std::vector<char> large = some_bytes(bytes);
  const buffer far(pool(on), bytes, nullptr);
  const scoped_conf seams("rungs=segmented,segment_size=512KiB");
  const transfer_engine engine(on, {sizeof(pq_transfer_options), 256 * kib, 8, PQ_FILE_AUTO});
  std::vector<char> received(bytes + 2);
  engine.to_device(far.data(), large.data(), bytes, nullptr);
  engine.from_device(&received[1], far.data(), bytes, nullptr);
  EXPECT_EQ(std::memcmp(&received[1], large.data(), bytes), 0);
  EXPECT_EQ(received.front() | received.back(), 0);
}

TEST_P(transfer, comes_after_the_streams_earlier_work) {
  const transfer_engine engine = make_engine();
  const staging_buffer pinned(gpu(), 8);
  // Pinned, so that a driver would read it late if it were handed over as it is.
  for (const auto& [source, bytes] : {std::pair<const void*, std::size_t>{sent.data(), size},
                                      {sent.data(), 8},
                                      {pinned.data(), 8}}) {
    std::memcpy(pinned.data(), sent.data(), 8);
    stall held(*queue);
    data().write(queue->get(), block->data(), 5);
    const std::uint64_t& earlier = data().read(queue->get(), block->data());
    const std::jthread opener([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      held.open();
    });
    engine.to_device(block->data(), source, bytes, queue->get());
    std::memset(pinned.data(), 0, 8);
    EXPECT_TRUE(holds(0, 0, bytes));
    EXPECT_EQ(earlier, 5U);
  }
}

TEST_P(transfer, reports_progress_and_can_be_cancelled_from_it) {
  const transfer_engine engine = make_engine(PQ_FILE_AUTO, 1);
  std::vector<std::uint64_t> seen;
  engine.to_device(block->data(), sent.data(), size, queue->get(), [&](auto done, auto total) {
    seen.push_back(done);
    return total == size;
  });
  EXPECT_GT(seen.size(), 10U);
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.back(), size);

  std::vector<char> received(size);
  const auto halfway = [](auto done, auto total) { return done < total / 2; };
  EXPECT_EQ(failure_of([&] {
              engine.from_device(received.data(), block->data(), size, queue->get(), halfway);
            }).status(),
            PQ_ERROR_CANCELLED);
  EXPECT_EQ(received.front(), sent.front());
  EXPECT_EQ(received.back(), 0);
  const auto throwing = [](auto, auto) -> bool { throw std::range_error("mine"); };
  EXPECT_THROW(engine.to_device(block->data(), sent.data(), size, queue->get(), throwing),
               std::range_error);
}

TEST_P(transfer, is_refused_from_its_own_callback) {
  const transfer_engine engine = make_engine(PQ_FILE_AUTO, 1);
  const auto nested = [&](auto done, auto) {
    if (done != 0) engine.to_device(block->data(), sent.data(), size, queue->get());
    return true;
  };
  const auto outer = [&] {
    engine.to_device(block->data(), sent.data(), size, queue->get(), nested);
  };
  EXPECT_THAT(failure_of(outer).what(), HasSubstr("cannot start a second transfer"));
  engine.to_device(block->data(), sent.data(), size, queue->get());
  EXPECT_TRUE(holds(0, 0, size));
}

TEST_P(transfer, behind_a_stalled_stream_can_be_cancelled_from_another_thread) {
  const transfer_engine engine = make_engine();
  const stream other(gpu());
  {
    const stall held(*queue);
    auto blocked = std::async(std::launch::async, [&] {
      return failure_of([&] { engine.to_device(block->data(), sent.data(), size, queue->get()); });
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    engine.to_device(block->data(), sent.data(), size, other.get());  // It holds up nobody else.
    while (blocked.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready)
      engine.cancel();
    EXPECT_EQ(blocked.get().status(), PQ_ERROR_CANCELLED);
  }
  engine.to_device(block->data(), sent.data(), size, queue->get());
  EXPECT_TRUE(holds(0, 0, size));
}

TEST_P(transfer, reads_ranges_of_a_file_in_every_way) {
  const scratch_file file(std::string(sent.begin(), sent.end()));
  std::size_t shift = 0;
  for (const pq_file_io io : {PQ_FILE_AUTO, PQ_FILE_DIRECT, PQ_FILE_BUFFERED}) {
    shift += 11;
    const std::size_t tail = size - 5 * mib - shift;
    make_engine(io).read_file(file.path(),
                              {{5 * mib + shift, tail, block->data()},
                               {size, 0, nullptr},
                               {shift, 3 * mib, at(block->data(), 5 * mib)},
                               {4095, 2, at(block->data(), 9 * mib)}},
                              queue->get());
    EXPECT_TRUE(holds(0, 5 * mib + shift, tail));
    EXPECT_TRUE(holds(5 * mib, shift, 3 * mib));
    EXPECT_TRUE(holds(9 * mib, 4095, 2));
  }
}

TEST_P(transfer, packs_rows_of_any_width_and_pitch) {
  const scratch_file file(std::string(sent.begin(), sent.end()));
  const transfer_engine engine = make_engine();
  std::uint64_t moved = 0;
  for (const auto& [width, pitch] : {std::pair<std::size_t, std::size_t>{1, 17},
                                     {700, 700},
                                     {1000, 4096},
                                     {1001, 4097},
                                     {300 * kib, mib},
                                     {3 * mib, 5 * mib}}) {
    const std::size_t rows = (size - 5 - width) / pitch + 1;
    const std::size_t first = rows / 2;
    engine.read_rows(
        file.path(),
        {{5, width, first, pitch, block->data()},
         {0, 0, 9, 1, nullptr},
         {5 + first * pitch, width, rows - first, pitch, at(block->data(), first * width)}},
        queue->get(), PQ_FILE_DIRECT);
    std::vector<char> expected(rows * width);
    for (std::size_t row = 0; row < rows; ++row)
      std::memcpy(&expected[row * width], &sent[5 + row * pitch], width);
    EXPECT_TRUE(read_back(*queue, block->data(), expected.size()) == expected) << width;
    EXPECT_EQ(engine.moved_bytes(), moved += expected.size());
  }
}

TEST_P(transfer, refuses_rows_that_overlap_overflow_or_leave_the_file) {
  const scratch_file file(std::string(100, 'x'));
  const transfer_engine engine = make_engine();
  const auto status_of = [&](std::uint64_t width, std::uint64_t rows, std::uint64_t pitch) {
    const pq_file_rows part{0, width, rows, pitch, block->data()};
    return failure_of([&] { engine.read_rows(file.path(), {part}, queue->get()); }).status();
  };
  EXPECT_EQ(status_of(10, 2, 90), PQ_SUCCESS);
  EXPECT_EQ(status_of(10, 2, 91), PQ_ERROR_IO);
  EXPECT_EQ(status_of(10, 2, 9), PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(status_of(2, std::uint64_t{1} << 63, 2), PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(status_of(1, 2, UINT64_MAX), PQ_ERROR_INVALID_ARGUMENT);
  EXPECT_EQ(engine.moved_bytes(), 20U);
}

TEST_P(transfer, names_the_path_and_offset_of_a_bad_file) {
  for (const pq_file_io io : {PQ_FILE_DIRECT, PQ_FILE_BUFFERED}) {
    const transfer_engine engine = make_engine(io, 1);
    const scratch_file file(std::string(sent.begin(), sent.end()));
    const auto expect = [&](const std::string& path, pq_file_range range, const std::string& text,
                            const transfer_engine::progress& meanwhile = {}) {
      const error why =
          failure_of([&] { engine.read_file(path, {range}, queue->get(), meanwhile); });
      EXPECT_EQ(why.status(), PQ_ERROR_IO);
      EXPECT_THAT(why.what(), HasSubstr(path + " at offset " + text));
    };
    expect("/no/such/file", {7, 1, block->data()}, "7: No such file");
    expect("/", {0, 1, block->data()}, "0: it is not a regular file");
    expect(file.path(), {size - 1, 2, block->data()}, std::to_string(size - 1) + ": 2 bytes");
    expect(file.path(), {UINT64_MAX, 2, block->data()}, std::to_string(UINT64_MAX));
    expect(file.path(), {0, size, block->data()}, "5000000: the file ends",
           [&](auto, auto) { return truncate(file.path().c_str(), 5'000'000) == 0; });
    EXPECT_TRUE(holds(0, 0, 4 * mib)) << "what was read has arrived";
  }
}

TEST_P(transfer, is_refused_during_a_capture_and_leaves_it_whole) {
  const transfer_engine engine = make_engine();
  const stream other(gpu());
  gpu().call(&table::capture_begin, queue->get(), PQ_CAPTURE_GLOBAL);
  EXPECT_EQ(
      failure_of([&] { engine.to_device(block->data(), sent.data(), 8, queue->get()); }).status(),
      PQ_ERROR_CAPTURE);
  engine.to_device(block->data(), sent.data(), size, other.get());
  pq_graph graph = nullptr;
  EXPECT_EQ(code_of(&table::capture_end, queue->get(), &graph), 0);
  gpu().call(&table::graph_destroy, graph);
}

PAGEQUILT_ON_EVERY_BACKEND(transfer);

TEST(small_transfer, takes_the_ring_if_the_driver_will_not_say_what_is_pinned) {
  table vague = backend("host").table();
  vague.host_device_pointer = [](pq_driver*, int, void*, void**) {
    return pq_result{PQ_ERROR_DRIVER, 999, "host_device_pointer"};
  };
  const device on{backend(vague)};
  const stream queue(on);
  const staging_buffer pinned(on, 8);
  const buffer block(pool(on), 8, queue.get());
  const transfer_engine engine(on);
  const stall held(queue);
  EXPECT_EQ(failure_of([&] {
              engine.to_device(block.data(), pinned.data(), 8, queue.get(),
                               [](auto, auto) { return false; });
            }).status(),
            PQ_ERROR_CANCELLED)
      << "it was waiting for the stream, not leaving a copy behind";
}

TEST(small_transfer, leaves_no_copy_in_flight_if_its_wait_fails) {
  static const table real = backend("host").table();
  static std::atomic<bool> fails;
  table hooked = real;
  hooked.stream_synchronize = [](pq_driver* d, int on, pq_stream which) {
    return fails.exchange(false) ? pq_result{PQ_ERROR_DRIVER, 999, "stream_synchronize"}
                                 : real.stream_synchronize(d, on, which);
  };
  const device on{backend(hooked)};
  const stream queue(on);
  const staging_buffer pinned(on, 8);
  const buffer block(pool(on), 8, queue.get());
  const transfer_engine engine(on);
  words cells(on);
  cells.write(queue.get(), block.data(), 42);
  const stall briefly(on, queue.get(), std::chrono::milliseconds(100));
  fails = true;
  EXPECT_EQ(
      failure_of([&] { engine.from_device(pinned.data(), block.data(), 8, queue.get()); }).status(),
      PQ_ERROR_DRIVER);
  auto& word = *static_cast<std::uint64_t*>(pinned.data());
  word = 7;
  queue.synchronize();
  EXPECT_EQ(word, 7U);
}

}  // namespace
}  // namespace pagequilt::test
