// The backend table on the HIP runtime.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <memory>
#include <new>
#include <span>
#include <string_view>

#include "instance.hpp"

namespace pagequilt::hip {
namespace {

using api = runtime;

/// The table needs a handle other than null for the legacy stream. HIP's own, which has this value,
/// is not safe to pass to most releases.
void* const legacy_stream = reinterpret_cast<void*>(1);

instance& self(pq_driver* driver) { return *reinterpret_cast<instance*>(driver); }
hipStream_t as_stream(pq_stream stream) {
  return static_cast<hipStream_t>(stream != legacy_stream ? stream : nullptr);
}
hipEvent_t as_event(pq_event event) { return static_cast<hipEvent_t>(event); }
vmm_address as_address(void* address) { return std::bit_cast<vmm_address>(address); }
page_handle as_page(pq_page page) { return std::bit_cast<page_handle>(page); }

/// Calls a function whose first parameter receives a `Native`, and stores that in `*out`.
template <class Native, class Out, class Entry, class... Arguments>
pq_result produce(pq_driver* driver, int device, Out* out, Entry entry, Arguments... arguments) {
  Native made{};
  const pq_result result = self(driver).call_on(device, entry, &made, arguments...);
  if (!failed(result)) *out = std::bit_cast<Out>(made);
  return result;
}

pq_result try_open(bool trust_vmm, pq_driver** driver, std::string& reason) {
  auto loaded = load_runtime(reason);
  if (!loaded) return {PQ_ERROR_UNAVAILABLE, 0, "dlopen"};
  if (trust_vmm) loaded->capabilities |= PQ_CAP_VMM_TRUSTED;
  int devices = 0;
  const pq_result result = instance(*loaded, 0).call(&api::hipGetDeviceCount_, &devices);
  if (failed(result) || devices == 0) {
    reason = explain_no_device(static_cast<hipError_t>(result.vendor_code));
    return {PQ_ERROR_UNAVAILABLE, result.vendor_code, result.call};
  }
  *driver = reinterpret_cast<pq_driver*>(std::make_unique<instance>(*loaded, devices).release());
  return result;
}

pq_result open(const pq_backend_setting* settings, size_t count, pq_driver** driver, char* reason,
               size_t reason_size) {
  bool trust_vmm = false;
  for (const pq_backend_setting& each : std::span(settings, count)) {
    if (each.key != std::string_view("trust_vmm") || each.value > 1) {
      std::snprintf(reason, reason_size, "bad option 'hip.%s'; there is hip.trust_vmm=on",
                    each.key);
      return {PQ_ERROR_INVALID_ARGUMENT, 0, "open"};
    }
    trust_vmm = each.value != 0;
  }
  try {
    std::string why;
    const pq_result result = try_open(trust_vmm, driver, why);
    std::snprintf(reason, reason_size, "%s", why.c_str());
    return result;
  } catch (const std::bad_alloc&) {
    return {PQ_ERROR_HOST_MEMORY, 0, "open"};
  }
}

void add_devices(pq_backend_table& t) {
  t.open = &open;
  t.close = [](pq_driver* d) { const std::unique_ptr<instance> owned(&self(d)); };
  t.device_count = [](pq_driver* d, int* count) {
    *count = self(d).device_count();
    return pq_result{};
  };
  t.device_info = [](pq_driver* d, int device, pq_device_info* info) {
    const instance& hip = self(d);
    hip.call(&api::hipDeviceGetPCIBusId_, info->pci_address, int{sizeof info->pci_address}, device);
    info->driver_version = hip.api().version;
    info->legacy_stream = legacy_stream;
    info->per_thread_stream = hipStreamPerThread;
    return hip.run("hipGetDeviceProperties",
                   [&] { return describe_device(hip.api(), device, *info); });
  };
  t.memory_info = [](pq_driver* d, int device, uint64_t* free_bytes, uint64_t* total_bytes) {
    return self(d).call_on(device, &api::hipMemGetInfo_, free_bytes, total_bytes);
  };
  t.device_synchronize = [](pq_driver* d, int device) {
    return self(d).call_on(device, &api::hipDeviceSynchronize_);
  };
  t.peer_possible = [](pq_driver* d, int device, int accessor, int* possible) {
    return self(d).call(&api::hipDeviceCanAccessPeer_, possible, accessor, device);
  };
  t.peer_enable = [](pq_driver* d, int device, int accessor) {
    const pq_result result =
        self(d).call_on(accessor, &api::hipDeviceEnablePeerAccess_, device, 0U);
    return result.vendor_code == hipErrorPeerAccessAlreadyEnabled ? pq_result{} : result;
  };
}

/// HIP gives null for zero bytes, where the table promises memory or a failure.
pq_result no_bytes(const char* call) {
  return {PQ_ERROR_INVALID_ARGUMENT, hipErrorInvalidValue, call};
}

void add_plain_memory(pq_backend_table& t) {
  t.memory_allocate = [](pq_driver* d, int device, size_t bytes, void** address) {
    return bytes == 0 ? no_bytes("hipMalloc")
                      : produce<void*>(d, device, address, &api::hipMalloc_, bytes);
  };
  t.memory_free = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipFree_, address);
  };
  t.ipc_export = [](pq_driver* d, int device, void* address, pq_ipc_handle* handle) {
    return produce<hipIpcMemHandle_t>(d, device, handle, &api::hipIpcGetMemHandle_, address);
  };
  t.ipc_open = [](pq_driver* d, int device, const pq_ipc_handle* handle, void** address) {
    return produce<void*>(d, device, address, &api::hipIpcOpenMemHandle_,
                          std::bit_cast<hipIpcMemHandle_t>(*handle), self(d).api().ipc_open_flags);
  };
  t.ipc_close = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipIpcCloseMemHandle_, address);
  };
}

