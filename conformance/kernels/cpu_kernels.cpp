#include "kernels/cpu_kernels.hpp"

#include <memory>
#include <utility>

namespace pagequilt::conformance {

void write_words(std::uint64_t* words, std::uint64_t count, std::uint64_t first) {
  for (std::uint64_t i = 0; i < count; ++i) words[i] = (first + i) * PQ_PATTERN_FACTOR;
}

std::uint64_t count_words(const std::uint64_t* words, std::uint64_t count, std::uint64_t first) {
  std::uint64_t matches = 0;
  for (std::uint64_t i = 0; i < count; ++i) {
    matches += words[i] == (first + i) * PQ_PATTERN_FACTOR ? 1 : 0;
  }
  return matches;
}

bool is_captured(const pq_kernel_target& on, pq_stream stream) {
  pq_capture_state state = PQ_CAPTURE_NONE;
  std::uint64_t id = 0;
  on.table->capture_state(on.driver, on.device, stream, &state, &id);
  return state == PQ_CAPTURE_ACTIVE;
}

pq_result enqueue(const pq_kernel_target& on, pq_stream stream, std::function<void()> work) {
  struct task {
    std::function<void()> work;
    bool captured;
  };
  const auto run = [](void* argument) {
    auto* own = static_cast<task*>(argument);
    const std::unique_ptr<task> finished(own->captured ? nullptr : own);
    own->work();
  };
  task* queued = std::make_unique<task>(task{std::move(work), is_captured(on, stream)}).release();
  const pq_result result = on.table->stream_call(on.driver, on.device, stream, run, queued);
  const std::unique_ptr<task> refused(result.status != PQ_SUCCESS ? queued : nullptr);
  return result;
}

const pq_kernel_table& cpu_kernels() {
  static const pq_kernel_table table{
      sizeof(pq_kernel_table),
      PQ_KERNELS_VERSION,
      "cpu",
      nullptr,
      [](const pq_kernel_target* on, pq_stream stream, uint64_t* words, uint64_t count,
         uint64_t first) {
        return enqueue(*on, stream, [=] { write_words(words, count, first); });
      },
      [](const pq_kernel_target* on, pq_stream stream, const uint64_t* words, uint64_t count,
         uint64_t first, uint64_t* matches) {
        return enqueue(*on, stream, [=] { *matches += count_words(words, count, first); });
      },
      nullptr,
      nullptr};
  return table;
}

}  // namespace pagequilt::conformance
