#pragma once

#include <chrono>
#include <string>

namespace pagequilt::cli {

/// A status line on standard error, for runs that last more than a second. A terminal gets one
/// line that is rewritten and finally cleared; a log gets a line every few seconds.
class progress_line {
 public:
  progress_line();
  progress_line(const progress_line&) = delete;
  progress_line& operator=(const progress_line&) = delete;
  ~progress_line();

  [[nodiscard]] bool due() const { return std::chrono::steady_clock::now() >= next_; }
  void show(const std::string& text);
  /// A line that stays.
  void say(const std::string& text) const;

 private:
  bool terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace pagequilt::cli
