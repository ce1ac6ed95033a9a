#include "transfer/engine.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "os/input_file.hpp"
#include "staging/chain.hpp"
#include "support/arithmetic.hpp"
#include "support/invalid.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {
namespace {

constexpr std::size_t default_slot_bytes = 2 * mib;
/// Up to these, a copy is left to the driver's own staging. Waking threads has a fixed cost, and
/// the device reads a chunk slowly while it is still in the cache of the core that wrote it.
constexpr std::size_t largest_direct_upload = 6 * mib;
constexpr std::size_t largest_direct_download = 2 * mib;
constexpr std::size_t smallest_chunk = 256 * kib;
constexpr std::chrono::microseconds idle_pause{50};

pq_transfer_options with_defaults(pq_transfer_options options) {
  if (options.slot_bytes == 0) options.slot_bytes = default_slot_bytes;
  if (options.threads == 0) options.threads = useful_threads(os::read_host_limits());
  if (options.slot_bytes % os::input_file::block_bytes != 0 || options.slot_bytes < 64 * kib ||
      options.slot_bytes > 64 * mib) {
    throw invalid("slot_bytes must be a multiple of 4 KiB from 64 KiB to 64 MiB");
  }
  if (options.threads > 64) throw invalid("a transfer engine has at most 64 threads");
  if (std::bit_cast<std::uint32_t>(options.file_io) > PQ_FILE_BUFFERED) {
    throw invalid("file_io must be PQ_FILE_AUTO, PQ_FILE_DIRECT or PQ_FILE_BUFFERED");
  }
  return options;
}

void require_host_address(const void* address, std::size_t bytes) {
  if (address == nullptr && bytes != 0) throw invalid("a transfer's address on the host is null");
}

}  // namespace

transfer_engine::transfer_engine(std::shared_ptr<opened_backend> backend, int device,
                                 const pq_transfer_options& options,
                                 const pq_staging_options& staging)
    : driver_(std::move(backend), device),
      options_(with_defaults(options)),
      copies_(driver_),
      markers_(driver_) {
  // Any ring is better than none: in pieces, for fewer threads, or not pinned at all.
  const std::size_t lane_bytes = 2 * options_.slot_bytes;
  pq_staging_options lenient = staging;
  lenient.chunk_bytes = lenient.min_bytes = lane_bytes;
  lenient.rungs |= PQ_RUNG_PIECES | PQ_RUNG_PAGEABLE;
  attempt_list attempts;
  ring_ = chain(driver_, lenient, attempts).create(lane_bytes * options_.threads);
  for (const auto& segment : ring_->segments()) {
    for (std::size_t at = 0; at + lane_bytes <= segment.memory.size(); at += lane_bytes) {
      lanes_.emplace_back(driver_, copies_.get(), &segment.memory[at],
                          &segment.memory[at + options_.slot_bytes]);
    }
  }
  ring_takes_direct_io_ = os::describe_mapping(ring_->segments()[0].memory.data(), 1).direct_io;
  crew_.emplace(static_cast<unsigned>(lanes_.size()));
}

std::uint64_t transfer_engine::pinned_bytes() const {
  return ring_->rung() != PQ_RUNG_PAGEABLE ? ring_->size() : 0;
}

void transfer_engine::check_stream(pq_stream stream) {
  process_.require_same_process();
  if (stream == PQ_NO_STREAM) throw invalid("a transfer needs a stream");
  if (!driver_.in_reach_of_capture(stream)) return;
  throw error(PQ_ERROR_CAPTURE,
              "a transfer cannot be captured, because the CPU does part of it; capture a copy "
              "from a staging buffer instead");
}

bool transfer_engine::copy_directly(void* to, const void* from, std::size_t bytes, pq_stream stream,
                                    bool wait) {
  if (bytes == 0) return true;
  const relaxed_capture relaxed(driver_);
  if (failed(driver_.call(&table::copy, to, from, bytes, stream))) return false;
  if (wait) driver_.require(&table::stream_synchronize, stream);
  return true;
}

bool transfer_engine::known_pageable(const void* address) {
  void* unused = nullptr;
  return driver_.call(&table::host_device_pointer, const_cast<void*>(address), &unused).status ==
         PQ_ERROR_INVALID_ARGUMENT;
}

