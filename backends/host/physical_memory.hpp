#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace pagequilt::host {

/// Owns a file descriptor.
class file {
 public:
  /// A new, empty file in memory.
  file();
  /// Takes over `descriptor`; refuses a negative one.
  explicit file(int descriptor);
  file(const file&) = delete;
  file& operator=(const file&) = delete;
  ~file();

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

/// A run of bytes in a file: the memory behind a page or a plain allocation.
struct extent {
  std::shared_ptr<file> source;
  std::uint64_t offset = 0;
  std::size_t bytes = 0;
  int device = 0;
  bool exportable = false;
};

/// One device's memory: a sparse file, so that only touched bytes cost RAM. Outlives its extents.
class physical_memory {
 public:
  physical_memory(int device, std::uint64_t capacity) : device_(device), capacity_(capacity) {}

  /// The bytes return when the last reference goes. An exportable extent has a file to itself.
  std::shared_ptr<const extent> take(std::size_t bytes, bool exportable);

  [[nodiscard]] std::uint64_t free_bytes() const { return capacity_ - used_; }

 private:
  int device_;
  std::uint64_t capacity_;
  std::atomic<std::uint64_t> used_ = 0;
  std::shared_ptr<file> shared_file_;
  std::uint64_t file_bytes_ = 0;
};

}  // namespace pagequilt::host
