#include "kernels/choice.hpp"

#include <dlfcn.h>
#include <pagequilt/error.hpp>

#include "kernels/copy_kernels.hpp"
#include "kernels/cpu_kernels.hpp"
#include "kernels/gpu_kernels.hpp"

namespace pagequilt::conformance {
namespace {

bool names_a_file(const std::string& text) {
  return text.find('/') != std::string::npos || text.ends_with(".so");
}

/// Null if the library exports none.
const pq_kernel_table* exported_by(const std::string& file) {
  const std::string path = file.find('/') != std::string::npos ? file : "./" + file;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw error(PQ_ERROR_UNAVAILABLE, dlerror());
  const auto entry =
      reinterpret_cast<decltype(&pq_kernels_entry)>(dlsym(library, "pq_kernels_entry"));
  if (entry == nullptr) return nullptr;
  const pq_kernel_table* table = entry();
  if (table == nullptr || table->version != PQ_KERNELS_VERSION || table->size < sizeof *table ||
      table->name == nullptr || table->write == nullptr || table->count == nullptr) {
    throw error(PQ_ERROR_UNAVAILABLE, "the kernel table of " + path +
                                          " is incomplete, or of another version than kernels.h");
  }
  return table;
}

const pq_kernel_table* by_name(const std::string& name) {
  if (name == "nvidia" || name == "ptx") return nvidia_kernels(name == "ptx");
  if (name == "amd") return amd_kernels();
  if (name == "cpu") return &cpu_kernels();
  if (name == "copies") return &copy_kernels();
  if (names_a_file(name)) return exported_by(name);
  throw error(PQ_ERROR_INVALID_ARGUMENT,
              "--kernels must be auto, nvidia, ptx, amd, cpu, copies or the path of a library");
}

}  // namespace

const pq_kernel_table& choose_kernels(const std::string& wanted, const std::string& source,
                                      const std::string& backend_name) {
  if (wanted != "auto") {
    if (const pq_kernel_table* named = by_name(wanted)) return *named;
    throw error(PQ_ERROR_UNAVAILABLE, names_a_file(wanted)
                                          ? wanted + " does not export pq_kernels_entry"
                                          : "this build has no " + wanted +
                                                " kernels, or the backend is another vendor's");
  }
  const pq_kernel_table* found = names_a_file(source) ? exported_by(source) : nullptr;
  if (found == nullptr && source == "host") found = &cpu_kernels();
  if (found == nullptr && backend_name == "hip") found = amd_kernels();
  if (found == nullptr && (backend_name == "cuda" || backend_name == "hip")) {
    found = nvidia_kernels(false);
  }
  return found != nullptr ? *found : copy_kernels();
}

}  // namespace pagequilt::conformance
