// HIP on AMD: libamdhip64, found at run time. Whatever has changed between releases is chosen by
// the library's own version.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <thread>
#include <vector>

#include "instance.hpp"

namespace pagequilt::hip {
namespace {

constexpr int release(int major, int minor) { return major * 10'000'000 + minor * 100'000; }

/// The fields that matter of hipDeviceProp_t as ROCm 5 lays it out, with room to spare.
struct first_properties {
  std::array<char, 256> name;
  std::size_t total_bytes;
  std::array<char, 132> skipped;
  std::array<char, 256> architecture;
  int integrated;
  std::array<char, 2048> rest;
};

#ifdef PAGEQUILT_CHECK_HIP_ABI
#if HIP_VERSION_MAJOR == 5
static_assert(offsetof(first_properties, total_bytes) ==
                  offsetof(hipDeviceProp_t, totalGlobalMem) &&
              offsetof(first_properties, architecture) == offsetof(hipDeviceProp_t, gcnArchName) &&
              offsetof(first_properties, integrated) == offsetof(hipDeviceProp_t, integrated));
#endif
#if HIP_VERSION >= 50'300'000
static_assert(sizeof(page_properties) == sizeof(hipMemAllocationProp) &&
              offsetof(page_properties, type) == offsetof(hipMemAllocationProp, type) &&
              offsetof(page_properties, location) == offsetof(hipMemAllocationProp, location) &&
              offsetof(page_properties, rdma_capable) ==
                  offsetof(hipMemAllocationProp, allocFlags.gpuDirectRDMACapable));
#endif

// Fails to compile if the headers declare a call otherwise than runtime.hpp does.
#define PAGEQUILT_CHECK(call, ...) \
  static_assert(sizeof(static_cast<hipError_t (*)(__VA_ARGS__)>(&::call)) != 0);
PAGEQUILT_HIP_CALLS(PAGEQUILT_CHECK)
PAGEQUILT_CHECK(hipStreamWriteValue64, hipStream_t, void*, std::uint64_t, unsigned)
PAGEQUILT_CHECK(hipStreamWaitValue64, hipStream_t, void*, std::uint64_t, unsigned, std::uint64_t)
#undef PAGEQUILT_CHECK
#endif

/// PyTorch brings its own, under a name of its own. Streams mean nothing to a second copy.
std::string library_in_process() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* found) {
        const std::string_view name = module->dlpi_name;
        if (!name.substr(name.rfind('/') + 1).starts_with("libamdhip64")) return 0;
        *static_cast<std::string*>(found) = name;
        return 1;
      },
      &path);
  return path;
}

/// Where pip's packages keep a runtime, if this plug-in is in pagequilt/lib/pagequilt beside them.
/// They come first, because PyTorch will load that copy.
std::vector<std::string> pip_folders() {
  Dl_info plug_in{};
  if (dladdr(reinterpret_cast<void*>(&pq_backend_entry), &plug_in) == 0) return {};
  const auto folder = std::filesystem::path(plug_in.dli_fname).lexically_normal().parent_path();
  if (!folder.native().ends_with("/pagequilt/lib/pagequilt")) return {};
  const auto packages = folder.parent_path().parent_path().parent_path();
  return {packages / "torch/lib/", packages / "_rocm_sdk_core/lib/"};
}

std::vector<std::string> candidates() {
  if (const std::string loaded = library_in_process(); !loaded.empty()) return {loaded};
  const char* root = std::getenv("ROCM_PATH");
  std::vector<std::string> folders = pip_folders();
  folders.insert(folders.end(), {"", std::string(root != nullptr ? root : "/opt/rocm") + "/lib/"});
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    // ROCm 6.0 has a ".5" too, so the newest goes first.
    for (const char* suffix : {".7", ".6", ".5", ""})
      paths.push_back(folder + "libamdhip64.so" + suffix);
  }
  return paths;
}

