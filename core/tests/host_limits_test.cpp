#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <map>

#include "os/host.hpp"

namespace pagequilt::core {
namespace {

os::host_limits limits_with(std::map<std::string, std::string> files) {
  std::string root = ::testing::TempDir() + "pagequilt-XXXXXX";
  EXPECT_NE(mkdtemp(root.data()), nullptr);
  files["/proc/meminfo"] = "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 800 kB\n";
  for (const auto& [path, contents] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << contents;
  }
  const os::host_limits limits = os::read_host_limits(root);
  std::filesystem::remove_all(root);
  return limits;
}

TEST(host_limits, are_the_machines_without_a_cgroup_limit) {
  const auto limits =
      limits_with({{"/proc/self/cgroup", "0::/\n"}, {"/sys/fs/cgroup/memory.max", "max\n"}});
  EXPECT_EQ(limits.ram, 1'024'000U);
  EXPECT_EQ(limits.available, 819'200U);
}

TEST(host_limits, take_the_tightest_ancestor_and_count_page_cache_as_available) {
  const auto limits =
      limits_with({{"/proc/self/cgroup", "0::/job/step\n"},
                   {"/sys/fs/cgroup/job/step/memory.max", "900000\n"},
                   {"/sys/fs/cgroup/job/step/cpu.max", "max 100000\n"},
                   {"/sys/fs/cgroup/job/memory.max", "5000\n"},
                   {"/sys/fs/cgroup/job/memory.current", "4000\n"},
                   {"/sys/fs/cgroup/job/memory.stat", "inactive_file 500\nactive_file 20\n"},
                   {"/sys/fs/cgroup/job/cpu.max", "150000 100000\n"}});
  EXPECT_EQ(limits.ram, 5000U);
  EXPECT_EQ(limits.available, 1520U);
  EXPECT_EQ(limits.cpus, 1U);
}

TEST(host_limits, read_version_1_inside_a_container) {
  const auto limits =
      limits_with({{"/proc/self/cgroup", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
                   {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"},
                   {"/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                   {"/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(limits.ram, 7000U);
  EXPECT_EQ(limits.cpus, 1U);
}

}  // namespace
}  // namespace pagequilt::core
