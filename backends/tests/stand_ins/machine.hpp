// What the stand-ins for vendors' libraries share: one host backend for the whole process.
#pragma once

#include <pagequilt/backend.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

extern "C" const pq_backend_table* pq_embedded_backend();

namespace pagequilt::stand_in {

using table = pq_backend_table;

inline int setting(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : otherwise;
}

constexpr int installed_devices = 2;

/// By a list such as CUDA_VISIBLE_DEVICES, which ends at its first bad entry.
inline int visible_devices(const char* list) {
  if (list == nullptr) return installed_devices;
  int count = 0;
  for (; list[0] >= '0' && list[0] < '0' + installed_devices; list += 2) {
    ++count;
    if (list[1] != ',') break;
  }
  return std::min(count, installed_devices);
}

/// Never closed, as a driver is not.
inline pq_driver* machine() {
  static pq_driver* const opened = [] {
    const pq_backend_setting devices{"devices", installed_devices};
    pq_driver* made = nullptr;
    pq_embedded_backend()->open(&devices, 1, &made, nullptr, 0);
    return made;
  }();
  return opened;
}

/// Returns the code, in CUDA's numbering, which HIP shares for all that the host backend gives.
template <class Entry, class... Arguments>
int host(int device, Entry entry, Arguments... arguments) {
  return (pq_embedded_backend()->*entry)(machine(), device, arguments...).vendor_code;
}

inline pq_device_info info_of(int device) {
  pq_device_info info{};
  info.size = sizeof info;
  host(device, &table::device_info, &info);
  return info;
}

/// For a value that the vendor's type and the table's type lay out alike.
template <class To, class From>
To* as(From* handle) {
  return reinterpret_cast<To*>(handle);
}

}  // namespace pagequilt::stand_in