pq_result range_reserve(pq_driver* driver, int device, size_t bytes, size_t alignment,
                        void** address) {
  instance& hip = self(driver);
  const size_t spare = hip.api().aligns_reservations ? 0 : alignment;
  void* base = nullptr;
  const pq_result result = produce<vmm_address>(driver, device, &base, &api::hipMemAddressReserve_,
                                                bytes + spare, alignment, vmm_address{}, 0ULL);
  if (failed(result)) return result;
  *address = base;
  if (spare == 0) return result;
  *address = static_cast<char*>(base) + (-std::bit_cast<std::uintptr_t>(base) & (alignment - 1));
  try {
    const std::lock_guard lock(hip.mutex);
    hip.widened[*address] = {base, bytes + spare};
    return result;
  } catch (const std::bad_alloc&) {
    hip.call_on(device, &api::hipMemAddressFree_, as_address(base), bytes + spare);
    return {PQ_ERROR_HOST_MEMORY, 0, result.call};
  }
}

pq_result range_free(pq_driver* driver, int device, void* address, size_t bytes) {
  instance& hip = self(driver);
  const std::lock_guard lock(hip.mutex);
  const auto found = hip.widened.find(address);
  const auto [base, all] = found != hip.widened.end() ? found->second : std::pair(address, bytes);
  const pq_result result = hip.call_on(device, &api::hipMemAddressFree_, as_address(base), all);
  if (!failed(result)) hip.widened.erase(address);
  return result;
}

