// Makes and destroys streams under pending frees, with a trap on freed memory.
//
//   hip_stream_soak OPTIONS ROUNDS   the pool's options, such as mode=paged
//   hip_stream_soak control          asks AMD's own event, to show that the trap springs
#include <pagequilt/pagequilt.hpp>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <random>
#include <string>

#include "freed_memory_trap.hpp"
#include "harness/stall.hpp"
#include "own_hip.hpp"

namespace pagequilt::test {
namespace {

using table = pq_backend_table;

void query_event_of_destroyed_stream(const device& on) {
  hipEvent_t native = nullptr;
  call_hip("hipEventCreateWithFlags", &native, unsigned{hipEventDisableTiming});
  call_hip("hipEventRecord", native, stream(on).get());
  call_hip("hipEventQuery", native);
}

/// Avoids the fault of reproducers/destroy_with_host_functions.c, which would spring the trap. All
/// the runtime's jobs for an idle stream are due, and so are done before a new host function's.
/// This holds only for a non-blocking stream, and makes the destroy wait for other host functions.
void prepare_to_destroy(const stream& doomed) {
  if (doomed.device().info().driver_version >= 70'200'000) return;
  doomed.synchronize();
  doomed.device().call(&table::stream_call, doomed.get(), +[](void*) {}, nullptr);
}

/// One stream's life: it fills a block, reads some back and frees it, while another stream asks
/// for as much and fills that. False if the second wrote into the first's bytes.
bool visit(const device& on, const pool& from, const stream& resident, staging_buffer& read_back,
           std::mt19937& random) {
  const std::size_t bytes = std::size_t{4096} << random() % 14;
  const bool attached = random() % 2 == 0;
  {
    const stream visitor(on);
    std::optional<attachment> cache;
    if (attached) cache.emplace(from, visitor.get());
    void* first = from.allocate(bytes, visitor.get());
    on.call(&table::fill, first, std::uint8_t{1}, bytes, visitor.get());
    const conformance::stall held(on, visitor.get(), std::chrono::milliseconds(random() % 4));
    read_back.from_device(0, first, read_back.size(), visitor.get());
    from.free(first, visitor.get());
    cache.reset();
    buffer second(from, bytes, resident.get());
    on.call(&table::fill, second.data(), std::uint8_t{2}, bytes, resident.get());
    second.reset();
    held.open();
    prepare_to_destroy(visitor);
  }
  // All of these ask about the work of a stream that has gone.
  buffer(from, bytes, nullptr).reset();
  if (random() % 8 == 0) from.trim();
  read_back.wait();
  const auto* seen = static_cast<const char*>(read_back.data());
  return std::all_of(seen, seen + read_back.size(), [](char each) { return each == 1; });
}

int soak(const device& on, const char* options, int rounds) {
  const pool from(on, pool_options(options));
  const stream resident(on);
  staging_buffer read_back(on, 4096);
  std::mt19937 random(1);
  int corrupt = 0;
  for (int round = 0; round < rounds; ++round)
    corrupt += visit(on, from, resident, read_back, random) ? 0 : 1;
  on.call(&table::device_synchronize);
  // A trim gives its own last fences only a moment.
  for (int tries = 0; tries < 500 && from.stats().held_bytes != 0; ++tries) from.trim();
  const pq_pool_stats stats = from.stats();
  std::printf("%s: %d streams, %d corrupt, %llu waits, %llu bytes left, trap %s\n", options, rounds,
              corrupt, static_cast<unsigned long long>(stats.stream_waits),
              static_cast<unsigned long long>(stats.held_bytes), trap_has_room() ? "set" : "full");
  return corrupt == 0 && stats.held_bytes == 0 && trap_has_room() ? 0 : 1;
}

}  // namespace
}  // namespace pagequilt::test

int main(int count, char** arguments) try {
  using namespace pagequilt;
  if (count != 3 && (count != 2 || arguments[1] != std::string("control")))
    throw std::invalid_argument("usage: hip_stream_soak OPTIONS ROUNDS | control");
  const device on(backend("hip"));
  // The runtime compiles its kernels on first use, which would fill the trap.
  on.call(&pq_backend_table::stream_synchronize, stream(on).get());
  test::set_freed_memory_trap();
  if (count == 3) return test::soak(on, arguments[1], std::stoi(arguments[2]));
  test::query_event_of_destroyed_stream(on);
} catch (const std::exception& why) {
  std::fprintf(stderr, "%s\n", why.what());
  return 2;
}
