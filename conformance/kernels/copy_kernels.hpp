#pragma once

#include <pagequilt/kernels.h>

namespace pagequilt::conformance {

/// For a backend that has no kernels: host functions make and check the data in pinned memory, and
/// the table's `copy` moves it. That cannot show that a kernel would see the same.
const pq_kernel_table& copy_kernels();

}  // namespace pagequilt::conformance