void add_virtual_memory(pq_backend_table& t) {
  t.page_granularity = [](pq_driver* d, int device, uint32_t flags, size_t* bytes) {
    const auto properties = properties_of_page(device, flags);
    return self(d).call_on(device, &api::hipMemGetAllocationGranularity_, bytes, &properties,
                           hipMemAllocationGranularityMinimum);
  };
  t.range_reserve = &range_reserve;
  t.range_free = &range_free;
  t.page_create = [](pq_driver* d, int device, size_t bytes, uint32_t flags, pq_page* page) {
    if ((flags & PQ_PAGE_RDMA) != 0)
      return pq_result{PQ_ERROR_UNSUPPORTED, hipErrorNotSupported, "hipMemCreate"};
    const auto properties = properties_of_page(device, flags);
    return produce<page_handle>(d, device, page, &api::hipMemCreate_, bytes, &properties, 0ULL);
  };
  t.page_release = [](pq_driver* d, int device, pq_page page) {
    return self(d).call_on(device, &api::hipMemRelease_, as_page(page));
  };
  t.page_map = [](pq_driver* d, int device, void* address, size_t bytes, pq_page page) {
    return self(d).call_on(device, &api::hipMemMap_, as_address(address), bytes, size_t{0},
                           as_page(page), 0ULL);
  };
  t.page_unmap = [](pq_driver* d, int device, void* address, size_t bytes) {
    return self(d).call_on(device, &api::hipMemUnmap_, as_address(address), bytes);
  };
  t.set_access = [](pq_driver* d, int device, void* address, size_t bytes, int accessor) {
    hipMemAccessDesc access{};
    access.location.type = hipMemLocationTypeDevice;
    access.location.id = accessor;
    access.flags = hipMemAccessFlagsProtReadWrite;
    return self(d).call_on(device, &api::hipMemSetAccess_, as_address(address), bytes, &access,
                           size_t{1});
  };
  t.page_export = [](pq_driver* d, int device, pq_page page, int* descriptor) {
    return self(d).call_on(device, &api::hipMemExportToShareableHandle_, descriptor, as_page(page),
                           hipMemHandleTypePosixFileDescriptor, 0ULL);
  };
  t.page_import = [](pq_driver* d, int device, int descriptor, pq_page* page) {
    void* passed = self(d).api().imports_by_address
                       ? &descriptor
                       : reinterpret_cast<void*>(std::intptr_t{descriptor});
    return produce<page_handle>(d, device, page, &api::hipMemImportFromShareableHandle_, passed,
                                hipMemHandleTypePosixFileDescriptor);
  };
}

pq_result host_device_pointer(pq_driver* driver, int device, void* address, void** mapped) {
  return produce<void*>(driver, device, mapped, &api::hipHostGetDevicePointer_, address, 0U);
}

/// Asks about both ends and at intervals, so a small registration in the middle may be missed. That
/// one is in no danger of being undone, since unregistering goes by the first address.
bool overlaps_a_pin(pq_driver* driver, int device, char* address, size_t bytes) {
  constexpr size_t interval = size_t{256} << 10;
  for (size_t offset = 0; bytes != 0 && offset < bytes + interval; offset += interval) {
    void* unused = nullptr;
    if (!failed(
            host_device_pointer(driver, device, address + std::min(offset, bytes - 1), &unused)))
      return true;
  }
  return false;
}

pq_result host_register(pq_driver* driver, int device, void* address, size_t bytes,
                        uint32_t flags) {
  const instance& hip = self(driver);
  if (!hip.api().detects_overlapping_pins &&
      overlaps_a_pin(driver, device, static_cast<char*>(address), bytes)) {
    return {PQ_ERROR_ALREADY_REGISTERED, hipErrorHostMemoryAlreadyRegistered, "hipHostRegister"};
  }
  const unsigned native = hipHostRegisterPortable | hipHostRegisterMapped |
                          ((flags & PQ_HOST_READ_ONLY) != 0 ? hip.api().read_only_flag : 0);
  return hip.call_on(device, &api::hipHostRegister_, address, bytes, native);
}

void add_host_memory(pq_backend_table& t) {
  t.host_register = &host_register;
  t.host_unregister = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipHostUnregister_, address);
  };
  t.host_allocate = [](pq_driver* d, int device, size_t bytes, void** address) {
    // On AMD, "portable" alone gives memory that is not coherent.
    const unsigned flags = hipHostMallocPortable | hipHostMallocMapped;
    return bytes == 0 ? no_bytes("hipHostMalloc")
                      : produce<void*>(d, device, address, &api::hipHostMalloc_, bytes, flags);
  };
  t.host_free = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipHostFree_, address);
  };
  t.host_device_pointer = &host_device_pointer;
}

