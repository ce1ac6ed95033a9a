#include "kernels/images.hpp"

// The sections are those in which the vendors' tools look for device code.
#define PAGEQUILT_EMBED(name, section, contents)                                             \
  asm(".pushsection " section ",\"a\"\n.balign 4096\n" #name "_begin:\n" contents "\n" #name \
      "_end:\n.popsection");                                                                 \
  extern "C" __attribute__((visibility("hidden"))) const char name##_begin, name##_end;      \
  std::string_view name() { return between(name##_begin, name##_end); }

namespace pagequilt::conformance {
namespace {

[[gnu::noinline]] std::string_view between(const char& begin, const char& end) {
  return {&begin, &end};
}

}  // namespace

PAGEQUILT_EMBED(nvidia_ptx, ".rodata", ".incbin \"" PAGEQUILT_NVIDIA_PTX "\"\n.byte 0")

#ifdef PAGEQUILT_NVIDIA_FATBIN
PAGEQUILT_EMBED(nvidia_fatbin, ".nv_fatbin", ".incbin \"" PAGEQUILT_NVIDIA_FATBIN "\"")
#else
std::string_view nvidia_fatbin() { return {}; }
#endif

#ifdef PAGEQUILT_AMD_BUNDLE
PAGEQUILT_EMBED(amd_bundle, ".hip_fatbin", ".incbin \"" PAGEQUILT_AMD_BUNDLE "\"")
#else
std::string_view amd_bundle() { return {}; }
#endif

}  // namespace pagequilt::conformance
