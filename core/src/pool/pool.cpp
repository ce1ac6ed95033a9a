#include "pool/pool.hpp"

#include <thread>
#include <utility>

#include "support/invariant.hpp"
#include "support/on_exit.hpp"

namespace pagequilt::core {
namespace {

/// How long a trim lets idle streams take to pass their last events.
constexpr std::chrono::milliseconds trim_patience{10};

}  // namespace

pool::pool(std::shared_ptr<opened_backend> backend, int device, const pq_pool_options& options)
    : driver_(std::move(backend), device),
      mode_(choose_mode(driver_, options)),
      order_(driver_),
      memory_(driver_, order_, options, mode_,
              [this](sweep depth) { blocks_.sweep_caches(depth); }),
      streams_(driver_, order_, blocks_),
      graphs_(driver_, order_, blocks_, streams_),
      fixed_(driver_, memory_, mode_) {}

pool::guard pool::lock() {
  process_.require_same_process();
  return guard(mutex_);
}

pool::guard pool::enter() {
  guard held = lock();
  driver_.require_alive();
  if (closed_) {
    throw error(PQ_ERROR_INVALID_ARGUMENT,
                "this pool has been destroyed; all that is left to do is to free its blocks");
  }
  return held;
}

borrower& pool::resolve(pq_stream stream, bool will_record) {
  if (stream == PQ_NO_STREAM) return streams_.stream_less();
  stream = explicit_handle(stream);
  borrower* attached = streams_.attached(stream);
  if (attached == nullptr || will_record || order_.capture_open()) {
    if (borrower* captured = graphs_.capturing(stream)) return *captured;
  }
  return attached != nullptr ? *attached : streams_.unattached(stream);
}

void pool::attach(pq_stream stream) {
  const guard held = enter();
  streams_.attach(explicit_handle(stream));
}

void pool::detach(pq_stream stream) {
  const guard held = enter();
  streams_.detach(explicit_handle(stream));
}

pq_graph_pool pool::create_graph_pool() {
  const guard held = enter();
  return graphs_.create();
}

void pool::begin_capture(pq_graph_pool graph, pq_stream stream) {
  process_.require_same_process();
  const std::lock_guard no_fence(fence_mutex_);
  const guard held = enter();
  graphs_.begin_capture(graph, explicit_handle(stream));
}

void pool::end_capture(pq_stream stream) {
  const guard held = enter();
  graphs_.end_capture(explicit_handle(stream));
}

pq_graph_pool pool::adopt_graph_pool(std::uint64_t capture_id) {
  const guard held = enter();
  return graphs_.adopt(capture_id);
}

void pool::enable_peer(int device) {
  const guard held = enter();
  std::ignore = driver_.backend().device_info(device);
  memory_.add_accessor(device);
}

void pool::fix(void* address, std::size_t bytes) {
  const guard held = enter();
  fixed_.fix(address, bytes);
}

void pool::unfix(void* address, std::size_t bytes) {
  const guard held = enter();
  fixed_.unfix(address, bytes);
}

pq_export pool::export_ipc(void* address) {
  const guard held = enter();
  return fixed_.export_ipc(address);
}

pq_export pool::export_page(void* address) {
  const guard held = enter();
  return fixed_.export_page(address);
}

pq_pool_stats pool::count() {
  auto stats = sized<pq_pool_stats>();
  const area_usage usage = memory_.usage();
  stats.pending_bytes = usage.pending;
  stats.graph_pool_bytes = graphs_.parked_bytes();
  blocks_.count(stats);
  stats.held_bytes = memory_.context().held;
  stats.peak_held_bytes = memory_.peak_held();
  stats.idle_bytes = excess(stats.held_bytes, stats.live_bytes + stats.graph_pool_bytes);
  stats.address_bytes = usage.addresses;
  stats.page_bytes = memory_.page_bytes();
  stats.pages_moved = memory_.context().pages_moved;
  stats.stream_waits = order_.waits();
  stats.driver_calls = driver_.calls();
  return stats;
}

pq_pool_stats pool::stats() {
  const guard held = lock();
  return count();
}

void pool::reset_peaks() {
  const guard held = lock();
  blocks_.settle_all();
  blocks_.reset_peak();
  memory_.reset_peak();
}

bool pool::fence(guard& held) {
  if (!order_.needs_fence()) return false;
  held.unlock();
  const std::lock_guard no_capture(fence_mutex_);
  held.lock();
  for (const dependency& due : order_.unfenced()) {
    {
      held.unlock();
      const on_exit relock([&] { held.lock(); });
      order_.fence(due);
    }
    stream_order::fenced(due);
  }
  return true;
}

void pool::pause(guard& held) {
  held.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(100));
  held.lock();
}

std::chrono::steady_clock::time_point pool::patience_ends() const {
  return std::chrono::steady_clock::now() +
         std::chrono::milliseconds(memory_.options().patience_ms);
}

void pool::release_idle(guard& held, std::uint64_t keep) {
  if (memory_.context().held <= keep && keep != 0) return;
  fence(held);
  blocks_.sweep_caches(sweep::everything);
  order_.refresh(trim_patience);
  memory_.release(keep);
  blocks_.reset_high_water();
}

void pool::trim(std::uint64_t keep) {
  guard held = enter();
  release_idle(held, keep);
}

void pool::set_limit(std::uint64_t bytes) {
  guard held = enter();
  memory_.set_limit(bytes);
  release_idle(held, bytes);
}

void pool::set_pressure_callback(pq_pressure_callback callback, void* context) {
  const guard held = lock();
  pressure_callback_ = callback;
  pressure_context_ = context;
}

void pool::validate() {
  const guard held = lock();
  invariant(memory_.validate() == blocks_.validate() + graphs_.parked_bytes(),
            "every used byte is in a block, a cache or a graph pool");
}

bool pool::wind_down(guard& held) {
  if (blocks_.any_live()) return false;
  quietly([&] {
    fixed_.unfix_all();
    blocks_.sweep_caches(sweep::everything);
    const auto deadline = patience_ends();
    fence(held);
    for (order_.refresh({}); !order_.all_finished() && std::chrono::steady_clock::now() < deadline;
         order_.refresh({})) {
      pause(held);
    }
    memory_.release(0);
  });
  return true;
}

bool pool::close() noexcept {
  if (process_.forked()) return false;
  guard held(mutex_);
  closed_ = true;
  quietly([&] { streams_.detach_all(); });
  quietly([&] {
    for (const pq_graph_pool graph : graphs_.releasable()) release_graph(graph, PQ_NO_STREAM);
  });
  if (wind_down(held)) return true;
  // This must not unlock: the thread that frees the last block deletes the pool.
  quietly([&] {
    blocks_.sweep_caches(sweep::everything);
    order_.refresh(trim_patience);
    memory_.release(0);
  });
  return false;
}

}  // namespace pagequilt::core
