// Plain allocations, and copies.
#include <algorithm>
#include <cstring>
#include <deque>
#include <future>

#include "cases/filling.hpp"
#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

DRIVER_CASE(plain, blocks_are_aligned_and_apart, quick, "MEM-1 MEM-2") {
  std::deque<plain_memory> blocks;
  std::vector<pattern> written;
  for (int i = 0; i < 40; ++i) {
    const std::size_t bytes = 8 * between(1, i % 4 == 0 ? mib / 2 : 512);
    void* address = blocks.emplace_back(gpu, bytes).get();
    ASSERT_EQ(number(address) % 256, 0U);
    for (const pattern& other : written) {
      ASSERT_FALSE(overlap(address, bytes, other.address, other.bytes));
    }
    written.push_back(data.write(q, address, bytes));
  }
  for (const pattern& each : written) data.check(q, each);
  EXPECT_TRUE(data.intact(q));
}

DRIVER_CASE(plain, free_returns_the_memory, quick, "MEM-5") {
  need(capability::free_figure);
  need_device_memory(256 * mib);
  EXPECT_TRUE(comes_back(256 * mib, [&](const auto& note_free) {
    const plain_memory block(gpu, 256 * mib);
    write_large(block.get(), 256 * mib);
    queue.synchronize();
    note_free();
  }));
}

DRIVER_CASE(plain, fills_the_device_and_recovers, full, "MEM-3 MEM-4") {
  about_to(hazard::exhaust);
  std::deque<plain_memory> blocks;
  std::vector<pattern> written;
  expect_to_fill(gpu, [&](std::size_t bytes) {
    for (const pattern& each : write_large(blocks.emplace_back(gpu, bytes).get(), bytes)) {
      written.push_back(each);
    }
  });
  for (const pattern& each : written) data.check(q, each);
  EXPECT_TRUE(data.intact(q));
  blocks.clear();
  const plain_memory again(gpu, mib);
  EXPECT_TRUE(data.holds(q, data.write(q, again.get(), mib)));
}

DRIVER_CASE(copy, goes_in_every_direction, quick, "COPY-1") {
  constexpr std::size_t bytes = 3 * mib;
  const plain_memory first(gpu, bytes);
  const plain_memory second(gpu, bytes);
  const pageable_memory source(bytes);
  const pageable_memory result(bytes);
  const pattern sent = data.write_on_cpu(source.get(), bytes);
  queue.copy(first.get(), source.get(), bytes);
  EXPECT_TRUE(data.holds(q, sent.moved_to(first.get()))) << "to the device";
  const pattern made = data.write(q, first.get(), bytes);
  queue.copy(second.get(), first.get(), bytes);
  EXPECT_TRUE(data.holds(q, made.moved_to(second.get()))) << "within the device";
  queue.copy(result.get(), first.get(), bytes);
  queue.synchronize();
  EXPECT_TRUE(cpu_sees(made.moved_to(result.get()))) << "from the device";
}

/// Changes a block and a copy of it alike, at odd offsets and lengths, and compares them.
struct byte_fixture : fixture {
  using fixture::fixture;
  static constexpr std::size_t bytes = 256 * kib;

  void expect_exact(const std::function<void(void* block, void* twin, std::size_t)>& change) {
    const plain_memory block(gpu, bytes);
    const pageable_memory twin(bytes);
    const pageable_memory result(bytes);
    data.write(q, data.write_on_cpu(twin.get(), bytes).moved_to(block.get()));
    for (int round = 0; round < 40; ++round) {
      const std::size_t length = between(1, round % 2 == 0 ? 40 : bytes / 2);
      const std::size_t offset = between(0, bytes - length);
      change(at(block.get(), offset), at(twin.get(), offset), length);
      queue.copy(result.get(), block.get(), bytes);
      queue.synchronize();
      ASSERT_EQ(std::memcmp(result.get(), twin.get(), bytes), 0)
          << "after " << length << " bytes at offset " << offset;
    }
  }
};

CASE_WITH(byte_fixture, driver, copy, is_exact_at_any_offset, quick, "COPY-1") {
  const pageable_memory source(bytes);
  data.write_on_cpu(source.get(), bytes);
  expect_exact([&](void* block, void* twin, std::size_t length) {
    const void* from = at(source.get(), between(0, bytes / 2 - 8));
    queue.copy(block, from, length);
    std::memcpy(twin, from, length);
  });
}

CASE_WITH(byte_fixture, driver, copy, fill_is_exact_at_any_offset, quick, "COPY-4") {
  need(capability::fill);
  expect_exact([&](void* block, void* twin, std::size_t length) {
    const auto value = static_cast<std::uint8_t>(random());
    gpu.call(&table::fill, block, value, length, q);
    std::memset(twin, value, length);
  });
}

DRIVER_CASE(copy, fill_keeps_its_place, quick, "COPY-4") {
  need(capability::fill);
  const plain_memory block(gpu, mib);
  const pattern before = data.write(q, block.get(), mib);
  queue.synchronize();
  stall held = slow_down(q);
  data.check(q, before);
  gpu.call(&table::fill, block.get(), std::uint8_t{0}, mib, q);
  linger();
  held.open();
  EXPECT_TRUE(data.intact(q)) << "the fill overtook a kernel";
  EXPECT_FALSE(data.holds(q, before));
}

DRIVER_CASE(copy, has_read_a_pageable_source_on_return, quick, "COPY-2") {
  need(capability::host_functions);
  for (const std::size_t bytes : {4 * kib, mib}) {
    const plain_memory block(gpu, bytes);
    const pageable_memory source(bytes);
    const pattern sent = data.write_on_cpu(source.get(), bytes);
    stall held(queue);
    // It may either wait or take a copy.
    blocks_until_opened(held, [&] {
      queue.copy(block.get(), source.get(), bytes);
      std::memset(source.get(), 0, bytes);
    });
    EXPECT_TRUE(data.holds(q, sent.moved_to(block.get())));
  }
}

}  // namespace
}  // namespace pagequilt::conformance
