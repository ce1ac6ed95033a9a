#pragma once

#include <pagequilt/kernels.h>

#include <string>

namespace pagequilt::conformance {

/// `wanted` is the value of --kernels. For "auto": the plug-in's own, else those that go with the
/// backend's name, else copies. `source` is what the backend was opened by. Throws if there are
/// none.
const pq_kernel_table& choose_kernels(const std::string& wanted, const std::string& source,
                                      const std::string& backend_name);

}  // namespace pagequilt::conformance
