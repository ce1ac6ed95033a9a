#pragma once

#include <pagequilt/units.hpp>

#include <algorithm>
#include <cstdint>

#include "pool/memory/area_set.hpp"
#include "support/arithmetic.hpp"

namespace pagequilt::core {

/// Notices when a small job spends much of its time on small pages: by moving them, as a cache of
/// random sizes does, or by making them again after each trim. Large pages need no such watch,
/// since their cost mostly hides behind the job's work.
///
/// A job launches at least one kernel for each request, and writes each block once. Pages may take
/// about a third of that time. It is counted in bytes written and not by a clock, so a replay
/// agrees.
class churn {
 public:
  void note_request(std::uint64_t bytes) { work_ += launch + bytes; }

  /// Moves that the work has not paid for raise the slack, up to `most`. Growing is no churn.
  void note_moves(std::uint64_t pages, std::uint64_t peak_live, std::uint64_t most) {
    if (peak_live > last_peak_ + last_peak_ / 8) {
      last_peak_ = peak_live;
      moves_paid_at_ = 0;
    }
    if (charge(moves_paid_at_, pages, free_moves))
      slack_ = std::min(slack_ + pages * area_set::small_page_bytes / 4, most);
  }
  [[nodiscard]] std::uint64_t slack() const { return slack_; }

  /// Large pages count as the small ones that they stand for, so trims_often() lasts.
  void note_trim(std::uint64_t released) {
    charge(trims_paid_at_, released / area_set::small_page_bytes, 2 * free_releases);
    slack_ = last_peak_ = 0;
  }
  [[nodiscard]] bool trims_often() const {
    return trims_paid_at_ > work_ + free_releases * work_for_a_page;
  }

 private:
  /// What a fast device writes in the time of a launch, and in that of three moves.
  static constexpr std::uint64_t launch = 16 * mib;
  static constexpr std::uint64_t work_for_a_page = 512 * mib;
  /// For a job that only changes its phase.
  static constexpr std::uint64_t free_moves = 192;
  static constexpr std::uint64_t free_releases = 256;

  /// Adds pages to a debt, which is kept to `most` of them. Returns whether it would have been
  /// more.
  bool charge(std::uint64_t& paid_at, std::uint64_t pages, std::uint64_t most) const {
    const std::uint64_t debt = excess(paid_at, work_) + pages * work_for_a_page;
    paid_at = work_ + std::min(debt, most * work_for_a_page);
    return debt > most * work_for_a_page;
  }

  std::uint64_t work_ = 0;
  /// The work that will have paid for all so far.
  std::uint64_t moves_paid_at_ = 0;
  std::uint64_t trims_paid_at_ = 0;
  std::uint64_t last_peak_ = 0;
  std::uint64_t slack_ = 0;
};

}  // namespace pagequilt::core