void transfer_engine::await(pq_stream stream, transfer_job& job) {
  const relaxed_capture relaxed(driver_);
  std::unique_lock lock(markers_mutex_);
  const marker reached = markers_.take(stream);
  lock.unlock();
  const on_exit keep([&] {
    lock.lock();
    markers_.give(reached);
  });
  check(driver_.call_on(reached.device, &table::event_record, reached.event, stream));
  const auto start = std::chrono::steady_clock::now();
  while (!job.ended()) {
    const pq_result result = driver_.call_on(reached.device, &table::event_query, reached.event);
    if (result.status != PQ_ERROR_NOT_READY) return check(result);
    if (std::chrono::steady_clock::now() - start < 4 * idle_pause) continue;
    std::this_thread::sleep_for(idle_pause);
    job.report();
  }
}

void transfer_engine::run(transfer_job& job, pq_stream stream, const lane::filler& fill) {
  if (job.total() == 0) return job.conclude();
  // Before taking the turn, so that a stalled stream holds up no other stream's transfer.
  await(stream, job);
  std::unique_lock lock(turn_, std::defer_lock);
  while (!job.ended() && !lock.try_lock()) {
    std::this_thread::sleep_for(idle_pause);
    job.report();
  }
  if (lock.owns_lock()) {
    // Several chunks for each thread, so that the device is busy almost from the start.
    const std::size_t share = std::bit_floor(job.total() / crew_->size() / 4);
    const std::size_t chunk_bytes = std::min(std::max(share, smallest_chunk), options_.slot_bytes);
    const auto members = std::clamp<std::uint64_t>(job.total() / chunk_bytes / 2, 1, crew_->size());
    crew_->run(static_cast<unsigned>(members),
               [&](unsigned member) { lanes_[member].work(job, chunk_bytes, fill, member == 0); });
  }
  job.conclude();
}

void transfer_engine::to_device(void* destination, const void* source, std::size_t bytes,
                                pq_stream stream, progress_report report) {
  require_host_address(source, bytes);
  const pq_file_range all{address_of(source), bytes, destination};
  transfer_job job({&all, 1}, report, cancellations_);
  check_stream(stream);
  // The driver would come back to pinned memory after the call has returned.
  if (bytes <= largest_direct_upload && known_pageable(source) &&
      copy_directly(destination, source, bytes, stream, false)) {
    job.count_done(bytes);
    return job.conclude();
  }
  run(job, stream, [](const pq_file_range& chunk, std::byte* slot) {
    std::memcpy(slot, to_pointer(chunk.offset), chunk.bytes);
    return std::span(slot, chunk.bytes);
  });
}

void transfer_engine::from_device(void* destination, const void* source, std::size_t bytes,
                                  pq_stream stream, progress_report report) {
  require_host_address(destination, bytes);
  const pq_file_range all{address_of(destination), bytes, const_cast<void*>(source)};
  transfer_job job({&all, 1}, report, cancellations_);
  check_stream(stream);
  if (bytes <= largest_direct_download && copy_directly(destination, source, bytes, stream, true)) {
    job.count_done(bytes);
    return job.conclude();
  }
  run(job, stream, nullptr);
}

void transfer_engine::read_file(const std::string& path, std::span<const pq_file_range> ranges,
                                pq_stream stream, progress_report report) {
  transfer_job job(ranges, report, cancellations_);
  check_stream(stream);
  os::input_file file(path, ranges.empty() ? 0 : ranges.front().offset);
  for (const pq_file_range& each : ranges) file.require(each.offset, each.bytes);
  if (job.total() != 0 && ring_takes_direct_io_ && options_.file_io != PQ_FILE_BUFFERED) {
    const pq_file_range& largest = *std::ranges::max_element(ranges, {}, &pq_file_range::bytes);
    if (options_.file_io == PQ_FILE_DIRECT || !file.cached(largest.offset, largest.bytes)) {
      file.prefer_direct();
    }
  }
  run(job, stream, [&](const pq_file_range& chunk, std::byte* slot) {
    return file.read(slot, chunk.offset, chunk.bytes);
  });
}

}  // namespace pagequilt::core
