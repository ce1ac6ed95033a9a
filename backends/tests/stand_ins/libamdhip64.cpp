// Stands in for libamdhip64, so that the HIP backend's own code runs without a GPU. It has the
// ways of the release that STAND_IN_VERSION names, as docs/hip.md lists them; 0 makes it a stub.
#include <bit>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "../../hip/runtime.hpp"
#include "machine.hpp"
#include "modules.hpp"

using namespace pagequilt::stand_in;
using pagequilt::hip::page_handle;

namespace {

constexpr int release(int major, int minor) { return major * 10'000'000 + minor * 100'000; }
int version() {
  static const int chosen = setting("STAND_IN_VERSION", release(7, 1));
  return chosen;
}

int devices() {
  const char* list = std::getenv("HIP_VISIBLE_DEVICES");
  if (list == nullptr || *list == '\0') list = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible_devices(list != nullptr && *list != '\0' ? list : nullptr);
}

thread_local int current = 0;
thread_local hipError_t last_error = hipSuccess;

/// Before ROCm 7 every call sets the last error. From then on only a failure does.
hipError_t finish(int code) {
  const auto result = static_cast<hipError_t>(code);
  if (version() < release(7, 0) || (result != hipSuccess && result != hipErrorNotReady))
    last_error = result;
  return result;
}

template <class Entry, class... Arguments>
hipError_t on_device(Entry entry, Arguments... arguments) {
  // No release can be trusted with the explicit handle of the legacy stream.
  [[maybe_unused]] const auto is_legacy = [](auto each) {
    if constexpr (std::is_same_v<decltype(each), hipStream_t>)
      return each == reinterpret_cast<hipStream_t>(1);
    return false;
  };
  if ((is_legacy(arguments) || ...)) return finish(hipErrorContextIsDestroyed);
  return finish(host(current, entry, arguments...));
}

template <class Value>
hipError_t give(Value* to, std::type_identity_t<Value> value) {
  *to = value;
  return finish(0);
}

struct books {
  std::mutex mutex;
  /// The stream of each event that was recorded outside a capture.
  std::map<hipEvent_t, std::pair<int, hipStream_t>> recorded_on;
  /// By the address handed out.
  std::map<void*, std::pair<void*, size_t>> reservations;
};

books& shared() {
  static books* const kept = new books;  // Outlives exit handlers.
  return *kept;
}

bool capturing(int device, hipStream_t stream) {
  pq_capture_state state = PQ_CAPTURE_NONE;
  uint64_t id = 0;
  host(device, &table::capture_state, stream, &state, &id);
  return state == PQ_CAPTURE_ACTIVE;
}

/// Breaks the capture, and says so, if the event's stream has begun one since.
bool hidden_by_capture(hipEvent_t event) {
  const std::lock_guard lock(shared().mutex);
  const auto found = shared().recorded_on.find(event);
  if (found == shared().recorded_on.end()) return false;
  const auto [device, stream] = found->second;
  return capturing(device, stream) && host(device, &table::stream_synchronize, stream) != 0;
}

constexpr size_t granule = size_t{2} << 20;

}  // namespace

extern "C" {

/// Tells the backend to label its results simulated.
void pq_stand_in() {}

hipError_t hipRuntimeGetVersion(int* to) { return give(to, version()); }
hipError_t hipPeekAtLastError() { return last_error; }
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

hipError_t hipGetDeviceCount(int* count) {
  *count = devices();
  return finish(*count != 0 ? hipSuccess : hipErrorNoDevice);
}
hipError_t hipGetDevice(int* device) { return give(device, current); }
hipError_t hipSetDevice(int device) {
  return device >= 0 && device < devices() ? give(&current, device) : finish(hipErrorInvalidDevice);
}
hipError_t hipGetDevicePropertiesR0000(void* to, int device) {
  auto* bytes = static_cast<char*>(std::memset(to, 0, 792));
  const std::uint64_t total = info_of(device).total_bytes;
  std::snprintf(bytes, 256, "HIP stand-in");
  std::memcpy(bytes + 256, &total, sizeof total);
  std::snprintf(bytes + 396, 256, "gfx942:sramecc+:xnack-");
  return finish(0);
}
hipError_t hipDeviceGetPCIBusId(char* to, int, int) { return give(to, '\0'); }
hipError_t hipDeviceSynchronize() { return on_device(&table::device_synchronize); }
hipError_t hipDeviceCanAccessPeer(int* can, int one, int other) {
  return give(can, one != other ? 1 : 0);
}
hipError_t hipDeviceEnablePeerAccess(int owner, unsigned) {
  static std::set<std::pair<int, int>> enabled;
  const std::lock_guard lock(shared().mutex);
  if (!enabled.emplace(owner, current).second) return finish(hipErrorPeerAccessAlreadyEnabled);
  return finish(host(owner, &table::peer_enable, current));
}
hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return on_device(&table::memory_info, free, total);
}

hipError_t hipMalloc(void** to, size_t bytes) {
  return bytes == 0 ? give(to, nullptr) : on_device(&table::memory_allocate, bytes, to);
}
hipError_t hipFree(void* at) { return on_device(&table::memory_free, at); }
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t* to, void* at) {
  return on_device(&table::ipc_export, at, as<pq_ipc_handle>(to));
}
hipError_t hipIpcOpenMemHandle(void** to, hipIpcMemHandle_t handle, unsigned flags) {
  if (flags != (version() >= release(6, 0) ? 1U : 0U)) return finish(hipErrorInvalidValue);
  return on_device(&table::ipc_open, as<pq_ipc_handle>(&handle), to);
}
hipError_t hipIpcCloseMemHandle(void* at) { return on_device(&table::ipc_close, at); }

