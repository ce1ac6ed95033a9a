#include "doctor/hazards.hpp"

#include <pagequilt/units.hpp>

#include <algorithm>

namespace pagequilt::cli {
namespace {

void add_device_hazards(const device_findings& device, std::vector<hazard>& to) {
  const auto vmm = std::ranges::find(device.features, "vmm", &feature::name);
  if (vmm != device.features.end() && vmm->works == false) {
    to.push_back(
        {"vmm_broken", "VMM is claimed and fails. Do not turn it on in other libraries either."});
  }
  const std::uint64_t total = device.info.total_bytes;
  const std::uint64_t used = total - device.free_bytes.value_or(total);
  // A context alone takes several hundred MiB.
  if (used > std::max(total / 10, gib) && (device.info.capabilities & PQ_CAP_INTEGRATED) == 0) {
    to.push_back({"device_in_use", format_size(used) + " of the device is in use already."});
  }
}

}  // namespace

std::vector<hazard> hazards_of(const findings& found) {
  const pq_platform& platform = found.platform;
  std::vector<hazard> all;
  if (platform.wddm != 0) {
    all.push_back({"wsl2_spill",
                   "Past a full device, Windows spills into system RAM. Pools stop before that."});
    all.push_back({"wsl2_commit_limit",
                   "GPU memory counts against the Windows commit limit: keep a large page file."});
    all.push_back(
        {"wsl2_pinning", "WSL2 may pin under 1 GiB in all: give staging buffers a minimum size."});
  }
  if (platform.integrated != 0) {
    all.push_back(
        {"shared_ram", "The GPU shares RAM with the host, and counts the page cache as used."});
  }
  const std::string kernel = platform.kernel_release;
  if (kernel.starts_with("6.11.") || kernel.starts_with("6.11-")) {
    all.push_back({"linux_6_11",
                   "On Linux 6.11 a pin of 2 GiB or more can lose that RAM. Staging avoids them."});
  }
  if (const auto most = known(platform.cgroup_memory_bytes)) {
    all.push_back(
        {"cgroup_memory", "Pinned memory counts against the cgroup's " + format_size(*most) + "."});
  }
  for (const device_findings& each : found.devices) add_device_hazards(each, all);
  return all;
}

}  // namespace pagequilt::cli
