#include "progress.hpp"

#include <unistd.h>

#include <cstdio>

namespace pagequilt::cli {

using namespace std::chrono_literals;

progress_line::progress_line()
    : terminal_(isatty(STDERR_FILENO) != 0), next_(std::chrono::steady_clock::now() + 1s) {}

progress_line::~progress_line() {
  if (terminal_ && shown_) std::fputs("\r\033[K", stderr);
}

void progress_line::show(const std::string& text) {
  std::fprintf(stderr, terminal_ ? "\r\033[K%s" : "%s\n", text.c_str());
  shown_ = true;
  next_ = std::chrono::steady_clock::now() + (terminal_ ? 100ms : 5000ms);
}

void progress_line::say(const std::string& text) const {
  std::fprintf(stderr, "%s%s\n", terminal_ && shown_ ? "\r\033[K" : "", text.c_str());
}

}  // namespace pagequilt::cli
