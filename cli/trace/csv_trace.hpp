#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "trace/line_reader.hpp"

namespace pagequilt::cli {

struct operation {
  bool allocates;
  /// Streams are numbered from 0 in order of appearance.
  std::uint32_t stream;
  /// Stands for the block while it is live. Slots are dense, and are used again.
  std::size_t slot;
  std::uint64_t bytes;
  std::uint64_t line;
};

/// Streams the operations of a CSV trace, checked against each other. Keeps only the live ids.
class csv_trace {
 public:
  static constexpr std::size_t most_streams = 1024;
  static constexpr std::uint64_t most_lines_before_header = 100;

  /// Reads as far as the header. This and `next` throw bad_input.
  explicit csv_trace(const std::string& path);

  /// Nothing at the end of the trace.
  std::optional<operation> next();
  [[nodiscard]] std::optional<double> progress() const { return lines_.progress(); }

 private:
  enum column : std::uint8_t { op, id, bytes, stream };

  struct live_block {
    std::size_t slot;
    std::uint64_t bytes;
    std::uint64_t line;
  };

  void find_header();
  /// Whether the fields are the header. Throws if they are a header that cannot be used.
  bool take_header();
  bool next_row();
  [[nodiscard]] const std::string& field(column which) const;
  [[nodiscard]] std::uint64_t number(column which) const;
  [[nodiscard]] bad_input row_error(const std::string& message) const;
  std::uint32_t stream_index();
  operation read_allocation(std::uint64_t block);
  operation read_free(std::uint64_t block);

  line_reader lines_;
  std::string line_;
  std::vector<std::string> fields_;
  std::vector<std::string> header_;
  char delimiter_ = ',';
  std::array<std::size_t, 4> positions_{};
  std::unordered_map<std::uint64_t, live_block> live_;
  std::vector<std::size_t> spare_slots_;
  std::unordered_map<std::uint64_t, std::uint32_t> streams_;
};

}  // namespace pagequilt::cli
