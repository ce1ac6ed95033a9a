#include "model.hpp"

#include <algorithm>
#include <set>
#include <type_traits>
#include <utility>

namespace pagequilt::test {
namespace {

using table = pq_backend_table;

model* current = nullptr;

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

/// Addresses are far above page handles, so one number can name either kind of memory.
std::uint64_t segment_id(const void* address) { return number(address); }

bool overlap(const std::vector<piece>& some, const std::vector<piece>& others) {
  return std::ranges::any_of(some, [&](const piece& one) {
    return std::ranges::any_of(others, [&](const piece& other) { return one.overlaps(other); });
  });
}

}  // namespace

void clock::join(const clock& other) {
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (std::size_t i = 0; i < other.counts_.size(); ++i) {
    counts_[i] = std::max(counts_[i], other.counts_[i]);
  }
}

void clock::advance(std::size_t stream) {
  counts_.resize(std::max(counts_.size(), stream + 1));
  ++counts_[stream];
}

bool clock::within(const clock& other) const {
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i] > (i < other.counts_.size() ? other.counts_[i] : 0)) return false;
  }
  return true;
}

/// Has `Watch` see the arguments of every call of `Entry` that succeeds.
template <auto Entry, class Watch>
void model::watch(table& watched, Watch /*watcher*/) {
  watched.*Entry = [](pq_driver* driver, int device, auto... arguments) -> pq_result {
    model& self = *current;
    // A probe owns its reservation and its page only for a moment, and gives up after two tries.
    const bool spared = std::exchange(self.release_failed_, false);
    if (self.should_fail && self.should_fail() && !spared) {
      if constexpr (std::is_same_v<decltype(Entry), decltype(&table::range_free)>)
        self.release_failed_ = Entry == &table::range_free;
      if constexpr (std::is_same_v<decltype(Entry), decltype(&table::page_release)>)
        self.release_failed_ = Entry == &table::page_release;
      const bool memory = self.clocks_.size() % 2 == 0;
      return {memory ? PQ_ERROR_OUT_OF_MEMORY : PQ_ERROR_DRIVER, memory ? 2 : 999, "injected"};
    }
    const pq_result result = (self.host_.*Entry)(driver, device, arguments...);
    self.expect(result.status == PQ_SUCCESS || result.status == PQ_ERROR_OUT_OF_MEMORY,
                (std::string("the driver refused ") + result.call).c_str());
    if (result.status == PQ_SUCCESS) Watch{}(self, arguments...);
    return result;
  };
}

void model::watch_memory(table& t) {
  watch<&table::memory_allocate>(t, [](model& m, size_t bytes, void** address) {
    m.memories_[segment_id(*address)] = bytes;
    m.mappings_[number(*address)] = {segment_id(*address), bytes};
  });
  watch<&table::memory_free>(t, [](model& m, void* address) {
    m.check_unused({segment_id(address), 0, UINT64_MAX}, "released while in use");
    m.memories_.erase(segment_id(address));
    m.mappings_.erase(number(address));
  });
  watch<&table::range_reserve>(t, [](model& m, size_t, size_t, void**) { ++m.reservations_; });
  watch<&table::range_free>(t, [](model& m, void*, size_t) { --m.reservations_; });
  watch<&table::page_create>(
      t, [](model& m, size_t bytes, uint32_t, pq_page* page) { m.memories_[*page] = bytes; });
  watch<&table::page_release>(t, [](model& m, pq_page page) {
    m.check_unused({page, 0, UINT64_MAX}, "released while in use");
    m.memories_.erase(page);
  });
  watch<&table::page_map>(t, [](model& m, void* address, size_t bytes, pq_page page) {
    m.mappings_[number(address)] = {page, bytes};
  });
  watch<&table::page_unmap>(t, [](model& m, void* address, size_t bytes) {
    m.check_unused({0, number(address), number(address) + bytes}, "unmapped while in use");
    m.mappings_.erase(number(address));
  });
  watch<&table::set_access>(t, [](model&, void*, size_t, int) {});
}

void model::watch_order(table& t) {
  watch<&table::stream_destroy>(t, [](model& m, pq_stream gone) { m.streams_.erase(gone); });
  watch<&table::event_create>(t, [](model& m, pq_event* event) { m.events_[*event]; });
  watch<&table::event_destroy>(t, [](model& m, pq_event event) { m.events_.erase(event); });
  watch<&table::event_record>(t, [](model& m, pq_event event, pq_stream on) {
    const std::size_t index = m.stream_index(on);
    m.events_[event] = {m.clocks_[index], on, !m.in_free};
  });
  watch<&table::event_record_device>(
      t, [](model& m, pq_event event) { m.events_[event] = {m.all_work(), nullptr, true}; });
  watch<&table::stream_wait>(t, [](model& m, pq_stream waiter, pq_event event) {
    const event_state& awaited = m.events_.at(event);
    m.expect(!awaited.late || awaited.on == waiter, "waited on a late event");
    m.waits += awaited.on != waiter ? 1 : 0;
    m.order(waiter, awaited.covers);
  });
  watch<&table::device_synchronize>(t, [](model& m) {
    m.finish(m.all_work());
    m.known_ = m.finished_;
  });
  t.event_query = [](pq_driver* driver, int device, pq_event event) -> pq_result {
    model& m = *current;
    m.expect(m.host_.event_query(driver, device, event).status == PQ_SUCCESS, "a query failed");
    const clock& covered = m.events_.at(event).covers;
    if (!covered.within(m.finished_)) return {PQ_ERROR_NOT_READY, 600, "event_query"};
    m.known_.join(covered);
    return {};
  };
}

