#include "os/host.hpp"

#include <sched.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <locale>

#include "os/shared_library.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace pagequilt::core::os {
namespace {

std::ifstream open_text(const std::string& path) {
  std::ifstream file(path);
  file.imbue(std::locale::classic());
  return file;
}

/// The number after the word `key`, or the file's first. Nothing for "max" or -1.
std::optional<std::uint64_t> number_in(const std::string& path, const std::string& key = "") {
  std::ifstream file = open_text(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  std::int64_t value = 0;
  return file >> value && value >= 0 ? std::optional<std::uint64_t>(value) : std::nullopt;
}

void limit_memory(host_limits& limits, const std::string& group, bool version_2) {
  const auto most = number_in(group + (version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
  // Version 1 writes "no limit" as a number just under 2^63.
  if (!most || *most >= std::uint64_t{1} << 62) return;
  limits.cgroup_memory = std::min(limits.cgroup_memory.value_or(*most), *most);
  const auto used = number_in(group + (version_2 ? "/memory.current" : "/memory.usage_in_bytes"));
  const std::string prefix = version_2 ? "" : "total_";
  const std::uint64_t cache =
      number_in(group + "/memory.stat", prefix + "active_file").value_or(0) +
      number_in(group + "/memory.stat", prefix + "inactive_file").value_or(0);
  limits.ram = std::min(limits.ram, *most);
  limits.available = std::min(limits.available, excess(*most, excess(used.value_or(0), cache)));
}

void limit_cpus(host_limits& limits, const std::string& group, bool version_2) {
  const std::string file = group + (version_2 ? "/cpu.max" : "/cpu.cfs_quota_us");
  const auto quota = number_in(file);
  if (!quota) return;
  const auto period =
      version_2 ? number_in(file, std::to_string(*quota)) : number_in(group + "/cpu.cfs_period_us");
  if (period.value_or(0) == 0) return;
  const std::uint64_t whole = std::max<std::uint64_t>(*quota / *period, 1);
  limits.cgroup_cpus = std::min(limits.cgroup_cpus.value_or(whole), whole);
  limits.cpus = static_cast<unsigned>(std::min<std::uint64_t>(whole, limits.cpus));
}

/// Each line of /proc/self/cgroup is "id:controllers:path". Every ancestor's limits apply too.
void apply_cgroup(host_limits& limits, const std::string& root, const std::string& line) {
  const std::size_t first = line.find(':');
  const std::size_t second = line.find(':', first + 1);
  if (second == std::string::npos) return;
  const std::string controllers = line.substr(first + 1, second - first - 1);
  const bool version_2 = controllers.empty();
  const std::string mount = root + "/sys/fs/cgroup/" + controllers;
  for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
    limit_memory(limits, mount + path, version_2);
    limit_cpus(limits, mount + path, version_2);
    if (path.find('/') == std::string::npos) return;
  }
}

}  // namespace

std::size_t page_bytes() { return static_cast<std::size_t>(getpagesize()); }

host_kind read_host_kind(const std::string& root) {
  host_kind kind;
  if (!std::getline(open_text(root + "/proc/sys/kernel/osrelease"), kind.kernel_release)) {
    utsname system{};
    uname(&system);
    kind.kernel_release = system.release;
  }
  // A container shares the kernel and is given the device; a custom kernel has the device too.
  const std::string release = lower_case(kind.kernel_release);
  kind.wsl2 = release.find("microsoft-standard") != std::string::npos ||
              release.find("wsl2") != std::string::npos || file_exists(root + "/dev/dxg");
  for (const char* sign : {"/.dockerenv", "/run/.containerenv", "/.singularity.d",
                           "/run/secrets/kubernetes.io", "/run/systemd/container"}) {
    // systemd calls WSL itself a container.
    std::string word;
    open_text(root + sign) >> word;
    kind.container = kind.container || (file_exists(root + sign) && word != "wsl");
  }
  return kind;
}

host_limits read_host_limits(const std::string& root) {
  host_limits limits;
  const std::string memory = root + "/proc/meminfo";
  if (const auto total = number_in(memory, "MemTotal:")) limits.ram = *total * 1024;
  if (const auto spare = number_in(memory, "MemAvailable:")) {
    limits.machine_available = limits.available = *spare * 1024;
  }
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  limits.cpus = std::max(1L, known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
  std::ifstream groups = open_text(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) apply_cgroup(limits, root, line);
  return limits;
}

std::optional<int> numa_node(const std::string& pci_address) {
  if (pci_address.empty()) return std::nullopt;
  const auto node = number_in("/sys/bus/pci/devices/" + lower_case(pci_address) + "/numa_node");
  return node ? std::optional(static_cast<int>(*node)) : std::nullopt;
}

}  // namespace pagequilt::core::os
