#pragma once

#include <fnmatch.h>

#include <string>

namespace pagequilt::conformance {

/// With `*`, `?` and `[...]`, in any letter case.
inline bool matches(const std::string& glob, const std::string& text) {
  return fnmatch(glob.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
}

}  // namespace pagequilt::conformance
