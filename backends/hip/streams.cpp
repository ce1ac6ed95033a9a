// The table's entries for streams, events and capture.
#include <new>

#include "table.hpp"

namespace pagequilt::hip {
namespace {

pq_result stream_device(pq_driver* driver, int device, pq_stream stream, int* owner) {
  const instance& hip = self(driver);
  *owner = device;
  if (as_stream(stream) == nullptr || stream == hipStreamPerThread) return {};
  if (hip.api().hipStreamGetDevice_.function != nullptr ||
      hip.api().hipGetStreamDeviceId_ == nullptr) {
    return hip.call_on(device, &api::hipStreamGetDevice_, as_stream(stream), owner);
  }
  return hip.run("hipGetStreamDeviceId", [&] {
    *owner = hip.api().hipGetStreamDeviceId_(as_stream(stream));
    return *owner >= 0 ? hipSuccess : hipErrorInvalidHandle;
  });
}

bool capturing(const instance& hip, int device, hipStream_t stream) {
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  return !failed(hip.call_on(device, &api::hipStreamIsCapturing_, stream, &status)) &&
         status != hipStreamCaptureStatusNone;
}

pq_result event_record(pq_driver* driver, int device, pq_event event, pq_stream stream) try {
  instance& hip = self(driver);
  if (hip.api().checks_events_stream) {
    const bool captured = capturing(hip, device, as_stream(stream));
    const std::lock_guard lock(hip.mutex);
    hip.recorded_on[event] = captured ? nullptr : as_stream(stream);
  }
  return hip.call_on(device, &api::hipEventRecord_, as_event(event), as_stream(stream));
} catch (const std::bad_alloc&) {
  return {PQ_ERROR_HOST_MEMORY, 0, "hipEventRecord"};
}

/// Whether asking about the event would break a capture that its stream has begun since.
bool hidden(instance& hip, int device, pq_event event) {
  if (!hip.api().checks_events_stream) return false;
  std::unique_lock lock(hip.mutex);
  const auto found = hip.recorded_on.find(event);
  hipStream_t stream = found != hip.recorded_on.end() ? found->second : nullptr;
  lock.unlock();
  return stream != nullptr && capturing(hip, device, stream);
}

pq_result capture_state(pq_driver* driver, int device, pq_stream stream, pq_capture_state* state,
                        uint64_t* id) {
  instance& hip = self(driver);
  hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
  // Before ROCm 5.5, the call that gives the id fails for the null stream.
  pq_result result = hip.call_on(device, &api::hipStreamIsCapturing_, as_stream(stream), &status);
  if (result.vendor_code == hipErrorStreamCaptureImplicit) {
    *state = PQ_CAPTURE_BLOCKED;
    return {};
  }
  unsigned long long native = 0;
  if (!failed(result) && status != hipStreamCaptureStatusNone) {
    result =
        hip.call_on(device, &api::hipStreamGetCaptureInfo_, as_stream(stream), &status, &native);
  }
  *state = status == hipStreamCaptureStatusNone ? PQ_CAPTURE_NONE : PQ_CAPTURE_ACTIVE;
  if (failed(result) || *state == PQ_CAPTURE_NONE) return result;
  try {
    const std::lock_guard lock(hip.mutex);
    std::uint64_t& latest = hip.captures[as_stream(stream)];
    if (status == hipStreamCaptureStatusActive || native != 0) latest = native;
    *id = latest;
    return result;
  } catch (const std::bad_alloc&) {
    return {PQ_ERROR_HOST_MEMORY, 0, result.call};
  }
}

pq_result capture_end(pq_driver* driver, int device, pq_stream stream, pq_graph* graph) {
  hipGraph_t captured = nullptr;
  const pq_result ended =
      self(driver).call_on(device, &api::hipStreamEndCapture_, as_stream(stream), &captured);
  if (failed(ended)) return ended;
  const pq_result result = produce<hipGraphExec_t>(
      driver, device, graph, &api::hipGraphInstantiate_, captured, nullptr, nullptr, size_t{0});
  self(driver).call_on(device, &api::hipGraphDestroy_, captured);
  return result;
}

}  // namespace

void add_streams(pq_backend_table& t) {
  t.stream_create = [](pq_driver* d, int device, uint32_t flags, pq_stream* stream) {
    const unsigned native =
        (flags & PQ_STREAM_BLOCKING) != 0 ? hipStreamDefault : hipStreamNonBlocking;
    return produce<hipStream_t>(d, device, stream, &api::hipStreamCreateWithFlags_, native);
  };
  t.stream_destroy = [](pq_driver* d, int device, pq_stream stream) {
    return self(d).call_on(device, &api::hipStreamDestroy_, as_stream(stream));
  };
  t.stream_synchronize = [](pq_driver* d, int device, pq_stream stream) {
    return self(d).call_on(device, &api::hipStreamSynchronize_, as_stream(stream));
  };
  t.stream_id = [](pq_driver* d, int device, pq_stream stream, uint64_t* id) {
    unsigned long long native = 0;
    const pq_result result =
        self(d).call_on(device, &api::hipStreamGetId_, as_stream(stream), &native);
    *id = native;
    return result;
  };
  t.stream_device = &stream_device;
  t.stream_wait = [](pq_driver* d, int device, pq_stream stream, pq_event event) {
    return self(d).call_on(device, &api::hipStreamWaitEvent_, as_stream(stream), as_event(event),
                           0U);
  };
  t.stream_call = [](pq_driver* d, int device, pq_stream stream, void (*function)(void*),
                     void* argument) {
    return self(d).call_on(device, &api::hipLaunchHostFunc_, as_stream(stream), function, argument);
  };
  t.copy = [](pq_driver* d, int device, void* to, const void* from, size_t bytes,
              pq_stream stream) {
    return self(d).call_on(device, &api::hipMemcpyAsync_, to, from, bytes, hipMemcpyDefault,
                           as_stream(stream));
  };
  t.fill = [](pq_driver* d, int device, void* to, uint8_t value, size_t bytes, pq_stream stream) {
    return self(d).call_on(device, &api::hipMemsetAsync_, to, int{value}, bytes, as_stream(stream));
  };
}

void add_events(pq_backend_table& t) {
  t.event_create = [](pq_driver* d, int device, pq_event* event) {
    return produce<hipEvent_t>(d, device, event, &api::hipEventCreateWithFlags_,
                               unsigned{hipEventDisableTiming});
  };
  t.event_destroy = [](pq_driver* d, int device, pq_event event) {
    const std::lock_guard lock(self(d).mutex);
    self(d).recorded_on.erase(event);
    return self(d).call_on(device, &api::hipEventDestroy_, as_event(event));
  };
  t.event_record = &event_record;
  t.event_record_device = [](pq_driver*, int, pq_event) {
    return pq_result{PQ_ERROR_UNSUPPORTED, hipErrorNotSupported, "a device-wide event"};
  };
  t.event_query = [](pq_driver* d, int device, pq_event event) {
    if (hidden(self(d), device, event))
      return pq_result{PQ_ERROR_NOT_READY, hipErrorNotReady, "hipEventQuery"};
    return self(d).call_on(device, &api::hipEventQuery_, as_event(event));
  };
  t.event_synchronize = [](pq_driver* d, int device, pq_event event) {
    if (hidden(self(d), device, event))
      return pq_result{PQ_ERROR_CAPTURE, hipErrorCapturedEvent, "hipEventSynchronize"};
    return self(d).call_on(device, &api::hipEventSynchronize_, as_event(event));
  };
}

void add_capture(pq_backend_table& t) {
  static_assert(int{PQ_CAPTURE_GLOBAL} == int{hipStreamCaptureModeGlobal} &&
                int{PQ_CAPTURE_THREAD_LOCAL} == int{hipStreamCaptureModeThreadLocal} &&
                int{PQ_CAPTURE_RELAXED} == int{hipStreamCaptureModeRelaxed});
  t.capture_state = &capture_state;
  t.capture_mode_exchange = [](pq_driver* d, int device, pq_capture_mode* mode) {
    auto native = static_cast<hipStreamCaptureMode>(*mode);
    const pq_result result =
        self(d).call_on(device, &api::hipThreadExchangeStreamCaptureMode_, &native);
    *mode = static_cast<pq_capture_mode>(native);
    return result;
  };
  t.capture_begin = [](pq_driver* d, int device, pq_stream stream, pq_capture_mode mode) {
    return self(d).call_on(device, &api::hipStreamBeginCapture_, as_stream(stream),
                           static_cast<hipStreamCaptureMode>(mode));
  };
  t.capture_end = &capture_end;
  t.graph_launch = [](pq_driver* d, int device, pq_graph graph, pq_stream stream) {
    return self(d).call_on(device, &api::hipGraphLaunch_, static_cast<hipGraphExec_t>(graph),
                           as_stream(stream));
  };
  t.graph_destroy = [](pq_driver* d, int device, pq_graph graph) {
    return self(d).call_on(device, &api::hipGraphExecDestroy_, static_cast<hipGraphExec_t>(graph));
  };
}

}  // namespace pagequilt::hip
