// CUDA's and HIP's module calls have the same shape, so one launcher serves both, and it needs
// neither's headers.
#include "kernels/gpu_kernels.hpp"

#include <dlfcn.h>
#include <pagequilt/error.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernels/images.hpp"

namespace pagequilt::conformance {
namespace {

/// amd.hip has the same number.
constexpr unsigned threads_in_a_block = 256;
constexpr std::uint64_t most_blocks = 2048;

struct vendor {
  void* library;
  const char* load_call;
  const char* find_call;
  const char* launch_call;
  /// `enter` makes a device current, and returns what `leave` needs to undo that.
  int (*enter)(int device);
  void (*leave)(int entered);
  /// To be tried in turn.
  std::vector<std::pair<const char*, std::string_view>> images;
};

struct loaded_kernels {
  void* write;
  void* count;
  pq_stream legacy_stream;
};

vendor chosen;
pq_kernel_table gpu_table;
std::mutex loading;
std::map<int, loaded_kernels> on_device;

/// The arguments must have the call's own types.
template <class... Arguments>
int call_vendor(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(chosen.library, name));
  constexpr int not_found = 500;
  return function != nullptr ? function(arguments...) : not_found;
}

template <class... Arguments>
pq_result call_on(int device, const char* name, Arguments... arguments) {
  const int entered = chosen.enter(device);
  const int code = call_vendor(name, arguments...);
  chosen.leave(entered);
  return {code == 0 ? PQ_SUCCESS : PQ_ERROR_DRIVER, code, name};
}

pq_result launch(const pq_kernel_target* on, void* loaded_kernels::* kernel, pq_stream stream,
                 const void* words, std::uint64_t count, std::uint64_t first, void* matches) {
  std::unique_lock lock(loading);
  const loaded_kernels loaded = on_device.at(on->device);
  lock.unlock();
  const auto blocks = static_cast<unsigned>(std::min(count / threads_in_a_block + 1, most_blocks));
  std::uint64_t stride = std::uint64_t{blocks} * threads_in_a_block;
  std::array<void*, 5> parameters{&words, &count, &first, &stride, &matches};
  return call_on(on->device, chosen.launch_call, loaded.*kernel, blocks, 1U, 1U, threads_in_a_block,
                 1U, 1U, 0U, stream != loaded.legacy_stream ? stream : nullptr, parameters.data(),
                 static_cast<void**>(nullptr));
}

pq_result prepare_module(const pq_kernel_target* on) {
  void* module = nullptr;
  pq_result result{};
  for (const auto& [name, image] : chosen.images) {
    gpu_table.name = name;
    result = call_on(on->device, chosen.load_call, &module, image.data());
    if (result.status == PQ_SUCCESS) break;
  }
  auto info = sized<pq_device_info>();
  loaded_kernels loaded{};
  const auto find = [&](void** kernel, const char* name) {
    if (result.status == PQ_SUCCESS)
      result = call_on(on->device, chosen.find_call, kernel, module, name);
  };
  find(&loaded.write, "pq_write");
  find(&loaded.count, "pq_count");
  if (result.status == PQ_SUCCESS) result = on->table->device_info(on->driver, on->device, &info);
  loaded.legacy_stream = info.legacy_stream;
  const std::lock_guard lock(loading);
  on_device[on->device] = loaded;
  return result;
}

const pq_kernel_table* serve(vendor next) {
  std::erase_if(next.images, [](const auto& each) { return each.second.empty(); });
  if (next.library == nullptr || next.images.empty()) return nullptr;
  chosen = std::move(next);
  gpu_table = sized<pq_kernel_table>();
  gpu_table.version = PQ_KERNELS_VERSION;
  gpu_table.name = chosen.images.front().first;
  gpu_table.prepare = &prepare_module;
  gpu_table.write = [](const pq_kernel_target* on, pq_stream stream, uint64_t* words,
                       uint64_t count, uint64_t first) {
    return launch(on, &loaded_kernels::write, stream, words, count, first, nullptr);
  };
  gpu_table.count = [](const pq_kernel_target* on, pq_stream stream, const uint64_t* words,
                       uint64_t count, uint64_t first, uint64_t* matches) {
    return launch(on, &loaded_kernels::count, stream, words, count, first, matches);
  };
  return &gpu_table;
}

void* already_loaded(const std::string& name) {
  return dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD);
}

int push_context(int device) {
  static std::mutex mutex;
  static std::map<int, void*> contexts;
  const std::lock_guard lock(mutex);
  void*& context = contexts[device];
  if (context == nullptr) call_vendor("cuDevicePrimaryCtxRetain", &context, device);
  return call_vendor("cuCtxPushCurrent_v2", context);
}

void pop_context(int push_failure) {
  void* popped = nullptr;
  if (push_failure == 0) call_vendor("cuCtxPopCurrent_v2", &popped);
}

int current_hip_device() {
  int device = 0;
  call_vendor("hipGetDevice", &device);
  return device;
}

int set_hip_device(int device) {
  const int before = current_hip_device();
  call_vendor("hipSetDevice", device);
  return before;
}

}  // namespace

const pq_kernel_table* nvidia_kernels(bool only_ptx) {
  // A driver that is older than the toolkit refuses the fatbin, and can still compile the text.
  const auto* served =
      serve({already_loaded("libcuda.so.1"),
             "cuModuleLoadData",
             "cuModuleGetFunction",
             "cuLaunchKernel",
             &push_context,
             &pop_context,
             {{"nvidia", only_ptx ? std::string_view() : nvidia_fatbin()}, {"ptx", nvidia_ptx()}}});
  if (served == nullptr) return nullptr;
  gpu_table.current_context = [] {
    void* context = nullptr;
    call_vendor("cuCtxGetCurrent", &context);
    return reinterpret_cast<std::uint64_t>(context);
  };
  return served;
}

const pq_kernel_table* amd_kernels() {
  void* library = nullptr;
  for (const char* suffix : {".7", ".6", ".5", ""}) {
    if (library == nullptr) library = already_loaded(std::string("libamdhip64.so") + suffix);
  }
  const auto* served = serve({library,
                              "hipModuleLoadData",
                              "hipModuleGetFunction",
                              "hipModuleLaunchKernel",
                              &set_hip_device,
                              [](int before) { call_vendor("hipSetDevice", before); },
                              {{"amd", amd_bundle()}}});
  if (served == nullptr) return nullptr;
  gpu_table.current_context = [] { return static_cast<std::uint64_t>(current_hip_device()); };
  gpu_table.take_last_error = [] { return call_vendor("hipGetLastError"); };
  return served;
}

}  // namespace pagequilt::conformance
