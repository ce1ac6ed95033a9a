// For libFuzzer: every parser of ours that C++ has. ci/fuzz runs it.
#include <sys/mman.h>
#include <unistd.h>
#include <pagequilt/pagequilt.hpp>

#include <cstdlib>
#include <set>

#include "trace/trace.hpp"

namespace {

/// Whatever a reader accepts must be safe to replay.
void read_as_trace(const std::string& input) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, input.data(), input.size(), 0) != std::ssize(input))
    std::abort();
  try {
    const auto opened = pagequilt::cli::open_trace("/proc/self/fd/" + std::to_string(file));
    std::set<std::size_t> live;
    std::size_t slots = 0;
    std::uint32_t streams = 0;
    while (const auto step = opened->next()) {
      const bool fits =
          step->allocates ? live.insert(step->slot).second : live.erase(step->slot) == 1;
      if (!fits || step->slot > slots || step->stream > streams) std::abort();
      slots = std::max(slots, step->slot + 1);
      streams = std::max(streams, step->stream + 1);
    }
  } catch (const pagequilt::cli::bad_input&) {
    return;
  }
}

void read_as_options(const std::string& input) {
  const auto expect_a_verdict = [](pq_status status) {
    if (status != PQ_SUCCESS && status != PQ_ERROR_INVALID_ARGUMENT) std::abort();
  };
  pagequilt::pool_options options;
  std::uint64_t bytes = 0;
  expect_a_verdict(pq_pool_options_parse(&options, input.c_str()));
  expect_a_verdict(pq_parse_size(input.c_str(), &bytes));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string input(data, data + size);
  read_as_trace(input);
  read_as_options(input);
  return 0;
}
