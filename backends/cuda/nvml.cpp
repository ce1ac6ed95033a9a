// NVML's header is not among those that the backend needs, so the few calls are declared here.
// Each returns 0 on success.
#include "nvml.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <exception>
#include <string>
#include <vector>

#include "vendor_library.hpp"

namespace pagequilt::cuda {
namespace {

/// nvmlProcessInfo_v2_t. Under WDDM `bytes` is always all ones.
struct process_entry {
  unsigned pid;
  unsigned long long bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr unsigned most_processes = 1024;

template <class... Arguments>
bool call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

void* start_nvml() {
  std::string ignored;
  void* library = load_vendor_library("libnvidia-ml.so.1", ignored);
  return library != nullptr && call(library, "nvmlInit_v2") ? library : nullptr;
}

}  // namespace

void ask_nvml(const char* pci_address, pq_device_usage& usage) noexcept try {
  static void* const nvml = start_nvml();
  if (nvml == nullptr) return;
  call(nvml, "nvmlSystemGetDriverVersion", &usage.driver_release[0],
       unsigned{sizeof usage.driver_release});
  void* device = nullptr;
  std::vector<process_entry> processes(most_processes);
  unsigned count = most_processes;
  if (!call(nvml, "nvmlDeviceGetHandleByPciBusId_v2", pci_address, &device) ||
      !call(nvml, "nvmlDeviceGetComputeRunningProcesses_v2", device, &count, processes.data())) {
    return;
  }
  processes.resize(count);
  // In a container the ids may be the host's, and then none matches.
  for (const process_entry& each : processes) {
    if (each.pid == static_cast<unsigned>(getpid())) usage.process_bytes = each.bytes;
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the figures stay unknown
}

}  // namespace pagequilt::cuda
