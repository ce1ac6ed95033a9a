#pragma once

#include <string>

namespace pagequilt::cuda {

/// Whether the GPU is reached through Windows, as under WSL2 and in its containers.
bool behind_windows();

/// Loads one of the driver's libraries for the rest of the process. On failure returns null, with
/// the loader's reason in `reason`.
void* load_vendor_library(const std::string& name, std::string& reason);

}  // namespace pagequilt::cuda
