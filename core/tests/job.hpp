// A program for the tests that make one step of the pool fail at a time.
#pragma once

#include <deque>
#include <random>

#include "support/device_test.hpp"

namespace pagequilt::test {

inline thread_local bool in_call_of_pool = false;

/// Only one step fails, so a call of the pool that fails must work when it is repeated.
template <class Call>
void twice(Call call) {
  in_call_of_pool = true;
  const pq_status status = call() == PQ_SUCCESS ? PQ_SUCCESS : call();
  in_call_of_pool = false;
  check(status);
}

/// Replays one short trace on three streams, of which the first is stalled for a while. Its own
/// calls go past the faults, so that only the pool's fail.
class job {
 public:
  job(const device& direct, const pool& from, std::size_t unit)
      : pool_(from), unit_(unit), cells_(direct), handover_(direct) {
    while (streams_.size() < 3) streams_.emplace_back(direct);
  }

  void run() {
    for (const int i : {0, 1})
      twice([&] { return pq_stream_attach(pool_.get(), streams_[i].get()); });
    std::optional<stall> stuck;
    for (int step = 0; step < 48; ++step) {
      if (step == 16) stuck.emplace(streams_[0]);
      if (step == 24) stuck.reset();
      if (step == 36) twice([&] { return pq_pool_trim(pool_.get(), 0); });
      random_() % 10 >= live_.size() ? allocate() : free();
      ASSERT_EQ(pq_pool_validate(pool_.get()), PQ_SUCCESS) << pq_last_error();
    }
    while (!live_.empty()) free();
    for (const int i : {0, 1})
      twice([&] { return pq_stream_detach(pool_.get(), streams_[i].get()); });
    cells_.device().synchronize();
    for (const auto& [read, written] : readings_) ASSERT_EQ(*read, written);
  }

 private:
  struct block {
    void* data;
    std::size_t bytes;
    std::size_t stream;
    std::uint64_t stamp;
  };

  template <class Visit>
  static void for_each_stamp(const block& of, Visit visit) {
    for (std::size_t offset = 0; offset < of.bytes; offset += 2 * mib) {
      visit(at(of.data, offset), of.stamp + offset);
    }
  }

  void allocate() {
    block made{nullptr, (1 + random_() % (random_() % 4 == 0 ? 3 : 32)) * unit_, random_() % 3,
               random_()};
    pq_stream on = streams_[made.stream].get();
    twice([&] { return pq_allocate(pool_.get(), made.bytes, on, &made.data); });
    for_each_stamp(made, [&](void* word, std::uint64_t value) { cells_.write(on, word, value); });
    live_.push_back(made);
  }

  void free() {
    std::swap(live_[random_() % live_.size()], live_.back());
    const block gone = live_.back();
    live_.pop_back();
    const stream& reader = streams_[random_() % 3];
    handover_.record(streams_[gone.stream].get());
    reader.wait(handover_);
    for_each_stamp(gone, [&](void* word, std::uint64_t value) {
      readings_.emplace_back(&cells_.read(reader.get(), word), value);
    });
    pq_stream on = reader.get();
    if (const auto way = random_() % 8; way == 0) {
      on = no_stream;
    } else if (way < 3) {
      twice([&] { return pq_record_stream(pool_.get(), gone.data, reader.get()); });
      on = streams_[gone.stream].get();
    }
    twice([&] { return pq_free(pool_.get(), gone.data, on); });
  }

  const pool& pool_;
  std::size_t unit_;
  std::mt19937_64 random_{7};
  std::deque<stream> streams_;
  words cells_;
  event handover_;
  std::vector<block> live_;
  std::vector<std::pair<const std::uint64_t*, std::uint64_t>> readings_;
};

}  // namespace pagequilt::test
