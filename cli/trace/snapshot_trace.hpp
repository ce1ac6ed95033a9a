#pragma once

#include "trace/line_reader.hpp"
#include "trace/trace.hpp"

namespace pagequilt::cli {

/// Runs `read`, and adds to its bad_input how to record a snapshot.
auto advising_on_snapshots(auto read) {
  try {
    return read();
  } catch (const bad_input& why) {
    throw bad_input(std::string(why.what()) +
                    "; to record a snapshot, call torch.cuda.memory._record_memory_history() early "
                    "in the program, and torch.cuda.memory._dump_snapshot(\"job.pickle\") after "
                    "the work");
  }
}

/// One device's history in a PyTorch memory snapshot. It is read whole.
class snapshot_trace final : public trace {
 public:
  /// Without `device`, the one with the most allocations and frees.
  snapshot_trace(line_reader& file, std::optional<int> device);

  std::optional<operation> next() override {
    return done_ < operations_.size() ? std::optional(operations_[done_++]) : std::nullopt;
  }
  [[nodiscard]] std::optional<double> progress() const override {
    return static_cast<double>(done_) / static_cast<double>(operations_.size());
  }
  [[nodiscard]] trace_facts facts() const override { return facts_; }

 private:
  std::vector<operation> operations_;
  std::size_t done_ = 0;
  trace_facts facts_{"pytorch_snapshot", "event"};
};

}  // namespace pagequilt::cli
