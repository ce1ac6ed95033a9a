// Facts about this machine, as far as this process may use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace pagequilt::core::os {

std::size_t page_bytes();
std::string kernel_release();

struct host_limits {
  /// The machine's RAM, or the tightest cgroup limit.
  std::uint64_t ram = UINT64_MAX;
  /// What could be had now, counting reclaimable page cache.
  std::uint64_t available = UINT64_MAX;
  /// By affinity and by cgroup quota; at least 1.
  unsigned cpus = 1;
};

/// `root` stands in for "/" in tests.
host_limits read_host_limits(const std::string& root = "");

/// The NUMA node of a PCI device, if the system says.
std::optional<int> numa_node(const std::string& pci_address);

}  // namespace pagequilt::core::os
