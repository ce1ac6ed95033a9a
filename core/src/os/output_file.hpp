#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pagequilt::core::os {

/// A new file of this process's own, which grows by whole pieces or not at all.
class output_file {
 public:
  /// Puts ".PID.N" before the path's extension, with the first N that no file has. Throws
  /// PQ_ERROR_IO.
  explicit output_file(const std::string& path);
  output_file(const output_file&) = delete;
  output_file& operator=(const output_file&) = delete;
  ~output_file();

  bool append(std::string_view piece) noexcept;

 private:
  int descriptor_ = -1;
  std::uint64_t bytes_ = 0;
};

}  // namespace pagequilt::core::os