hipError_t hipMemGetAllocationGranularity(size_t* to, const hipMemAllocationProp*,
                                          hipMemAllocationGranularity_flags) {
  return on_device(&table::page_granularity, 0U, to);
}
/// Never aligned to more than the granularity.
hipError_t hipMemAddressReserve(void** to, size_t bytes, size_t, void*, unsigned long long) {
  void* base = nullptr;
  const hipError_t result = on_device(&table::range_reserve, bytes + granule, 2 * granule, &base);
  if (result != hipSuccess) return result;
  *to = static_cast<char*>(base) + granule;
  const std::lock_guard lock(shared().mutex);
  shared().reservations[*to] = {base, bytes};
  return result;
}
hipError_t hipMemAddressFree(void* at, size_t bytes) {
  const std::lock_guard lock(shared().mutex);
  const auto [base, reserved] = shared().reservations[at];
  return bytes == reserved ? on_device(&table::range_free, base, bytes + granule)
                           : finish(hipErrorInvalidValue);
}
hipError_t hipMemCreate(page_handle* to, size_t bytes, const hipMemAllocationProp* given,
                        unsigned long long) {
  const auto* wanted = as<const pagequilt::hip::page_properties>(given);
  const unsigned flags = wanted->handle_type != hipMemHandleTypeNone ? PQ_PAGE_EXPORTABLE : 0;
  return finish(host(wanted->location.id, &table::page_create, bytes, flags, as<pq_page>(to)));
}
hipError_t hipMemRelease(page_handle page) {
  return on_device(&table::page_release, std::bit_cast<pq_page>(page));
}
hipError_t hipMemMap(void* at, size_t bytes, size_t, page_handle page, unsigned long long) {
  return on_device(&table::page_map, at, bytes, std::bit_cast<pq_page>(page));
}
hipError_t hipMemUnmap(void* at, size_t bytes) { return on_device(&table::page_unmap, at, bytes); }
hipError_t hipMemSetAccess(void* at, size_t bytes, const hipMemAccessDesc* to, size_t) {
  return on_device(&table::set_access, at, bytes, to->location.id);
}
hipError_t hipMemExportToShareableHandle(void* to, page_handle page, hipMemAllocationHandleType,
                                         unsigned long long) {
  return on_device(&table::page_export, std::bit_cast<pq_page>(page), static_cast<int*>(to));
}
hipError_t hipMemImportFromShareableHandle(page_handle* to, void* from,
                                           hipMemAllocationHandleType) {
  const int descriptor = version() < release(7, 1)
                             ? *static_cast<int*>(from)
                             : static_cast<int>(std::bit_cast<intptr_t>(from));
  return on_device(&table::page_import, descriptor, as<pq_page>(to));
}

hipError_t hipHostRegister(void* at, size_t bytes, unsigned flags) {
  if ((flags & ~unsigned{hipHostRegisterPortable | hipHostRegisterMapped}) != 0)
    return finish(hipErrorInvalidValue);
  const int code = host(current, &table::host_register, at, bytes, 0U);
  return finish(code == hipErrorHostMemoryAlreadyRegistered && version() < release(7, 0) ? 0
                                                                                         : code);
}
hipError_t hipHostUnregister(void* at) { return on_device(&table::host_unregister, at); }
hipError_t hipHostMalloc(void** to, size_t bytes, unsigned) {
  return bytes == 0 ? give(to, nullptr) : on_device(&table::host_allocate, bytes, to);
}
hipError_t hipHostFree(void* at) { return on_device(&table::host_free, at); }
hipError_t hipHostGetDevicePointer(void** to, void* at, unsigned) {
  return on_device(&table::host_device_pointer, at, to);
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind, hipStream_t on) {
  return on_device(&table::copy, to, from, bytes, on);
}
hipError_t hipMemsetAsync(void* to, int value, size_t bytes, hipStream_t on) {
  return on_device(&table::fill, to, static_cast<uint8_t>(value), bytes, on);
}
hipError_t hipStreamCreateWithFlags(hipStream_t* to, unsigned flags) {
  return on_device(&table::stream_create, flags == hipStreamDefault ? 1U : 0U, as<pq_stream>(to));
}
hipError_t hipStreamDestroy(hipStream_t gone) {
  const std::lock_guard lock(shared().mutex);
  std::erase_if(shared().recorded_on, [&](const auto& each) { return each.second.second == gone; });
  return on_device(&table::stream_destroy, gone);
}
hipError_t hipStreamSynchronize(hipStream_t awaited) {
  return on_device(&table::stream_synchronize, awaited);
}
hipError_t hipLaunchHostFunc(hipStream_t on, void (*function)(void*), void* argument) {
  return on_device(&table::stream_call, on, function, argument);
}
hipError_t hipStreamGetId(hipStream_t of, unsigned long long* id) {
  return on_device(&table::stream_id, of, as<uint64_t>(id));
}
int hipGetStreamDeviceId(hipStream_t of) {
  int device = -1;
  host(current, &table::stream_device, of, &device);
  return device;
}
hipError_t hipStreamWaitEvent(hipStream_t waiter, hipEvent_t event, unsigned) {
  return hidden_by_capture(event) ? finish(hipErrorStreamCaptureIsolation)
                                  : on_device(&table::stream_wait, waiter, event);
}

