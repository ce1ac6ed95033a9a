#include "transfer/lane.hpp"

#include <cstring>

#include "support/arithmetic.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {

lane::lane(driver& calls, pq_stream stream, std::byte* first_slot, std::byte* second_slot)
    : driver_(calls), stream_(stream), slots_{slot{first_slot}, slot{second_slot}} {
  on_exit rollback([&] { destroy(); });
  for (slot& each : slots_) driver_.require(&table::event_create, &each.copied);
  rollback.dismiss();
}

void lane::destroy() noexcept {
  for (const slot& each : slots_) {
    if (each.copied != nullptr) driver_.undo(&table::event_destroy, each.copied);
  }
}

void lane::start(slot& free, const pq_file_range& chunk, const filler& fill) {
  if (fill) {
    const auto filled = fill(chunk, free.memory);
    driver_.require(&table::copy, chunk.destination, filled.data(), filled.size(), stream_);
  } else {
    driver_.require(&table::copy, free.memory, chunk.destination, chunk.bytes, stream_);
  }
  driver_.require(&table::event_record, free.copied, stream_);
  free.in_flight = chunk;
}

void lane::finish(slot& busy, transfer_job& job, bool from_device) {
  if (!busy.in_flight) return;
  const pq_file_range chunk = *busy.in_flight;
  driver_.require(&table::event_synchronize, busy.copied);
  if (from_device) std::memcpy(to_pointer(chunk.offset), busy.memory, chunk.bytes);
  busy.in_flight.reset();
  job.count_done(chunk.bytes);
}

void lane::work(transfer_job& job, std::size_t chunk_bytes, const filler& fill,
                bool reports) noexcept {
  std::optional<relaxed_capture> relaxed;
  try {
    relaxed.emplace(driver_);
    std::size_t turn = 0;
    while (const auto chunk = job.next(chunk_bytes)) {
      start(slots_.at(turn), *chunk, fill);
      turn = 1 - turn;
      finish(slots_.at(turn), job, !fill);
      if (reports) job.report();
    }
    finish(slots_.at(1 - turn), job, !fill);
  } catch (...) {
    job.fail();
    driver_.undo(&table::stream_synchronize, stream_);
    for (slot& each : slots_) each.in_flight.reset();
  }
}

}  // namespace pagequilt::core
