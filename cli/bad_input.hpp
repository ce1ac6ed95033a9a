#pragma once

#include <stdexcept>

namespace pagequilt::cli {

/// A file or a flag that cannot be used. The message names it, and the line where there is one.
class bad_input : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace pagequilt::cli