hipError_t hipModuleLoadData(hipModule_t* to, const void* image) {
  const bool is_bundle =
      std::strncmp(static_cast<const char*>(image), "__CLANG_OFFLOAD_BUNDLE__", 24) == 0;
  return is_bundle ? give(to, nullptr) : finish(hipErrorInvalidImage);
}
hipError_t hipModuleGetFunction(hipFunction_t* to, hipModule_t, const char* name) {
  *to = static_cast<hipFunction_t>(find_kernel(name));
  return finish(*to != nullptr ? hipSuccess : hipErrorNotFound);
}
hipError_t hipModuleLaunchKernel(hipFunction_t kernel, unsigned blocks, unsigned, unsigned,
                                 unsigned threads, unsigned, unsigned, unsigned, hipStream_t on,
                                 void** parameters, void**) {
  if (on == reinterpret_cast<hipStream_t>(1)) return finish(hipErrorContextIsDestroyed);
  return finish(launch(current, kernel, blocks * threads, on, parameters));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* to, unsigned) {
  return on_device(&table::event_create, as<pq_event>(to));
}
hipError_t hipEventDestroy(hipEvent_t gone) {
  const std::lock_guard lock(shared().mutex);
  shared().recorded_on.erase(gone);
  return on_device(&table::event_destroy, gone);
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t on) {
  const std::lock_guard lock(shared().mutex);
  shared().recorded_on.erase(event);
  if (!capturing(current, on)) shared().recorded_on[event] = {current, on};
  return on_device(&table::event_record, event, on);
}
hipError_t hipEventQuery(hipEvent_t event) {
  return hidden_by_capture(event) ? finish(hipErrorCapturedEvent)
                                  : on_device(&table::event_query, event);
}
hipError_t hipEventSynchronize(hipEvent_t event) {
  return hidden_by_capture(event) ? finish(hipErrorCapturedEvent)
                                  : on_device(&table::event_synchronize, event);
}

hipError_t hipStreamGetCaptureInfo(hipStream_t of, hipStreamCaptureStatus* to,
                                   unsigned long long* id) {
  pq_capture_state state = PQ_CAPTURE_NONE;
  const hipError_t result = on_device(&table::capture_state, of, &state, as<uint64_t>(id));
  *to = state == PQ_CAPTURE_ACTIVE ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return state == PQ_CAPTURE_BLOCKED ? finish(hipErrorStreamCaptureImplicit) : result;
}
hipError_t hipStreamIsCapturing(hipStream_t of, hipStreamCaptureStatus* to) {
  unsigned long long unused = 0;
  return hipStreamGetCaptureInfo(of, to, &unused);
}
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  auto swapped = static_cast<pq_capture_mode>(*mode);
  const hipError_t result = on_device(&table::capture_mode_exchange, &swapped);
  *mode = static_cast<hipStreamCaptureMode>(swapped);
  return result;
}
hipError_t hipStreamBeginCapture(hipStream_t on, hipStreamCaptureMode mode) {
  return on_device(&table::capture_begin, on, static_cast<pq_capture_mode>(mode));
}
hipError_t hipStreamEndCapture(hipStream_t on, hipGraph_t* to) {
  return on_device(&table::capture_end, on, as<pq_graph>(to));
}
/// The host backend has one object for a graph and its instance.
hipError_t hipGraphInstantiate(hipGraphExec_t* to, hipGraph_t graph, hipGraphNode_t*, char*,
                               size_t) {
  return give(to, reinterpret_cast<hipGraphExec_t>(graph));
}
hipError_t hipGraphDestroy(hipGraph_t) { return finish(0); }
hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t on) {
  return on_device(&table::graph_launch, graph, on);
}
hipError_t hipGraphExecDestroy(hipGraphExec_t gone) {
  return on_device(&table::graph_destroy, gone);
}
}
