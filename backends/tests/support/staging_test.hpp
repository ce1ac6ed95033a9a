#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "support/device_test.hpp"

namespace pagequilt::test {

/// No two nearby bytes agree by shifting, and none is zero.
inline std::vector<char> some_bytes(std::size_t count, std::uint32_t seed = 1) {
  std::vector<char> bytes(count);
  constexpr std::size_t period = 65'521;
  for (std::size_t i = 0; i < std::min(count, period); ++i) {
    bytes[i] = static_cast<char>((seed + static_cast<std::uint32_t>(i)) * 0x9E3779B1U >> 24 | 1U);
  }
  for (std::size_t i = period; i < count; i += period) {
    std::memcpy(&bytes[i], bytes.data(), std::min(period, count - i));
  }
  return bytes;
}

/// Reads device memory with the driver's own copy.
inline std::vector<char> read_back(const stream& on, const void* from, std::size_t count) {
  std::vector<char> bytes(count);
  on.copy(bytes.data(), from, count);
  on.synchronize();
  return bytes;
}

/// Sends bytes from either side of each seam, in one copy, to the device and back.
inline ::testing::AssertionResult crosses_its_seams(const device& on,
                                                    const staging_buffer& staged) {
  constexpr std::size_t side = 1001;
  const stream queue(on);
  const buffer block(pool(on), 2 * side, queue.get());
  const auto segments = staged.segments();
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const auto sent = some_bytes(2 * side, i);
    const std::size_t offset = i == 0 ? 0 : segments[i].offset - side;
    void* before =
        i == 0 ? segments[0].host : at(segments[i - 1].host, segments[i - 1].bytes - side);
    void* after = at(segments[i].host, i == 0 ? side : 0);
    queue.copy(block.data(), sent.data(), sent.size());
    staged.from_device(offset, block.data(), sent.size(), queue.get());
    queue.copy(block.data(), some_bytes(2 * side, 99).data(), sent.size());
    staged.to_device(block.data(), offset, sent.size(), queue.get());
    if (read_back(queue, block.data(), sent.size()) != sent ||
        std::memcmp(before, sent.data(), side) != 0 || std::memcmp(after, &sent[side], side) != 0) {
      return ::testing::AssertionFailure() << "wrong bytes around offset " << offset;
    }
  }
  return ::testing::AssertionSuccess();
}

/// "whole:1 segmented:0", with vendor codes, and "-" for a rung that was skipped.
inline std::string history(const std::vector<pq_staging_attempt>& attempts) {
  std::string text;
  for (const pq_staging_attempt& each : attempts) {
    text.append(text.empty() ? "" : " ").append(pq_rung_name(each.rung)).append(":");
    text.append(each.skipped != 0 ? "-" : std::to_string(each.vendor_code));
  }
  return text;
}

}  // namespace pagequilt::test
