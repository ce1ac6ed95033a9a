#include "trace/trace.hpp"

#include "trace/csv_trace.hpp"
#include "trace/snapshot_trace.hpp"

namespace pagequilt::cli {

std::unique_ptr<trace> open_trace(const std::string& path, std::optional<int> device) {
  line_reader file(path);
  if (file.starts_with("\x80")) return std::make_unique<snapshot_trace>(file, device);
  if (file.starts_with("PK\x03\x04")) {
    throw bad_input(path + " is a zip archive, as torch.save writes, and not a trace; " +
                    how_to_snapshot);
  }
  if (device)
    throw bad_input("--trace-device is for a PyTorch snapshot, and " + path + " is not one");
  return std::make_unique<csv_trace>(std::move(file));
}

}  // namespace pagequilt::cli