pq_result stream_device(pq_driver* driver, int device, pq_stream stream, int* owner) {
  const instance& hip = self(driver);
  *owner = device;
  if (as_stream(stream) == nullptr || stream == hipStreamPerThread) return {};
  if (hip.api().hipStreamGetDevice_.function != nullptr ||
      hip.api().hipGetStreamDeviceId_ == nullptr) {
    return hip.call_on(device, &api::hipStreamGetDevice_, as_stream(stream), owner);
  }
  return hip.run("hipGetStreamDeviceId", [&] {
    *owner = hip.api().hipGetStreamDeviceId_(as_stream(stream));
    return *owner >= 0 ? hipSuccess : hipErrorInvalidHandle;
  });
}

void add_streams(pq_backend_table& t) {
  t.stream_create = [](pq_driver* d, int device, uint32_t flags, pq_stream* stream) {
    const unsigned native =
        (flags & PQ_STREAM_BLOCKING) != 0 ? hipStreamDefault : hipStreamNonBlocking;
    return produce<hipStream_t>(d, device, stream, &api::hipStreamCreateWithFlags_, native);
  };
  t.stream_destroy = [](pq_driver* d, int device, pq_stream stream) {
    return self(d).call_on(device, &api::hipStreamDestroy_, as_stream(stream));
  };
  t.stream_synchronize = [](pq_driver* d, int device, pq_stream stream) {
    return self(d).call_on(device, &api::hipStreamSynchronize_, as_stream(stream));
  };
  t.stream_id = [](pq_driver* d, int device, pq_stream stream, uint64_t* id) {
    unsigned long long native = 0;
    const pq_result result =
        self(d).call_on(device, &api::hipStreamGetId_, as_stream(stream), &native);
    *id = native;
    return result;
  };
  t.stream_device = &stream_device;
  t.stream_wait = [](pq_driver* d, int device, pq_stream stream, pq_event event) {
    return self(d).call_on(device, &api::hipStreamWaitEvent_, as_stream(stream), as_event(event),
                           0U);
  };
  t.stream_call = [](pq_driver* d, int device, pq_stream stream, void (*function)(void*),
                     void* argument) {
    return self(d).call_on(device, &api::hipLaunchHostFunc_, as_stream(stream), function, argument);
  };
  t.copy = [](pq_driver* d, int device, void* to, const void* from, size_t bytes,
              pq_stream stream) {
    return self(d).call_on(device, &api::hipMemcpyAsync_, to, from, bytes, hipMemcpyDefault,
                           as_stream(stream));
  };
  t.fill = [](pq_driver* d, int device, void* to, uint8_t value, size_t bytes, pq_stream stream) {
    return self(d).call_on(device, &api::hipMemsetAsync_, to, int{value}, bytes, as_stream(stream));
  };
}

void add_events(pq_backend_table& t) {
  t.event_create = [](pq_driver* d, int device, pq_event* event) {
    return produce<hipEvent_t>(d, device, event, &api::hipEventCreateWithFlags_,
                               unsigned{hipEventDisableTiming});
  };
  t.event_destroy = [](pq_driver* d, int device, pq_event event) {
    return self(d).call_on(device, &api::hipEventDestroy_, as_event(event));
  };
  t.event_record = [](pq_driver* d, int device, pq_event event, pq_stream stream) {
    return self(d).call_on(device, &api::hipEventRecord_, as_event(event), as_stream(stream));
  };
  t.event_record_device = [](pq_driver*, int, pq_event) {
    return pq_result{PQ_ERROR_UNSUPPORTED, hipErrorNotSupported, "a device-wide event"};
  };
  t.event_query = [](pq_driver* d, int device, pq_event event) {
    return self(d).call_on(device, &api::hipEventQuery_, as_event(event));
  };
  t.event_synchronize = [](pq_driver* d, int device, pq_event event) {
    return self(d).call_on(device, &api::hipEventSynchronize_, as_event(event));
  };
}

