#include "transfer/engine.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "os/input_file.hpp"
#include "os/streaming_copy.hpp"
#include "staging/chain.hpp"
#include "support/arithmetic.hpp"
#include "support/invalid.hpp"
#include "support/on_exit.hpp"
#include "transfer/file_source.hpp"

namespace pagequilt::core {
namespace {

/// A ring that fits the threads' own caches stays there, and the device writes to it at half speed.
constexpr std::size_t default_slot_bytes = 2 * mib;
/// Up to these, a copy is left to the driver's own staging: waking threads has a fixed cost.
constexpr std::size_t largest_direct_upload = 6 * mib;
constexpr std::size_t largest_direct_download = 2 * mib;
/// A thread is worth waking for this much.
constexpr std::size_t least_share = mib;
/// From here on, a download would only flush the caches, the ring included.
constexpr std::size_t least_streamed_download = 32 * mib;
/// Below this, an upload's chunks would all be read from the caches of the cores that wrote them,
/// which the device does at a third of the speed of memory.
constexpr std::size_t least_cached_upload = 64 * mib;
/// A smaller read costs less than asking whether it is cached, and gains from read-ahead.
constexpr std::size_t least_probed_read = mib;
/// One thread is as fast as a driver's upload, and two as its download.
constexpr unsigned least_threads_to_lead = 4;
constexpr std::chrono::microseconds idle_pause{50};

void check_file_io(const pq_file_io& io) {
  if (std::bit_cast<std::uint32_t>(io) > PQ_FILE_BUFFERED) {
    throw invalid("file_io must be PQ_FILE_AUTO, PQ_FILE_DIRECT or PQ_FILE_BUFFERED");
  }
}

pq_transfer_options with_defaults(pq_transfer_options options) {
  if (options.slot_bytes == 0) options.slot_bytes = default_slot_bytes;
  if (options.threads == 0) options.threads = useful_threads(os::read_host_limits());
  if (options.slot_bytes % os::input_file::block_bytes != 0 || options.slot_bytes < 64 * kib ||
      options.slot_bytes > 64 * mib) {
    throw invalid("slot_bytes must be a multiple of 4 KiB from 64 KiB to 64 MiB");
  }
  if (options.threads > 64) throw invalid("a transfer engine has at most 64 threads");
  check_file_io(options.file_io);
  return options;
}

void copy_on_host(void* to, const void* from, std::size_t bytes, bool past_caches) {
  if (!past_caches) return void(std::memcpy(to, from, bytes));
  os::streaming_copy(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
}

void require_host_address(const void* address, std::size_t bytes) {
  if (address == nullptr && bytes != 0) throw invalid("a transfer's address on the host is null");
}

}  // namespace

bool known_pageable(driver& calls, const void* address) {
  void* unused = nullptr;
  return calls.call(&table::host_device_pointer, const_cast<void*>(address), &unused).status ==
         PQ_ERROR_INVALID_ARGUMENT;
}

transfer_engine::transfer_engine(std::shared_ptr<opened_backend> backend, int device,
                                 const pq_transfer_options& options,
                                 const pq_staging_options& staging)
    : driver_(std::move(backend), device),
      options_(with_defaults(options)),
      copies_(driver_),
      batch_events_(driver_),
      events_(driver_) {
  // Any ring is better than none: in pieces, for fewer threads, or not pinned at all.
  const std::size_t thread_bytes = 2 * options_.slot_bytes;
  pq_staging_options lenient = staging;
  lenient.chunk_bytes = lenient.min_bytes = thread_bytes;
  lenient.rungs |= PQ_RUNG_PIECES | PQ_RUNG_PAGEABLE;
  attempt_list attempts;
  ring_ = chain(driver_, lenient, attempts).create_internal(thread_bytes * options_.threads);
  ring_takes_direct_io_ = os::describe_mapping(ring_->segments()[0].memory.data(), 1).direct_io;
  workers_.emplace(static_cast<unsigned>(ring_->size() / thread_bytes));
}

std::uint64_t transfer_engine::pinned_bytes() const {
  return ring_->rung() != PQ_RUNG_PAGEABLE ? ring_->size() : 0;
}

bool transfer_engine::outruns_driver() const {
  return pinned_bytes() != 0 && workers_->size() >= least_threads_to_lead;
}

std::size_t transfer_engine::small_cell_bytes() const {
  return std::min<std::size_t>(options_.slot_bytes, 256 * kib);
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
  if (!wait) return true;
  // No copy may be in flight after a failure.
  on_exit outlast([&] { driver_.undo(&table::stream_synchronize, stream); });
  driver_.require(&table::stream_synchronize, stream);
  outlast.dismiss();
  return true;
}

void transfer_engine::await(pq_stream stream, transfer_job& job) {
  const relaxed_capture relaxed(driver_);
  std::unique_lock lock(events_mutex_);
  const device_event reached = events_.take(stream);
  lock.unlock();
  const on_exit keep([&] {
    lock.lock();
    events_.give(reached);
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

bool transfer_engine::take_turn(transfer_job& job, if_busy choice) {
  while (!job.ended()) {
    std::thread::id holder;
    if (turn_.compare_exchange_strong(holder, std::this_thread::get_id())) return true;
    if (choice == if_busy::give_up) throw error(PQ_ERROR_NOT_READY, "the transfer engine is busy");
    if (holder == std::this_thread::get_id())
      throw invalid("a progress callback or signal handler cannot start a second transfer");
    std::this_thread::sleep_for(idle_pause);
    job.report();
  }
  return false;
}

void transfer_engine::run(transfer_job& job, pq_stream stream, const copy_ring::route& way,
                          if_busy choice) {
  if (job.total() == 0) return job.conclude();
  // Before taking the turn, so that a stalled stream holds up no other stream's transfer.
  await(stream, job);
  if (take_turn(job, choice)) {
    const on_exit end_turn([&] { turn_ = std::thread::id(); });
    copy_ring ring(*ring_, job, way);
    const auto members = std::clamp<std::uint64_t>(job.total() / least_share, 1, workers_->size());
    workers_->run(static_cast<unsigned>(members), [&](unsigned member) {
      member == 0 ? ring.lead(driver_, copies_.get(), batch_events_) : ring.help();
    });
  }
  moved_bytes_ += job.done();
  job.conclude();
}

void transfer_engine::to_device(void* destination, const void* source, std::size_t bytes,
                                pq_stream stream, progress_report report, if_busy choice) {
  require_host_address(source, bytes);
  const pq_file_range all{address_of(source), bytes, destination};
  transfer_job job({&all, 1}, report, cancellations_);
  check_stream(stream);
  // The driver would come back to pinned memory after the call has returned.
  if (bytes <= largest_direct_upload && known_pageable(driver_, source) &&
      copy_directly(destination, source, bytes, stream, false)) {
    job.count_done(bytes);
    return job.conclude();
  }
  const bool streamed = bytes < least_cached_upload;
  const auto fill = [streamed](const pq_file_range& chunk, std::byte* cell) {
    copy_on_host(cell, to_pointer(chunk.offset), chunk.bytes, streamed);
    return cell;
  };
  run(job, stream, {true, small_cell_bytes(), fill}, choice);
}

void transfer_engine::from_device(void* destination, const void* source, std::size_t bytes,
                                  pq_stream stream, progress_report report, if_busy choice) {
  require_host_address(destination, bytes);
  const pq_file_range all{address_of(destination), bytes, const_cast<void*>(source)};
  transfer_job job({&all, 1}, report, cancellations_);
  check_stream(stream);
  if (bytes <= largest_direct_download && copy_directly(destination, source, bytes, stream, true)) {
    job.count_done(bytes);
    return job.conclude();
  }
  const bool streamed = bytes >= least_streamed_download;
  const auto empty = [streamed](const pq_file_range& chunk, std::byte* cell) {
    copy_on_host(to_pointer(chunk.offset), cell, chunk.bytes, streamed);
    return cell;
  };
  run(job, stream, {false, small_cell_bytes(), empty}, choice);
}

void transfer_engine::read_file(const std::string& path, std::span<const pq_file_rows> parts,
                                pq_file_io io, pq_stream stream, progress_report report) {
  check_file_io(io);
  if (io == PQ_FILE_AUTO) io = options_.file_io;
  file_source file(parts);
  transfer_job job(file.ranges(), report, cancellations_);
  check_stream(stream);
  file.open(path);
  const bool cached = io != PQ_FILE_DIRECT && (job.total() < least_probed_read || file.cached());
  if (!cached && ring_takes_direct_io_ && io != PQ_FILE_BUFFERED) file.prefer_direct();
  const auto fill = [&](const pq_file_range& chunk, std::byte* cell) {
    return file.fill(chunk, cell);
  };
  // Storage wants long reads.
  run(job, stream, {true, cached ? small_cell_bytes() : options_.slot_bytes, fill}, if_busy::wait);
}

}  // namespace pagequilt::core
