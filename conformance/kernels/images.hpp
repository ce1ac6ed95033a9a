// The compiled kernels, which the program carries within it.
#pragma once

#include <string_view>

namespace pagequilt::conformance {

/// Empty if the build had no nvcc.
std::string_view nvidia_fatbin();
/// Ends in a zero byte.
std::string_view nvidia_ptx();
/// Empty if the build had no clang for AMD's targets.
std::string_view amd_bundle();

}  // namespace pagequilt::conformance
