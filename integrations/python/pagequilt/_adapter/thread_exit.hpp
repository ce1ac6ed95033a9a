#pragma once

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

}  // namespace pagequilt::adapter
