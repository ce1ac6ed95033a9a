// Launches the built-in kernels through the vendor's library that the backend has loaded.
#pragma once

#include <pagequilt/kernels.h>

namespace pagequilt::conformance {

/// Each is null if the vendor's library is not in the process, or the build lacks the kernels.
const pq_kernel_table* nvidia_kernels(bool only_ptx);
const pq_kernel_table* amd_kernels();

}  // namespace pagequilt::conformance
