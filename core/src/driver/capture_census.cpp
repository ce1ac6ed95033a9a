#include "driver/capture_census.hpp"

#include <atomic>
#include <mutex>
#include <type_traits>

namespace pagequilt::core {
namespace {

std::atomic<int> announcements = 0;
std::shared_mutex device_wide_calls;

static_assert(std::is_trivially_destructible_v<std::shared_mutex>, "pools use it at exit");

}  // namespace

announced_capture::announced_capture() { ++announcements; }

announced_capture::~announced_capture() { --announcements; }

bool announced_capture::any() { return announcements != 0; }

void announced_capture::outwait_device_wide_calls() {
  const std::lock_guard passed(device_wide_calls);
}

device_wide_permit::device_wide_permit()
    : lock_(device_wide_calls, std::try_to_lock),
      granted_(lock_.owns_lock() && !announced_capture::any()) {}

}  // namespace pagequilt::core
