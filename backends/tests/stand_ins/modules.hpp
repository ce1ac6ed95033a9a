// The conformance suite's kernels, run on the CPU, behind a vendor's module calls.
#pragma once

#include <cstdint>

#include "kernels/cpu_kernels.hpp"
#include "machine.hpp"

namespace pagequilt::stand_in {

/// A kernel's handle is one of these names. Null for any other.
inline void* find_kernel(std::string_view wanted) {
  for (const char* name : {"pq_write", "pq_count"}) {
    if (wanted == name) return const_cast<char*>(name);
  }
  return nullptr;
}

/// Returns the code, as host() does.
inline int launch(int device, const void* kernel, std::uint64_t threads, pq_stream on,
                  void** parameters) {
  const auto number = [&](int index) { return *static_cast<std::uint64_t*>(parameters[index]); };
  const auto address = [&](int index) { return reinterpret_cast<std::uint64_t*>(number(index)); };
  // With any other stride, a real kernel would miss words or visit them twice.
  if (number(3) != threads) return 1;
  const pq_kernel_target where{sizeof where, pq_embedded_backend(), machine(), device};
  const pq_kernel_table& kernels = conformance::cpu_kernels();
  return (static_cast<const char*>(kernel) == std::string_view("pq_write")
              ? kernels.write(&where, on, address(0), number(1), number(2))
              : kernels.count(&where, on, address(0), number(1), number(2), address(4)))
      .vendor_code;
}

}  // namespace pagequilt::stand_in