pq_result capture_state(pq_driver* driver, int device, pq_stream stream, pq_capture_state* state,
                        uint64_t* id) {
  instance& hip = self(driver);
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  // Before ROCm 5.5, the call that gives the id fails for the null stream.
  pq_result result = hip.call_on(device, &api::hipStreamIsCapturing_, as_stream(stream), &status);
  if (result.vendor_code == hipErrorStreamCaptureImplicit) {
    *state = PQ_CAPTURE_BLOCKED;
    return {};
  }
  unsigned long long native = 0;
  if (!failed(result) && status != hipStreamCaptureStatusNone) {
    result =
        hip.call_on(device, &api::hipStreamGetCaptureInfo_, as_stream(stream), &status, &native);
  }
  *state = status == hipStreamCaptureStatusNone ? PQ_CAPTURE_NONE : PQ_CAPTURE_ACTIVE;
  if (failed(result) || *state == PQ_CAPTURE_NONE) return result;
  try {
    const std::lock_guard lock(hip.mutex);
    std::uint64_t& latest = hip.captures[as_stream(stream)];
    if (status == hipStreamCaptureStatusActive || native != 0) latest = native;
    *id = latest;
    return result;
  } catch (const std::bad_alloc&) {
    return {PQ_ERROR_HOST_MEMORY, 0, result.call};
  }
}

pq_result capture_end(pq_driver* driver, int device, pq_stream stream, pq_graph* graph) {
  hipGraph_t captured = nullptr;
  const pq_result ended =
      self(driver).call_on(device, &api::hipStreamEndCapture_, as_stream(stream), &captured);
  if (failed(ended)) return ended;
  const pq_result result = produce<hipGraphExec_t>(
      driver, device, graph, &api::hipGraphInstantiate_, captured, nullptr, nullptr, size_t{0});
  self(driver).call_on(device, &api::hipGraphDestroy_, captured);
  return result;
}

void add_capture(pq_backend_table& t) {
  static_assert(int{PQ_CAPTURE_GLOBAL} == int{hipStreamCaptureModeGlobal} &&
                int{PQ_CAPTURE_THREAD_LOCAL} == int{hipStreamCaptureModeThreadLocal} &&
                int{PQ_CAPTURE_RELAXED} == int{hipStreamCaptureModeRelaxed});
  t.capture_state = &capture_state;
  t.capture_mode_exchange = [](pq_driver* d, int device, pq_capture_mode* mode) {
    auto native = static_cast<hipStreamCaptureMode>(*mode);
    const pq_result result =
        self(d).call_on(device, &api::hipThreadExchangeStreamCaptureMode_, &native);
    *mode = static_cast<pq_capture_mode>(native);
    return result;
  };
  t.capture_begin = [](pq_driver* d, int device, pq_stream stream, pq_capture_mode mode) {
    return self(d).call_on(device, &api::hipStreamBeginCapture_, as_stream(stream),
                           static_cast<hipStreamCaptureMode>(mode));
  };
  t.capture_end = &capture_end;
  t.graph_launch = [](pq_driver* d, int device, pq_graph graph, pq_stream stream) {
    return self(d).call_on(device, &api::hipGraphLaunch_, static_cast<hipGraphExec_t>(graph),
                           as_stream(stream));
  };
  t.graph_destroy = [](pq_driver* d, int device, pq_graph graph) {
    return self(d).call_on(device, &api::hipGraphExecDestroy_, static_cast<hipGraphExec_t>(graph));
  };
}

pq_backend_table make_table() {
  pq_backend_table table{};
  table.size = sizeof table;
  table.version = PQ_BACKEND_VERSION;
  table.name = "hip";
  for (const auto add : {add_devices, add_plain_memory, add_virtual_memory, add_host_memory,
                         add_streams, add_events, add_capture}) {
    add(table);
  }
  return table;
}

}  // namespace
}  // namespace pagequilt::hip

const pq_backend_table* pq_backend_entry() {
  static const pq_backend_table table = pagequilt::hip::make_table();
  return &table;
}
