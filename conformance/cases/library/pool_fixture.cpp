#include "cases/library/pool_fixture.hpp"

#include "cases/fresh_mappings.hpp"

namespace pagequilt::conformance {

pool pool_fixture::make_pool(const std::string& options) {
  pool_options chosen("page_size=8MiB," + options);
  chosen.mode = mode;
  if (mode == PQ_MODE_PLAIN) return pool(gpu, chosen);
  need(capability::vmm);
  try {
    if (!gpu.has(PQ_CAP_VMM_TRUSTED) && !fresh_mappings_keep_writes(queue, data, page_size(), 64)) {
      unsupported(capability::vmm, "fresh mappings lose writes, so use plain mode");
    }
  } catch (const error& why) {
    unsupported(capability::vmm, why.what());
  }
  try {
    return pool(gpu, chosen);
  } catch (const error& why) {
    if (why.status() != PQ_ERROR_UNSUPPORTED) throw;
    unsupported(capability::vmm, why.what());
  }
}

void pool_fixture::churn(const pool& from, checker& with, const std::vector<pq_stream>& queues,
                         std::uint64_t seed, int steps) const {
  std::mt19937_64 dice(seed);
  const auto any_queue = [&] { return queues[dice() % queues.size()]; };
  const event handover(gpu);
  std::vector<std::pair<buffer, pattern>> live;
  for (int step = 0; step < steps || !live.empty(); ++step) {
    if (step < steps && dice() % 12 >= live.size()) {
      const std::size_t most = dice() % 4 == 0 ? 12 * mib : 256 * kib;
      const std::size_t bytes = 8 + dice() % most / 8 * 8;
      buffer block(from, bytes, any_queue());
      const pattern written = with.write(block.stream(), block.data(), bytes);
      live.emplace_back(std::move(block), written);
      continue;
    }
    std::swap(live[dice() % live.size()], live.back());
    auto& [block, written] = live.back();
    pq_stream reader = block.stream();
    if (queues.size() > 1 && dice() % 3 == 0) {
      handover.record(reader);
      reader = any_queue();
      gpu.call(&table::stream_wait, reader, handover.get());
      dice() % 2 == 0 ? block.set_stream(reader) : block.record_stream(reader);
    }
    with.check(reader, written);
    block.reset();
    live.pop_back();
  }
}

}  // namespace pagequilt::conformance
