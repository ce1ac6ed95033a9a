#pragma once

#include <pagequilt/backend.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "executor.hpp"

namespace pagequilt::host {

/// Streams, events and capture, with the CUDA driver's rules. Thread-safe.
class scheduler {
 public:
  static constexpr std::uintptr_t legacy_handle = 1;
  static constexpr std::uintptr_t per_thread_handle = 2;

  pq_stream create_stream(int device, bool blocking);
  void destroy_stream(pq_stream handle);
  std::uint64_t stream_id(int device, pq_stream handle);
  int stream_device(int device, pq_stream handle);
  /// Queues the work, or adds it to the stream's capture. `make` is told the stream's device and
  /// whether it is being captured, and may refuse.
  void submit(int device, pq_stream handle,
              const std::function<std::function<void()>(int, bool)>& make);
  void wait_event(int device, pq_stream handle, pq_event event);

  pq_event create_event(int device);
  void destroy_event(pq_event handle);
  void record(int device, pq_event event, pq_stream handle);
  void record_device(int device, pq_event event);
  bool query(pq_event handle);

  void synchronize_event(pq_event handle);
  void synchronize_stream(int device, pq_stream handle);
  void synchronize_device(int device);
  /// Waits for the work queued so far, as a free does, without regard to captures.
  void drain(int device);
  /// Refuses, and breaks the captures concerned, unless the thread's capture mode allows a
  /// potentially unsafe call now.
  void enter_unsafe_call();

  pq_capture_state capture_state(int device, pq_stream handle, std::uint64_t* id);
  static void exchange_mode(pq_capture_mode* mode);
  void begin_capture(int device, pq_stream handle, pq_capture_mode mode);
  pq_graph end_capture(int device, pq_stream handle);
  void launch(int device, pq_graph graph, pq_stream handle);
  void destroy_graph(pq_graph graph);

  /// See executor::stop.
  bool stop() { return executor_->stop(std::chrono::seconds(1)); }

 private:
  /// In capture order, which respects every dependency between them.
  using node_list = std::vector<std::function<void()>>;
  /// For each stream of a capture, how many of its nodes come first.
  using node_counts = std::map<std::uint64_t, std::uint64_t>;

  struct capture {
    std::uint64_t id;
    std::uint64_t origin;
    pq_capture_mode mode;
    std::thread::id thread;
    node_list nodes{};
    bool broken = false;
    bool ended = false;
  };

  struct stream {
    std::uint64_t id;
    int device;
    bool blocking;
    bool legacy = false;
    bool destroyed = false;
    std::shared_ptr<work_queue> queue = std::make_shared<work_queue>();
    std::shared_ptr<capture> capturing{};
    node_counts seen{};
  };

  struct event {
    int device;
    std::vector<point> points{};
    /// Set if it was last recorded in a capture.
    std::shared_ptr<capture> captured{};
    node_counts seen{};
  };

  stream& add_stream(int device, bool blocking);
  stream& find_stream(int device, pq_stream handle);
  /// The stream, for a call that cannot be captured.
  stream& find_uncaptured(int device, pq_stream handle);
  event& find_event(pq_event handle);
  /// The event, for a call that asks whether it has finished.
  event& find_real_event(pq_event handle);
  /// What new work on the stream follows because of the legacy stream's implicit ordering.
  std::vector<point> implicit_order(const stream& of);
  /// Everything that an event recorded on the stream now would cover.
  std::vector<point> position(const stream& of);
  std::vector<point> device_position(int device);
  void check_unsafe_call();
  /// Breaks the captures of the streams that match, and says whether there were any.
  bool break_captures(const std::function<bool(const stream&)>& matches);

  std::mutex mutex_;
  std::shared_ptr<executor> executor_ = std::make_shared<executor>();
  /// By id. A destroyed stream stays until its work has finished.
  std::map<std::uint64_t, stream> streams_;
  std::map<std::uintptr_t, std::uint64_t> handles_;
  /// By device, default handle and thread.
  std::map<std::tuple<int, std::uintptr_t, std::uint64_t>, std::uint64_t> defaults_;
  std::map<std::uintptr_t, event> events_;
  std::map<std::uintptr_t, std::shared_ptr<const node_list>> graphs_;
  int open_captures_ = 0;
};

}  // namespace pagequilt::host
