#include "pool/blocks/graph_pools.hpp"

#include <algorithm>
#include <chrono>
#include <string>

#include "pool/memory/area.hpp"
#include "support/invalid.hpp"
#include "support/on_exit.hpp"
#include "support/text.hpp"

namespace pagequilt::core {
namespace {

/// Time for idle streams to pass their last events before a capture, which can record no more.
constexpr std::chrono::microseconds settling_time{500};

}  // namespace

pq_graph_pool graph_pools::create(const pq_arena_options& options) {
  const pq_arena id = arenas_.create(options);
  on_exit undo([&] { arenas_.all().erase(id); });
  pools_.emplace(id, graph_pool{});
  undo.dismiss();
  return id;
}

std::uint64_t graph_pools::begin_lease() {
  return pools_.emplace(arenas_.new_id(), graph_pool{}).first->first;
}

void graph_pools::end_lease(std::uint64_t id) {
  let_go(id, {}, false);
  pools_.erase(id);
}

graph_pools::graph_pool& graph_pools::find(pq_graph_pool graph) {
  arenas_.find(graph);
  return pools_.at(graph);
}

bool graph_pools::in_use(pq_graph_pool graph) const {
  return std::ranges::count(captures_, graph, &capture::graph) != 0;
}

void graph_pools::enter(capture& open, pq_arena id) {
  if (!open.entered.insert(id).second) return;
  on_exit undo([&] { open.entered.erase(id); });
  arenas_.find(id).begin_capture();
  undo.dismiss();
}

graph_pools::capture& graph_pools::add_capture(capture added) {
  std::list<capture> fresh;
  capture& made = fresh.emplace_back(std::move(added));
  made.number = ++captures_begun_;
  made.cache = &blocks_.new_cache();
  made.cache->graph = made.graph;
  on_exit undo([&] { blocks_.dissolve(*made.cache); });
  enter(made, made.graph);
  undo.dismiss();
  captures_.splice(captures_.end(), fresh);
  streams_.allow_fast_path(false);
  order_.set_capture_open(true);
  return made;
}

template <class Matches>
void graph_pools::close_captures(Matches matches) {
  for (auto next = captures_.begin(); next != captures_.end();) {
    const auto each = next++;
    if (!matches(*each)) continue;
    blocks_.dissolve(*each->cache);
    for (const pq_arena id : each->entered) {
      if (arena* entered = arenas_.find_any(id)) entered->end_capture(each->number);
    }
    const pq_graph_pool graph = each->graph;
    captures_.erase(each);
    if (captures_.empty()) {
      order_.set_capture_open(false);
      streams_.allow_fast_path(true);
    }
    // If this fails, they stay until the graph pool is released.
    if (!in_use(graph)) quietly([&] { let_go(graph, {}, true); });
  }
}

std::vector<int> graph_pools::begin_capture(pq_graph_pool graph, pq_stream origin,
                                            std::vector<int> devices) {
  find(graph);
  if (origin == PQ_NO_STREAM || origin == driver_.info().legacy_stream) {
    throw invalid("a capture needs a stream other than the legacy default stream");
  }
  const auto identity = key_by_handle(driver_, origin);
  if (std::ranges::count(captures_, identity, &capture::origin) != 0) {
    throw error(PQ_ERROR_CAPTURE, "a capture is announced on stream " + address_text(origin) +
                                      " already; call pq_capture_end first");
  }
  const auto id = driver_.capture_of(origin);
  if (id && std::ranges::count(captures_, id, &capture::id) != 0) {
    throw error(PQ_ERROR_CAPTURE,
                "this capture has used the pool already; announce it before it begins");
  }
  if (!id) devices.push_back(device_of(driver_, origin));
  std::optional<dependency> before;
  if (!id && captures_.empty()) {
    if (const stream_cache* attached = streams_.attached(origin)) before = attached->line->defer();
    // The last chance to give earlier frees the events that let the capture reuse them.
    streams_.allow_fast_path(false);
    on_exit reopen([&] { streams_.allow_fast_path(true); });
    blocks_.settle_all();
    order_.refresh(settling_time);
    reopen.dismiss();
  }
  add_capture({graph, identity, id, std::make_unique<announced_capture>(devices), before});
  return devices;
}

void graph_pools::end_capture(pq_stream origin) {
  const auto identity = key_by_handle(driver_, origin);
  const auto announced = std::ranges::find(captures_, identity, &capture::origin);
  if (announced == captures_.end()) {
    throw invalid("no capture is announced on stream " + address_text(origin));
  }
  if (driver_.capture_of(origin)) {
    throw error(PQ_ERROR_CAPTURE, "stream " + address_text(origin) +
                                      " is still being captured; end that before pq_capture_end");
  }
  close_captures([&](const capture& each) { return each.origin == identity; });
}

pq_graph_pool graph_pools::adopt(std::uint64_t capture_id) {
  for (auto& [graph, each] : pools_) {
    if (each.unannounced != capture_id) continue;
    close_captures([adopted = graph](const capture& open) { return open.graph == adopted; });
    each.unannounced.reset();
    return graph;
  }
  // A capture that never used the pool has an empty graph pool.
  return create();
}

graph_pools::capture& graph_pools::find_capture(std::uint64_t id) {
  if (const auto known = std::ranges::find(captures_, id, &capture::id); known != captures_.end()) {
    return *known;
  }
  for (capture& each : captures_) {
    pq_stream origin = each.origin.first;
    if (origin == nullptr || each.origin != key_by_handle(driver_, origin)) continue;
    if (driver_.capture_of(origin) != id) continue;
    each.id = id;
    return each;
  }
  const pq_graph_pool graph = create();
  capture& added = add_capture({graph, {}, id});
  find(graph).unannounced = id;
  return added;
}

graph_pools::capture& graph_pools::capture_with(const stream_cache& cache) {
  return *std::ranges::find(captures_, &cache, &capture::cache);
}

stream_cache* graph_pools::capturing(pq_stream stream) {
  const auto id = driver_.capture_of(stream);
  const auto identity = key_by_handle(driver_, stream);
  // A stream leaves a capture only when the capture ends. That is the one sign of its end that an
  // unannounced capture gives.
  close_captures([&](const capture& each) {
    return each.origin.first == nullptr && each.id != id && each.streams.contains(identity);
  });
  if (!id) return nullptr;
  capture& open = find_capture(*id);
  open.streams.insert(identity);
  return open.cache;
}

std::vector<pq_graph_pool> graph_pools::open() const {
  std::vector<pq_graph_pool> graphs;
  for (const capture& each : captures_) graphs.push_back(each.graph);
  return graphs;
}

std::optional<std::uint64_t> graph_pools::unadopted() const {
  for (const auto& [graph, each] : pools_) {
    if (each.unannounced) return each.unannounced;
  }
  return std::nullopt;
}

arena_user graph_pools::user_of(pq_arena id, const stream_cache& on, pq_stream stream) {
  const stream_key identity = key_by_handle(driver_, stream);
  if (on.graph == 0) return {identity, on.line, 0};
  capture& open = capture_with(on);
  enter(open, id);
  const stream_cache* attached = streams_.attached(stream);
  return {identity, attached != nullptr ? attached->line : nullptr, open.number};
}

bool graph_pools::free_in_capture(const block& freed, const stream_cache& on, pq_stream stream) {
  if (freed.home == 0 || !freed.users.empty() || !freed.graphs.empty() || !freed.after.empty())
    return false;
  const capture& open = capture_with(on);
  lane& home = lane::of(freed.addresses);
  const bool is_from_before = freed.capture != open.number;
  // An arena that the capture has not entered does not keep its memory for the graph.
  if (!open.entered.contains(freed.home) || arenas_.find_any(freed.home)->released()) return false;
  const arena_user by = user_of(freed.home, on, stream);
  // A capture may take over another stream's lane, and that stream may be busy with its blocks.
  const bool was_idle =
      freed.stream == stream && by.stream == open.origin && open.before && open.before->reached();
  if (is_from_before && !was_idle && !order_.affinity()) return false;
  if (home.stream != by.stream || !arenas_.find(freed.home).may_use(home, by)) return false;
  if (is_from_before && !was_idle) {
    if (by.line == nullptr) return false;
    home.after.add(by.line->defer());
  }
  arena::bind(home, by);
  take_back(freed, {});
  return true;
}

void graph_pools::give(const claimed_range& addresses, pq_arena home, const dependency_set& after) {
  if (home != 0) {
    arenas_.find_any(home)->give(addresses, after);
    return arenas_.tidy(home);
  }
  for (const dependency& each : after.entries()) area::depend(addresses, each);
  area::give(addresses);
}

void graph_pools::park(const block& freed, const dependency_set& after) {
  decltype(graph_pool::parked) entries(
      freed.graphs.size(), std::make_shared<parked_block>(
                               parked_block{freed.addresses, freed.graphs, freed.home, after}));
  for (const pq_graph_pool graph : freed.graphs) {
    auto& parked = pools_.at(graph).parked;
    parked.splice(parked.end(), entries, entries.begin());
  }
  books_.move(byte_state::idle, byte_state::in_graph, freed.addresses.size);
}

void graph_pools::take_back(const block& freed, const std::vector<dependency>& after) {
  dependency_set awaited;
  for (const dependency& each : after) awaited.add(each);
  arena* home = freed.home != 0 ? arenas_.find_any(freed.home) : nullptr;
  if (!freed.graphs.empty()) {
    park(freed, awaited);
  } else if (home != nullptr) {
    home->give(freed.addresses, awaited);
  } else {
    give(freed.addresses, 0, awaited);
  }
  if (home == nullptr) return;
  home->remove_block(freed.key());
  arenas_.tidy(freed.home);
}

void graph_pools::gather_parked_work(pq_arena home, dependency_set& into) const {
  for (const auto& [graph, holder] : pools_) {
    for (const auto& each : holder.parked) {
      if (each->home == home) into.add(each->after);
    }
  }
}

void graph_pools::require_releasable(pq_graph_pool graph) const {
  arenas_.find(graph);
  if (!in_use(graph)) return;
  throw error(PQ_ERROR_CAPTURE, "a capture is still using graph pool " + std::to_string(graph) +
                                    "; call pq_capture_end first");
}

std::vector<pq_graph_pool> graph_pools::releasable() const {
  std::vector<pq_graph_pool> graphs;
  for (const auto& [graph, each] : pools_) {
    if (!in_use(graph) && arenas_.all().contains(graph)) graphs.push_back(graph);
  }
  return graphs;
}

void graph_pools::let_go(pq_graph_pool graph, const std::vector<dependency>& last_launch,
                         bool only_own) {
  blocks_.replace_graph(graph, last_launch, only_own);
  graph_pool& holder = pools_.at(graph);
  for (auto next = holder.parked.begin(); next != holder.parked.end();) {
    const auto entry = next++;
    parked_block& each = **entry;
    if (only_own && each.home != graph) {
      arena* other = each.home != 0 ? arenas_.find_any(each.home) : nullptr;
      if (other == nullptr || !order_.affinity() || other->released()) continue;
      decltype(holder.in_other_arenas) stays{
          {each.home, {each.addresses.address, each.addresses.size}}};
      other->keep_for_other_graph(stays.front().second);
      holder.in_other_arenas.splice(holder.in_other_arenas.end(), stays);
    }
    for (const dependency& launch : last_launch) each.after.add(launch);
    if (each.graphs.size() == 1) {
      give(each.addresses, each.home, each.after);
      books_.move(byte_state::in_graph, byte_state::idle, each.addresses.size);
    }
    std::erase(each.graphs, graph);
    holder.parked.erase(entry);
  }
  for (; !only_own && !holder.in_other_arenas.empty(); holder.in_other_arenas.pop_front()) {
    const auto& [home, addresses] = holder.in_other_arenas.front();
    if (arena* other = arenas_.find_any(home)) other->let_other_graph_go(addresses, last_launch);
    arenas_.tidy(home);
  }
}

void graph_pools::release(pq_graph_pool graph, const std::vector<dependency>& last_launch) {
  arena& released = arenas_.find(graph);
  let_go(graph, last_launch, false);
  released.release(last_launch);
  pools_.erase(graph);
  arenas_.tidy(graph);
}

}  // namespace pagequilt::core
