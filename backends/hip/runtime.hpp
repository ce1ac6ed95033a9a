// The entry points of the HIP runtime that the backend uses, and what differs between its
// platforms and releases. platform_amd.cpp or platform_nvidia.cu supplies them.
#pragma once

#include <pagequilt/backend.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#ifdef __HIP_PLATFORM_NVIDIA__
#include <hip/hip_runtime_api.h>
#else
#include "amd_abi.hpp"
#endif

namespace pagequilt::hip {

#ifdef __HIP_PLATFORM_NVIDIA__
using vmm_address = hipDeviceptr_t;
using page_properties = hipMemAllocationProp;
#else
using vmm_address = void*;
/// hipMemAllocationProp as it is from ROCm 5.3 on.
struct page_properties {
  hipMemAllocationType type;
  hipMemAllocationHandleType handle_type;
  hipMemLocation location;
  void* windows_only;
  std::uint8_t compression;
  std::uint8_t rdma_capable;
  std::uint16_t usage;
};
#endif
using page_handle = hipMemGenericAllocationHandle_t;

// These have had the same parameters since ROCm 5.2.
#define PAGEQUILT_HIP_CALLS(X)                                                           \
  X(hipGetLastError)                                                                     \
  X(hipPeekAtLastError)                                                                  \
  X(hipGetDeviceCount, int*)                                                             \
  X(hipGetDevice, int*)                                                                  \
  X(hipSetDevice, int)                                                                   \
  X(hipDeviceGetPCIBusId, char*, int, int)                                               \
  X(hipDeviceSynchronize)                                                                \
  X(hipDeviceCanAccessPeer, int*, int, int)                                              \
  X(hipDeviceEnablePeerAccess, int, unsigned)                                            \
  X(hipMemGetInfo, size_t*, size_t*)                                                     \
  X(hipMalloc, void**, size_t)                                                           \
  X(hipFree, void*)                                                                      \
  X(hipMemAddressReserve, vmm_address*, size_t, size_t, vmm_address, unsigned long long) \
  X(hipMemAddressFree, vmm_address, size_t)                                              \
  X(hipMemRelease, page_handle)                                                          \
  X(hipMemMap, vmm_address, size_t, size_t, page_handle, unsigned long long)             \
  X(hipMemUnmap, vmm_address, size_t)                                                    \
  X(hipMemSetAccess, vmm_address, size_t, const hipMemAccessDesc*, size_t)               \
  X(hipMemExportToShareableHandle, void*, page_handle, hipMemAllocationHandleType,       \
    unsigned long long)                                                                  \
  X(hipMemImportFromShareableHandle, page_handle*, void*, hipMemAllocationHandleType)    \
  X(hipHostRegister, void*, size_t, unsigned)                                            \
  X(hipHostUnregister, void*)                                                            \
  X(hipHostMalloc, void**, size_t, unsigned)                                             \
  X(hipHostFree, void*)                                                                  \
  X(hipHostGetDevicePointer, void**, void*, unsigned)                                    \
  X(hipMemcpyAsync, void*, const void*, size_t, hipMemcpyKind, hipStream_t)              \
  X(hipMemsetAsync, void*, int, size_t, hipStream_t)                                     \
  X(hipMemcpy2DAsync, void*, size_t, const void*, size_t, size_t, size_t, hipMemcpyKind, \
    hipStream_t)                                                                         \
  X(hipMemset2DAsync, void*, size_t, int, size_t, size_t, hipStream_t)                   \
  X(hipStreamCreateWithFlags, hipStream_t*, unsigned)                                    \
  X(hipStreamDestroy, hipStream_t)                                                       \
  X(hipStreamSynchronize, hipStream_t)                                                   \
  X(hipStreamWaitEvent, hipStream_t, hipEvent_t, unsigned)                               \
  X(hipEventCreateWithFlags, hipEvent_t*, unsigned)                                      \
  X(hipEventDestroy, hipEvent_t)                                                         \
  X(hipEventRecord, hipEvent_t, hipStream_t)                                             \
  X(hipEventQuery, hipEvent_t)                                                           \
  X(hipEventSynchronize, hipEvent_t)                                                     \
  X(hipStreamIsCapturing, hipStream_t, hipStreamCaptureStatus*)                          \
  X(hipStreamGetCaptureInfo, hipStream_t, hipStreamCaptureStatus*, unsigned long long*)  \
  X(hipThreadExchangeStreamCaptureMode, hipStreamCaptureMode*)                           \
  X(hipStreamBeginCapture, hipStream_t, hipStreamCaptureMode)                            \
  X(hipStreamEndCapture, hipStream_t, hipGraph_t*)                                       \
  X(hipGraphInstantiate, hipGraphExec_t*, hipGraph_t, hipGraphNode_t*, char*, size_t)    \
  X(hipGraphLaunch, hipGraphExec_t, hipStream_t)                                         \
  X(hipGraphDestroy, hipGraph_t)                                                         \
  X(hipGraphExecDestroy, hipGraphExec_t)                                                 \
  X(hipIpcGetMemHandle, hipIpcMemHandle_t*, void*)                                       \
  X(hipIpcOpenMemHandle, void**, hipIpcMemHandle_t, unsigned)                            \
  X(hipIpcCloseMemHandle, void*)

/// A function of the runtime, with its name for error messages.
template <class... Parameters>
struct entry_point {
  const char* name;
  hipError_t (*function)(Parameters...) = nullptr;
};

struct runtime {
#define PAGEQUILT_DECLARE(call, ...) entry_point<__VA_ARGS__> call##_{#call};
  PAGEQUILT_HIP_CALLS(PAGEQUILT_DECLARE)
  PAGEQUILT_DECLARE(hipMemGetAllocationGranularity, size_t*, const page_properties*,
                    hipMemAllocationGranularity_flags)
  PAGEQUILT_DECLARE(hipMemCreate, page_handle*, size_t, const page_properties*, unsigned long long)
  // Null before ROCm 5.4, 5.6 and 7.1.
  PAGEQUILT_DECLARE(hipLaunchHostFunc, hipStream_t, void (*)(void*), void*)
  PAGEQUILT_DECLARE(hipStreamGetDevice, hipStream_t, int*)
  PAGEQUILT_DECLARE(hipStreamGetId, hipStream_t, unsigned long long*)
  // Only on AMD.
  PAGEQUILT_DECLARE(hipStreamWriteValue64, hipStream_t, void*, std::uint64_t, unsigned)
  PAGEQUILT_DECLARE(hipStreamWaitValue64, hipStream_t, void*, std::uint64_t, unsigned,
                    std::uint64_t)
  PAGEQUILT_DECLARE(hipDeviceGetAttribute, int*, int, int)
  PAGEQUILT_DECLARE(hipPointerGetAttribute, void*, int, void*)
#undef PAGEQUILT_DECLARE
  /// AMD's older way to a stream's device: the number itself, or -1.
  int (*hipGetStreamDeviceId_)(hipStream_t) = nullptr;
  /// The first layout's call, which every release of ROCm exports.
  hipError_t (*hipGetDeviceProperties_)(void*, int) = nullptr;