void* open_library(std::string& path, std::string& reason) {
  reason =
      "no HIP runtime is installed (no libamdhip64.so on the library path, in ROCM_PATH or among "
      "pip's packages)";
  for (const std::string& each : candidates()) {
    if (void* library = dlopen(each.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) {
      path = each;
      return library;
    }
    const std::string why = dlerror();
    if (!why.starts_with(each + ": cannot open"))
      reason = each + " is there but does not load (" + why + ")";
  }
  return nullptr;
}

template <class Function>
bool resolve(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

/// Returns the name of a call that is missing, or null.
const char* resolve_all(void* library, runtime& api) {
  const char* missing = nullptr;
  const auto optional = [&](auto& entry) { return resolve(library, entry.name, entry.function); };
  const auto required = [&](auto& entry) { missing = optional(entry) ? missing : entry.name; };
#define PAGEQUILT_RESOLVE(call, ...) required(api.call##_);
  PAGEQUILT_HIP_CALLS(PAGEQUILT_RESOLVE)
#undef PAGEQUILT_RESOLVE
  required(api.hipMemGetAllocationGranularity_);
  required(api.hipMemCreate_);
  required(api.hipStreamWriteValue64_);
  required(api.hipStreamWaitValue64_);
  required(api.hipDeviceGetAttribute_);
  required(api.hipPointerGetAttribute_);
  optional(api.hipLaunchHostFunc_);
  optional(api.hipStreamGetDevice_);
  optional(api.hipStreamGetId_);
  resolve(library, "hipGetStreamDeviceId", api.hipGetStreamDeviceId_);
  const bool described =
      resolve(library, "hipGetDevicePropertiesR0000", api.hipGetDeviceProperties_) ||
      resolve(library, "hipGetDeviceProperties", api.hipGetDeviceProperties_);
  return described ? missing : "hipGetDeviceProperties";
}

using async_function = int(void (*)(void*), void*);

/// Waits, for a second at most, until the runtime's thread has done the jobs that are due. From 7.2
/// these free destroyed streams, which corrupts the heap if the runtime's teardown has begun.
void await_runtimes_thread(async_function& run_on_it) {
  static std::atomic<int> calls = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  // The first call may overtake new jobs, but the thread does those before the second.
  for (const int wanted : {1, 2}) {
    if (run_on_it([](void*) { ++calls; }, nullptr) != 0) return;
    while (calls < wanted && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

/// Exit handlers run last to first, so this one runs just before those of the runtime.
void prepare_for_exit(void* library, int version) {
  static async_function* run_on_thread = nullptr;
  static const pid_t has_the_thread = getpid();
  if (version >= release(7, 2)) resolve(library, "hsa_amd_async_function", run_on_thread);
  std::atexit([] {
    if (run_on_thread != nullptr && getpid() == has_the_thread)
      await_runtimes_thread(*run_on_thread);
    runtime_has_gone = true;
  });
}

/// As the runtime reads its own switches.
bool switched_on(const char* variable, bool otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : text == std::string_view("true") || std::atoi(text) != 0;
}

/// docs/hip.md lists each.
void note_differences(runtime& api) {
  api.capabilities |= PQ_CAP_CAPTURE_SPANS_DEVICES | PQ_CAP_MAPPING_WAITS | PQ_CAP_ONE_PAGE_SIZE;
  api.events_need_their_stream = true;
  api.streams_wait_for_words =
      switched_on("AMD_DIRECT_DISPATCH", true) && !switched_on("GPU_STREAMOPS_CP_WAIT", false);
  api.broken_captures_persist = true;
  api.remembers_freed_ranges = api.version < release(7, 2);
  api.unloading_trips_on_pages = api.version < release(7, 2);
  api.unmapping_leaks = api.version >= release(7, 0);
  if (api.version < release(6, 4))
    api.without_vmm = "before 6.4, ROCm maps nothing or pins as much RAM as is reserved; update it";
  if (api.without_vmm == nullptr) api.capabilities |= PQ_CAP_VMM | PQ_CAP_EXPORTABLE_PAGES;
  if (api.version >= release(7, 1) && api.hipStreamGetId_.function != nullptr)
    api.capabilities |= PQ_CAP_STREAM_IDS;
  api.errors_persist = api.version >= release(7, 0);
  api.aligns_reservations = false;
  api.detects_overlapping_pins = false;
  api.imports_by_address = api.version < release(7, 1);
  api.ipc_open_flags = api.version >= release(6, 0) ? 1 : 0;
}

}  // namespace

std::optional<runtime> load_runtime(std::string& reason) {
  std::string path;
  const bool loaded_here = library_in_process().empty();
  void* library = open_library(path, reason);
  if (library == nullptr) return std::nullopt;
  runtime api;
  hipError_t (*get_version)(int*) = nullptr;
  if (!resolve(library, "hipRuntimeGetVersion", get_version) ||
      get_version(&api.version) != hipSuccess || api.version == 0) {
    reason = path + " is a stub, not a HIP runtime; take it off the library path";
    return std::nullopt;
  }
  if (loaded_here) prepare_for_exit(library, api.version);
  if (api.version < release(5, 2) || api.version >= release(8, 0)) {
    reason = path + " is HIP " + std::to_string(api.version / release(1, 0)) + "." +
             std::to_string(api.version % release(1, 0) / release(0, 1)) +
             ", and this backend serves 5.2 to 7; update " +
             (api.version < release(5, 2) ? "ROCm" : "pagequilt");
    return std::nullopt;
  }
  if (const char* missing = resolve_all(library, api)) {
    reason = path + " lacks " + missing;
    return std::nullopt;
  }
  note_differences(api);
  resolve(library, "hsa_init", api.hsa_init_);
  if (dlsym(library, "pq_stand_in") != nullptr) api.capabilities |= PQ_CAP_SIMULATED;
  if (dlsym(RTLD_DEFAULT, "pq_emulator") != nullptr)
    api.capabilities |= PQ_CAP_SIMULATED | PQ_CAP_EMULATED;
  reason.clear();
  return api;
}

std::string explain_no_device(hipError_t code) {
  // ROCm 5 says "invalid device" where there is none.
  if (code != hipSuccess && code != hipErrorNoDevice && code != hipErrorInvalidDevice) {
    return "hipGetDeviceCount failed with code " + std::to_string(code);
  }
  const std::string none = "the HIP runtime sees no device; ";
  const bool hidden = std::getenv("HIP_VISIBLE_DEVICES") != nullptr ||
                      std::getenv("CUDA_VISIBLE_DEVICES") != nullptr ||
                      std::getenv("ROCR_VISIBLE_DEVICES") != nullptr;
  if (!hidden && access("/dev/kfd", F_OK) != 0)
    return none + "there is no /dev/kfd, so the amdgpu driver is not loaded or not passed in";
  if (!hidden && access("/dev/kfd", R_OK | W_OK) != 0)
    return none + "this user may not open /dev/kfd: join the group 'render'";
  return none + "check rocminfo, and HIP_, CUDA_ and ROCR_VISIBLE_DEVICES";
}

hipError_t describe_device(const runtime& api, int device, pq_device_info& info) {
  first_properties found{};
  if (const hipError_t code = api.hipGetDeviceProperties_(&found, device); code != hipSuccess)
    return code;
  std::snprintf(info.name, sizeof info.name, "%.127s", found.name.data());
  // "gfx942:sramecc+:xnack-"
  std::sscanf(found.architecture.data(), "%31[^:]", info.architecture);
  info.total_bytes = found.total_bytes;
  info.capabilities = api.capabilities | (found.integrated != 0 ? PQ_CAP_INTEGRATED : 0) |
                      (has_rdma_pages(api, device) ? PQ_CAP_RDMA_PAGES : 0);
  return hipSuccess;
}

bool has_rdma_pages(const runtime& api, int device) {
  constexpr int rdma_with_vmm = 94;  // hipDeviceAttributeGPUDirectRDMAWithHipVMMSupported
  int answer = 0;
  return api.version >= release(7, 13) &&
         !failed(instance(api, 0).call(&runtime::hipDeviceGetAttribute_, &answer, rdma_with_vmm,
                                       device)) &&
         answer != 0;
}

page_properties properties_of_page(int device, std::uint32_t flags) {
  const bool exportable = (flags & PQ_PAGE_EXPORTABLE) != 0;
  return {hipMemAllocationTypePinned,
          exportable ? hipMemHandleTypePosixFileDescriptor : hipMemHandleTypeNone,
          {hipMemLocationTypeDevice, device},
          nullptr,
          0,
          static_cast<std::uint8_t>((flags & PQ_PAGE_RDMA) != 0),
          0};
}

}  // namespace pagequilt::hip
