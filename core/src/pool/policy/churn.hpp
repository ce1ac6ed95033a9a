#pragma once

#include <pagequilt/units.hpp>

#include <algorithm>
#include <cstdint>

#include "support/arithmetic.hpp"

namespace pagequilt::core {

/// Gives more slack to a small job that has stopped growing and still keeps moving pages, as a
/// cache of random sizes does. It is not for large pages, whose moves mostly hide behind the job's
/// work.
///
/// A job launches at least one kernel for each request, and writes each block once. Moves may take
/// a tenth of that time. It is counted in bytes written and not by a clock, so a replay agrees.
class churn {
 public:
  void note_request(std::uint64_t bytes) { work_ += launch + bytes; }

  void note_moves(std::uint64_t pages, std::uint64_t page_bytes, std::uint64_t peak_live) {
    if (peak_live > last_peak_ + last_peak_ / 8) {
      last_peak_ = peak_live;
      repaid_at_ = 0;
    }
    repaid_at_ = std::max(repaid_at_, work_) + pages * repayment;
    if (excess(repaid_at_, work_) <= free_moves * repayment) return;
    repaid_at_ = work_ + free_moves * repayment;
    slack_ = std::min(slack_ + pages * page_bytes, peak_live);
  }

  [[nodiscard]] std::uint64_t slack() const { return slack_; }

 private:
  /// What a fast device writes in the time of a launch, and in that of ten moves.
  static constexpr std::uint64_t launch = 16 * mib;
  static constexpr std::uint64_t repayment = 1536 * mib;
  /// For a job that only changes its phase.
  static constexpr std::uint64_t free_moves = 192;

  std::uint64_t work_ = 0;
  /// The work that will have paid for all moves so far.
  std::uint64_t repaid_at_ = 0;
  std::uint64_t last_peak_ = 0;
  std::uint64_t slack_ = 0;
};

}  // namespace pagequilt::core