model::model(const table& host, const std::string& backend_settings) : host_(host) {
  current = this;
  table watched = host_;
  watch_memory(watched);
  watch_order(watched);
  device_.emplace(backend(watched, backend_settings));
}

model::~model() { current = nullptr; }

void model::expect(bool holds, const char* violation) {
  if (!holds) violations.emplace_back(violation);
}

std::size_t model::stream_index(pq_stream stream) {
  if (stream == nullptr) stream = gpu().info().legacy_stream;
  const auto [found, added] = streams_.try_emplace(stream, clocks_.size());
  if (added) clocks_.emplace_back();
  return found->second;
}

clock model::queue_work(pq_stream on) {
  const std::size_t index = stream_index(on);
  clocks_[index].advance(index);
  return clocks_[index];
}

void model::order(pq_stream later, const clock& after) {
  const std::size_t index = stream_index(later);
  clocks_[index].join(after);
}

clock model::all_work() const {
  clock all;
  for (const clock& each : clocks_) all.join(each);
  return all;
}

std::vector<piece> model::pieces_of(void* block, std::size_t bytes) {
  const std::uintptr_t end = number(block) + bytes;
  std::vector<piece> pieces{{0, number(block), end}};
  for (std::uintptr_t from = number(block); from < end;) {
    const auto after = mappings_.upper_bound(from);
    if (after == mappings_.begin() ||
        from >= std::prev(after)->first + std::prev(after)->second.bytes) {
      expect(false, "a block is not backed");
      break;
    }
    const auto& [base, mapped] = *std::prev(after);
    const piece next{mapped.memory, from - base, std::min(end - base, mapped.bytes)};
    expect(!overlap({next}, pieces), "a block uses one page twice");
    pieces.push_back(next);
    from = base + next.end;
  }
  return pieces;
}

void model::check_unused(const piece& gone, const char* violation) {
  for (const auto& [block, each] : live_) expect(!overlap(each.pieces, {gone}), violation);
  for (const auto& [block, each] : fixed_) expect(!overlap(each.pieces, {gone}), violation);
  for (const claim& each : captured_) expect(!overlap(each.pieces, {gone}), violation);
  for (const claim& each : freed_) {
    expect(each.work.within(known_) || !overlap(each.pieces, {gone}), violation);
  }
}

void model::on_allocate(void* block, std::size_t bytes, std::optional<pq_stream> on,
                        pq_graph_pool graph, pq_arena arena) {
  const auto pieces = pieces_of(block, bytes);
  for (const auto& [other, each] : live_) {
    expect(!overlap(each.pieces, pieces), "overlaps a live block");
  }
  for (const claim& each : captured_) {
    expect(each.graph == arena || each.open_to == arena || !overlap(each.pieces, pieces),
           "overlaps a graph's memory");
  }
  for (const auto& [other, each] : fixed_) {
    expect(!overlap(each.pieces, pieces) || each.pieces[0].overlaps(pieces[0]),
           "a fixed page moved");
  }
  std::erase_if(freed_, [&](const claim& each) { return each.work.within(known_); });
  clock safe = known_;
  if (on) safe.join(clocks_.at(stream_index(*on)));
  for (const claim& each : freed_) {
    expect(each.work.within(safe) || each.open_to == arena || !overlap(each.pieces, pieces),
           "reused before its dependency finished");
  }
  live_[block] = {pieces};
  if (graph != 0) on_capture(block, graph);
}

void model::on_free(void* block, const clock& work) {
  freed_.push_back({live_.at(block).pieces, work});
  live_.erase(block);
}

void model::on_capture(void* block, pq_graph_pool graph, std::optional<pq_arena> open_to) {
  captured_.push_back({live_.at(block).pieces, {}, graph, open_to});
}

void model::on_release(pq_graph_pool graph, const clock& last_launch) {
  std::erase_if(captured_, [&](const claim& each) {
    if (each.graph == graph) freed_.push_back({each.pieces, last_launch, 0, each.open_to});
    return each.graph == graph;
  });
}

void model::on_fix(void* block, std::size_t bytes) {
  fixed_.emplace(block, claim{pieces_of(block, bytes)});
}

void model::on_unfix(void* block) { fixed_.erase(fixed_.lower_bound(block)); }

std::uint64_t model::held_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [id, bytes] : memories_) total += bytes;
  return total;
}

std::uint64_t model::occupied_bytes() const {
  std::set<std::uint64_t> occupied;
  const auto add = [&](const auto& claims) {
    for (const auto& [block, each] : claims) {
      for (const piece& part : each.pieces) occupied.insert(part.memory);
    }
  };
  add(live_);
  add(fixed_);
  occupied.erase(0);
  std::uint64_t total = 0;
  for (const std::uint64_t id : occupied) total += memories_.at(id);
  return total;
}

std::size_t model::driver_objects() const {
  return memories_.size() + mappings_.size() + reservations_ + events_.size();
}

}  // namespace pagequilt::test
