#include "vendor_library.hpp"

#include <dlfcn.h>
#include <unistd.h>

namespace pagequilt::cuda {

bool behind_windows() { return access("/dev/dxg", F_OK) == 0; }

void* load_vendor_library(const std::string& name, std::string& reason) {
  constexpr int flags = RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE;
  // Streams and contexts mean nothing to a second copy of the driver.
  if (void* loaded = dlopen(name.c_str(), flags | RTLD_NOLOAD)) return loaded;
  // Windows supplies these. The loader may not know the folder, or may find a Linux driver's
  // library first, which sees no device there.
  if (behind_windows()) {
    if (void* supplied = dlopen(("/usr/lib/wsl/lib/" + name).c_str(), flags)) return supplied;
  }
  void* found = dlopen(name.c_str(), flags);
  if (found == nullptr) reason = dlerror();
  return found;
}

}  // namespace pagequilt::cuda
