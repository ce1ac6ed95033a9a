// The table's entries for device and host memory.
#include <sys/mman.h>

#include <algorithm>

#include "table.hpp"

namespace pagequilt::hip {
namespace {

/// HIP gives null for zero bytes, where the table promises memory or a failure.
pq_result no_bytes(const char* call) {
  return {PQ_ERROR_INVALID_ARGUMENT, hipErrorInvalidValue, call};
}

pq_result page_unmap(pq_driver* driver, int device, void* address, size_t bytes) {
  const instance& hip = self(driver);
  const pq_result result = hip.call_on(device, &api::hipMemUnmap_, as_address(address), bytes);
  if (failed(result) || !hip.api().unmapping_leaks) return result;
  // Leaves the addresses as a new reservation has them. The page is unmapped even if this fails.
  std::ignore = mmap(address, bytes, PROT_NONE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return result;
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

}  // namespace

void add_plain_memory(pq_backend_table& t) {
  t.memory_allocate = [](pq_driver* d, int device, size_t bytes, void** address) {
    return bytes == 0 ? no_bytes("hipMalloc")
                      : produce<void*>(d, device, address, &api::hipMalloc_, bytes);
  };
  t.memory_free = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipFree_, address);
  };
  t.ipc_export = [](pq_driver* d, int device, void* address, pq_ipc_handle* handle) {
    const pq_result result =
        produce<hipIpcMemHandle_t>(d, device, handle, &api::hipIpcGetMemHandle_, address);
    // HSA serves exports from a thread, and does not wait for that thread when it unloads.
    if (!failed(result)) keep_hsa_loaded(self(d));
    return result;
  };
  t.ipc_open = [](pq_driver* d, int device, const pq_ipc_handle* handle, void** address) {
    return produce<void*>(d, device, address, &api::hipIpcOpenMemHandle_,
                          std::bit_cast<hipIpcMemHandle_t>(*handle), self(d).api().ipc_open_flags);
  };
  t.ipc_close = [](pq_driver* d, int device, void* address) {
    return self(d).call_on(device, &api::hipIpcCloseMemHandle_, address);
  };
}

void add_virtual_memory(pq_backend_table& t) {
  t.page_granularity = [](pq_driver* d, int device, uint32_t flags, size_t* bytes) {
    if (const char* why = self(d).api().without_vmm) return pq_result{PQ_ERROR_UNSUPPORTED, 0, why};
    const auto properties = properties_of_page(device, flags);
    return self(d).call_on(device, &api::hipMemGetAllocationGranularity_, bytes, &properties,
                           hipMemAllocationGranularityMinimum);
  };
  t.page_create = [](pq_driver* d, int device, size_t bytes, uint32_t flags, pq_page* page) {
    // ROCm 7.2 accepts the host as a page's location, but takes the device's memory all the same.
    if ((flags & PQ_PAGE_ON_HOST) != 0 ||
        ((flags & PQ_PAGE_RDMA) != 0 && !has_rdma_pages(self(d).api(), device)))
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
  t.page_unmap = &page_unmap;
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

}  // namespace pagequilt::hip
