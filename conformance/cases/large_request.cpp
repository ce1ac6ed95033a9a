// pytorch/pytorch#182286 at its real sizes: with 42.49 GiB live and 50 GiB free, requests of 3.48
// and 18 GiB were refused.
#include <array>
#include <deque>

#include "harness/fixture.hpp"

namespace pagequilt::conformance {
namespace {

constexpr std::size_t live_bytes = 43'510 * mib;
constexpr std::array requests{3'564 * mib, 18 * gib};

struct large_request_fixture : fixture {
  large_request_fixture(target& under_test, std::uint64_t seed) : fixture(under_test, seed) {
    need_device_memory(live_bytes + requests.back());
    about_to(hazard::exhaust);
  }

  /// `take` gets and keeps a block, and returns its address.
  void hold_live_bytes(const std::function<void*(std::size_t)>& take) {
    for (std::size_t left = live_bytes; left != 0;) {
      const std::size_t bytes = std::min(left, gib / 2);
      for (const pattern& each : write_large(take(bytes), bytes)) live_.push_back(each);
      left -= bytes;
    }
  }

  void expect_usable(void* block, std::size_t bytes) {
    for (const pattern& each : write_large(block, bytes)) data.check(q, each);
    for (const pattern& each : live_) data.check(q, each);
    EXPECT_TRUE(data.intact(q)) << "with " << format_size(bytes) << " more";
  }

  /// Whether the driver gives this much more in one allocation, or in pages that it trusts.
  static bool driver_has_a_way(const device& on, std::size_t bytes) {
    const auto works = [](const auto& way) { return failure_of(way).status() == PQ_SUCCESS; };
    constexpr std::size_t step = 32 * mib;
    return works([&] { plain_memory(on, bytes).reset(); }) ||
           (on.has(PQ_CAP_VMM | PQ_CAP_VMM_TRUSTED) && works([&] {
              std::deque<page> pages;
              reservation range(on, (bytes / step + 1) * step);
              for (std::size_t offset = 0; offset < bytes; offset += step) {
                range.map(offset, step, pages.emplace_back(on, step, 0U).get());
              }
            }));
  }

  /// The pool serves each request, or else there was no way to, and it blames the driver.
  void expect_pool_to_cope(const device& on) {
    const pool from(on);
    std::vector<buffer> blocks;
    hold_live_bytes([&](std::size_t bytes) { return blocks.emplace_back(from, bytes, q).data(); });
    for (const std::size_t bytes : requests) {
      try {
        expect_usable(buffer(from, bytes, q).data(), bytes);
      } catch (const out_of_memory& why) {
        EXPECT_EQ(why.report().cause, PQ_OOM_DRIVER_REFUSED) << why.what();
        from.trim();
        EXPECT_FALSE(driver_has_a_way(on, bytes)) << why.what();
      }
    }
  }

 private:
  std::vector<pattern> live_;
};

CASE_WITH(large_request_fixture, driver, reports, grants_18_gib_beside_42, full, "MEM-3") {
  std::deque<plain_memory> blocks;
  hold_live_bytes([&](std::size_t bytes) { return blocks.emplace_back(gpu, bytes).get(); });
  for (const std::size_t bytes : requests) expect_usable(plain_memory(gpu, bytes).get(), bytes);
}

CASE_WITH(large_request_fixture, library, reports, serves_18_gib_beside_42, full, "") {
  expect_pool_to_cope(gpu);
}

CASE_WITH(large_request_fixture, library, reports, serves_18_gib_when_refused, full, "") {
  expect_pool_to_cope(tested.under("wsl2-blackwell"));
}

}  // namespace
}  // namespace pagequilt::conformance
