#pragma once

#include <optional>
#include <tuple>

#include "vendor.hpp"

namespace pagequilt::adapter {

/// Whether this thread's variables may have been destroyed, PyTorch's current stream among them.
/// Static and thread-local tensors are freed after that.
inline thread_local bool thread_is_ending = false;

/// A thread's variables go in the reverse order of their making, and all before any static one.
enum class ahead_of : bool {
  /// For the main thread, whatever it goes on to do.
  static_variables,
  /// For a thread that has just read its current stream.
  current_stream,
};

/// Has `thread_is_ending` set before those are destroyed.
template <ahead_of>
void watch_for_thread_exit() {
  struct at_thread_exit {
    ~at_thread_exit() { thread_is_ending = true; }
  };
  static thread_local const at_thread_exit watcher;
}

/// Empty if the thread is ending.
inline std::optional<torch_stream> current_stream_if_known(int device) {
  if (thread_is_ending) return std::nullopt;
  try {
    const auto current = c10::cuda::getCurrentCUDAStream(static_cast<c10::DeviceIndex>(device));
    std::ignore = current.stream();
    watch_for_thread_exit<ahead_of::current_stream>();
    return current;
  } catch (const c10::Error&) {
    // A thread that has never allocated or freed ends unwatched. The only sign is then that what is
    // left of its current stream names none.
    thread_is_ending = true;
    return std::nullopt;
  }
}

}  // namespace pagequilt::adapter
