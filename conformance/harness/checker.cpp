#include "harness/checker.hpp"

#include <stdexcept>
#include <utility>

#include "kernels/cpu_kernels.hpp"

namespace pagequilt::conformance {
namespace {

using word = std::uint64_t;
constexpr std::size_t most_checks = 4096;

word* words_of(const pattern& range) { return static_cast<word*>(range.address); }
word count_of(const pattern& range) { return range.bytes / sizeof(word); }

::testing::AssertionResult wrong(const char* who, const pattern& expected, word matches,
                                 word times) {
  return ::testing::AssertionFailure()
         << who << " found " << matches << " of " << count_of(expected) * times
         << " words right in the " << expected.bytes << " bytes at " << expected.address;
}

}  // namespace

void cpu_writes(const pattern& chosen) {
  write_words(words_of(chosen), count_of(chosen), chosen.first);
}

::testing::AssertionResult cpu_sees(const pattern& expected) {
  const word matches = count_words(words_of(expected), count_of(expected), expected.first);
  return matches == count_of(expected) ? ::testing::AssertionSuccess()
                                       : wrong("the CPU", expected, matches, 1);
}

checker::checker(target& tested, const device& on, std::uint64_t seed)
    : device_(on),
      kernels_(tested.kernels_for(on)),
      where_{sizeof where_, &on.backend().table(), on.backend().driver(), on.index()},
      random_(seed),
      counters_(on, most_checks * sizeof(word)) {
  // A driver may wait for the whole device at a kernel's first launch, which must not meet a stall.
  const stream queue(on);
  check(queue.get(), write(queue.get(), at(counters_.get(), sizeof(word)), sizeof(word)));
  checks_.clear();
  queue.synchronize();
  clear(queue.get(), most_checks);
}

void checker::clear(pq_stream on, std::size_t counters) {
  const std::vector<word> zeros(counters);
  device_.call(&table::copy, counters_.get(), zeros.data(), counters * sizeof(word), on);
  device_.call(&table::stream_synchronize, on);
}

pattern checker::write(pq_stream on, void* address, std::size_t bytes) {
  const pattern made{address, bytes, random_()};
  write(on, made);
  return made;
}

void checker::write(pq_stream on, const pattern& chosen) {
  pagequilt::check(kernels_.write(&where_, on, words_of(chosen), count_of(chosen), chosen.first));
}

pattern checker::write_on_cpu(void* address, std::size_t bytes) {
  const pattern made{address, bytes, random_()};
  cpu_writes(made);
  return made;
}

void checker::check(pq_stream on, const pattern& expected) {
  if (checks_.size() == most_checks) throw std::length_error("too many checks are open");
  word* counter = static_cast<word*>(counters_.get()) + checks_.size();
  checks_.push_back(expected);
  pagequilt::check(
      kernels_.count(&where_, on, words_of(expected), count_of(expected), expected.first, counter));
}

::testing::AssertionResult checker::intact(pq_stream on, std::uint64_t times) {
  if (checks_.empty()) return ::testing::AssertionFailure() << "nothing was checked";
  std::vector<word> matches(checks_.size());
  device_.call(&table::stream_synchronize, on);
  device_.call(&table::copy, matches.data(), counters_.get(), matches.size() * sizeof(word), on);
  device_.call(&table::stream_synchronize, on);
  const std::vector<pattern> done = std::exchange(checks_, {});
  clear(on, done.size());
  for (std::size_t i = 0; i < done.size(); ++i) {
    if (matches[i] != count_of(done[i]) * times) {
      return wrong("a kernel", done[i], matches[i], times)
             << " (check " << i + 1 << " of " << done.size() << ")";
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult checker::holds(pq_stream on, const pattern& expected) {
  check(on, expected);
  return intact(on);
}

}  // namespace pagequilt::conformance
