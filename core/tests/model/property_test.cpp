// Seeded random programs against the model. PAGEQUILT_TEST_SEEDS sets how many run per scenario.
#include <gtest/gtest.h>

#include <cstdlib>

#include "random_program.hpp"

namespace pagequilt::test {
namespace {

class property : public ::testing::TestWithParam<scenario> {};

TEST_P(property, holds) {
  const char* wanted = std::getenv("PAGEQUILT_TEST_SEEDS");
  const unsigned seeds = wanted != nullptr ? std::stoul(wanted) : 6;
  std::uint64_t moves = 0;
  std::uint64_t waits = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    random_program program(GetParam(), seed);
    ASSERT_EQ(program.run(1500), "") << "seed " << seed;
    moves += program.last_stats().pages_moved;
    waits += program.last_stats().stream_waits;
  }
  // The programs must reach what they are meant to test, and options must turn it off.
  const pool_options options(GetParam().pool_options);
  EXPECT_EQ(moves != 0, options.mode != PQ_MODE_PLAIN && options.moves != 0);
  EXPECT_EQ(waits != 0,
            !GetParam().one_stream && options.stream_waits != 0 && options.stream_affinity == 0);
}

INSTANTIATE_TEST_SUITE_P(
    , property,
    ::testing::Values(scenario{"paged", ""}, scenario{"paged_limited", "limit=256MiB"},
                      scenario{"paged_one_stream", "limit=256MiB,slack=0", "", true},
                      scenario{"paged_full_device", "", "host.memory=256MiB"},
                      scenario{"unlimited_slack", "slack=unlimited,limit=512MiB"},
                      scenario{"unlimited_slack_full", "slack=unlimited", "host.memory=384MiB"},
                      scenario{"paged_without_moves", "limit=256MiB,moves=off"},
                      scenario{"paged_without_waits", "limit=256MiB,stream_waits=off"},
                      scenario{"paged_with_affinity", "limit=256MiB,stream_affinity=on"},
                      scenario{"affinity_failing_driver", "limit=256MiB,stream_affinity=on",
                               "host.device_events=0", false, 25},
                      scenario{"plain_with_affinity", "mode=plain,limit=256MiB,stream_affinity=on"},
                      scenario{"paged_bare_backend", "limit=256MiB",
                               "host.stream_ids=0,host.device_events=0"},
                      scenario{"paged_failing_driver", "limit=256MiB", "", false, 25},
                      scenario{"paged_small_blocks", "limit=40MiB", "", false, 0, true},
                      scenario{"few_addresses", "limit=256MiB", "faults.most_addresses=192MiB"},
                      scenario{"vmm_fails_later", "limit=256MiB", "faults.access_fails_after=40"},
                      scenario{"plain_small_blocks", "mode=plain,limit=40MiB", "", false, 0, true},
                      scenario{"plain", "mode=plain"},
                      scenario{"plain_limited", "mode=plain,limit=256MiB"},
                      scenario{"plain_one_stream", "mode=plain", "host.memory=256MiB", true},
                      scenario{"plain_bare_backend", "mode=plain,limit=256MiB",
                               "host.stream_ids=0,host.device_events=0"},
                      scenario{"plain_failing_driver", "mode=plain,limit=256MiB", "", false, 25}),
    [](const auto& tested) { return std::string(tested.param.name); });

}  // namespace
}  // namespace pagequilt::test