  /// Of HSA, the layer under HIP on AMD. One more call keeps that from unloading at exit.
  int (*hsa_init_)() = nullptr;

  int version = 0;
  /// Those PQ_CAP_ flags that do not depend on the device.
  std::uint64_t capabilities = PQ_CAP_LEGACY_IPC;
  /// Why this release's virtual memory management is not used, or null.
  const char* without_vmm = nullptr;
  /// A failure stays in the thread's last error until that is read.
  bool errors_persist = true;
  /// An event keeps a pointer to its stream, which a query follows even if that has been destroyed.
  bool events_need_their_stream = false;
  /// Unless its settings say otherwise, a stream can safely wait for a word of pinned memory.
  bool streams_wait_for_words = true;
  /// A freed reservation stays in the runtime's books, and the next one at its address crashes.
  bool remembers_freed_ranges = false;
  /// Unloading the HSA layer crashes if a page is still mapped.
  bool unloading_trips_on_pages = false;
  /// An unmapped page keeps its CPU mapping, and with it its memory.
  bool unmapping_leaks = false;
  /// A stream whose capture was broken goes on refusing work after that capture has ended.
  bool broken_captures_persist = false;
  bool aligns_reservations = true;
  bool detects_overlapping_pins = true;
  /// An import takes the descriptor's address, and not its value.
  bool imports_by_address = false;
  unsigned read_only_flag = 0;
  unsigned ipc_open_flags = 1;
};

/// On failure, says why in `reason`.
std::optional<runtime> load_runtime(std::string& reason);
/// Why hipGetDeviceCount gave this, or no device.
std::string explain_no_device(hipError_t code);
/// Fills in the name, architecture, size and capabilities.
hipError_t describe_device(const runtime& api, int device, pq_device_info& info);
bool has_rdma_pages(const runtime& api, int device);
page_properties properties_of_page(int device, std::uint32_t flags);

}  // namespace pagequilt::hip
