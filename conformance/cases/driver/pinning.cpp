// Registered and runtime-pinned host memory.
#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

struct pinning_fixture : fixture {
  using fixture::fixture;
  static constexpr std::size_t bytes = 2 * mib;

  /// Copies the host's data to the device, and new data back.
  void expect_round_trip(const pattern& on_host) {
    queue.copy(block.get(), on_host.address, on_host.bytes);
    EXPECT_TRUE(data.holds(q, on_host.moved_to(block.get()))) << "to the device";
    const pattern reply = data.write(q, block.get(), on_host.bytes);
    queue.copy(on_host.address, block.get(), on_host.bytes);
    queue.synchronize();
    EXPECT_TRUE(cpu_sees(reply.moved_to(on_host.address))) << "from the device";
  }

  pq_status pinned_status(void* address) const {
    void* unused = nullptr;
    return gpu.try_call(&table::host_device_pointer, address, &unused).status;
  }

  /// Kernels read and write part of the memory in place.
  void expect_reachable(void* base) {
    const std::size_t offset = 8 * between(1, 1000);
    const pattern sent = data.write_on_cpu(at(base, offset), mib);
    void* on_device = nullptr;
    gpu.call(&table::host_device_pointer, sent.address, &on_device);
    if (gpu.has(PQ_CAP_SIMULATED)) {
      // A fault profile may have put a tag above the address, where no hardware expects one.
      on_device = reinterpret_cast<void*>(number(on_device) << 7 >> 7);
    }
    EXPECT_TRUE(data.holds(q, sent.moved_to(on_device)));
    const pattern reply = data.write(q, on_device, mib);
    queue.synchronize();
    EXPECT_TRUE(cpu_sees(reply.moved_to(sent.address)));
  }

  const plain_memory block{gpu, 2 * bytes};
  const pageable_memory memory{4 * bytes};
};

#define PINNING_CASE(name, from, ids) CASE_WITH(pinning_fixture, driver, pinning, name, from, ids)

PINNING_CASE(registered_memory_carries_data, quick, "PIN-1 PIN-8") {
  need(capability::registration);
  const pattern before = data.write_on_cpu(memory.get(), bytes);
  const registration pinned(gpu, memory.get(), bytes);
  expect_round_trip(before);
  expect_reachable(memory.get());
}

PINNING_CASE(runtime_pinned_memory_carries_data, quick, "PIN-7 PIN-8") {
  need(capability::runtime_pinned);
  const pinned_memory pinned(gpu, bytes);
  ASSERT_EQ(number(pinned.get()) % 4096, 0U);
  expect_round_trip(data.write_on_cpu(pinned.get(), bytes));
  expect_reachable(pinned.get());
}

PINNING_CASE(freeing_unpins, quick, "PIN-10") {
  need(capability::runtime_pinned);
  pinned_memory pinned(gpu, 32 * mib);
  EXPECT_EQ(pinned_status(pinned.get()), PQ_SUCCESS);
  pinned.reset();
  EXPECT_EQ(pinned_status(pinned.get()), PQ_ERROR_INVALID_ARGUMENT);
}

PINNING_CASE(an_overlap_is_refused, quick, "PIN-2") {
  need(capability::registration);
  void* middle = at(memory.get(), bytes);
  const registration pinned(gpu, middle, bytes);
  for (const std::size_t offset : {bytes / 2, bytes, bytes + bytes / 2}) {
    EXPECT_EQ(gpu.try_call(&table::host_register, at(memory.get(), offset), bytes, 0U).status,
              PQ_ERROR_ALREADY_REGISTERED);
  }
  EXPECT_EQ(pinned_status(middle), PQ_SUCCESS);
  expect_round_trip(data.write_on_cpu(middle, bytes));
}

PINNING_CASE(a_seam_loses_no_data, quick, "PIN-3 COPY-3") {
  need(capability::registration);
  const registration left(gpu, memory.get(), bytes);
  const registration right(gpu, at(memory.get(), bytes), bytes);
  for (const std::size_t offset : {std::size_t{0}, bytes}) {
    expect_round_trip(data.write_on_cpu(at(memory.get(), offset), bytes));
  }
  const pattern across = data.write_on_cpu(memory.get(), 2 * bytes);
  if (succeeded(gpu.try_call(&table::copy, block.get(), across.address, across.bytes, q))) {
    EXPECT_TRUE(data.holds(q, across.moved_to(block.get()))) << "a copy across the seam";
  }
}

PINNING_CASE(unregistering_unpins, quick, "PIN-6 PIN-9") {
  need(capability::registration);
  for (int round = 0; round < 3; ++round) {
    ASSERT_EQ(pinned_status(memory.get()), PQ_ERROR_INVALID_ARGUMENT) << "in round " << round;
    const registration pinned(gpu, memory.get(), bytes);
    EXPECT_EQ(pinned_status(at(memory.get(), bytes - 1)), PQ_SUCCESS);
    EXPECT_EQ(pinned_status(at(memory.get(), bytes)), PQ_ERROR_INVALID_ARGUMENT);
    expect_round_trip(data.write_on_cpu(memory.get(), bytes));
  }
}

PINNING_CASE(read_only_memory_can_be_registered, full, "PIN-4") {
  need(capability::read_only);
  const pattern sent = data.write_on_cpu(memory.get(), bytes);
  memory.make_read_only();
  const registration pinned(gpu, memory.get(), bytes, PQ_HOST_READ_ONLY);
  queue.copy(block.get(), memory.get(), bytes);
  EXPECT_TRUE(data.holds(q, sent.moved_to(block.get())));
}

/// A weight loader's staging buffer, which some hosts refuse to pin (scitix/InstantTensor#19).
struct loader_fixture : pinning_fixture {
  using pinning_fixture::pinning_fixture;
  static constexpr std::size_t loaders_bytes = 2 * gib;

  void prepare(capability used) const {
    need(used);
    need_ram(loaders_bytes);
    about_to(hazard::risky_pin);
  }
  void expect_usable(void* base) {
    for (const std::size_t offset : {std::size_t{0}, gib - mib, loaders_bytes - bytes}) {
      expect_round_trip(data.write_on_cpu(at(base, offset), bytes));
    }
  }
};

CASE_WITH(loader_fixture, driver, reports, registers_2_gib, full, "PIN-5") {
  prepare(capability::registration);
  const pageable_memory whole(loaders_bytes);
  const registration pinned(gpu, whole.get(), loaders_bytes);
  expect_usable(whole.get());
}

CASE_WITH(loader_fixture, driver, reports, pins_2_gib_of_its_own, full, "PIN-5") {
  prepare(capability::runtime_pinned);
  expect_usable(pinned_memory(gpu, loaders_bytes).get());
}

}  // namespace
}  // namespace pagequilt::conformance
