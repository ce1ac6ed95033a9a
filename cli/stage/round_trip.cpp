#include "stage/round_trip.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>
#include <vector>

#include "progress.hpp"

namespace pagequilt::cli {
namespace {

/// Odd, so that windows start and end in the middle of pages and words.
constexpr std::size_t window_bytes = 96 * mib + 4099;

/// Calls `visit(host bytes, their offset)` for each stretch of the range between seams.
template <class Visit>
void for_each_stretch(const std::vector<pq_staging_segment>& segments, std::size_t begin,
                      std::size_t end, Visit visit) {
  for (const pq_staging_segment& each : segments) {
    const std::size_t from = std::max(begin, each.offset);
    const std::size_t to = std::min(end, each.offset + each.bytes);
    if (from >= to) continue;
    visit(std::span(static_cast<std::uint8_t*>(each.host) + (from - each.offset), to - from), from);
  }
}

/// Never zero, and different for any shift that a wrong copy is likely to make.
std::uint8_t pattern(std::size_t offset) {
  return static_cast<std::uint8_t>(static_cast<std::uint32_t>(offset) * 0x9E3779B1U >> 24 | 1U);
}

template <class Copy>
double timed(const stream& queue, Copy copy) {
  const auto start = std::chrono::steady_clock::now();
  copy();
  queue.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

round_trip_result round_trip(const device& on, const staging_buffer& staged) {
  const auto segments = staged.segments();
  const std::size_t size = staged.size();
  const stream queue(on);
  const buffer window(pool(on), std::min(window_bytes, size), queue.get());
  progress_line progress;
  round_trip_result result;
  for (std::size_t begin = 0, end = 0; begin < size && !result.wrong_offset; begin = end) {
    end = std::min(begin + window_bytes, size);
    if (end != size && std::ranges::count(segments, end, &pq_staging_segment::offset) != 0) --end;
    for_each_stretch(segments, begin, end, [](std::span<std::uint8_t> bytes, std::size_t offset) {
      for (std::uint8_t& each : bytes) each = pattern(offset++);
    });
    result.to_device_seconds +=
        timed(queue, [&] { staged.to_device(window.data(), begin, end - begin, queue.get()); });
    for_each_stretch(segments, begin, end, [](std::span<std::uint8_t> bytes, std::size_t) {
      std::memset(bytes.data(), 0, bytes.size());
    });
    result.from_device_seconds +=
        timed(queue, [&] { staged.from_device(begin, window.data(), end - begin, queue.get()); });
    for_each_stretch(segments, begin, end, [&](std::span<std::uint8_t> bytes, std::size_t offset) {
      std::uint8_t differences = 0;
      for (std::size_t i = 0; i < bytes.size(); ++i) differences |= bytes[i] ^ pattern(offset + i);
      for (std::size_t i = 0; differences != 0 && !result.wrong_offset; ++i) {
        if (bytes[i] != pattern(offset + i)) result.wrong_offset = offset + i;
      }
    });
    if (progress.due()) progress.show(fmt::format("verifying {}%", end * 100 / size));
  }
  return result;
}

}  // namespace pagequilt::cli
