// What the parts of the backend table share.
#pragma once

#include <bit>

#include "instance.hpp"

namespace pagequilt::hip {

using api = runtime;

/// The table needs a handle other than null for the legacy stream. HIP's own, which has this value,
/// is not safe to pass to most releases.
inline void* const legacy_stream = reinterpret_cast<void*>(1);

inline instance& self(pq_driver* driver) { return *reinterpret_cast<instance*>(driver); }
inline hipStream_t as_stream(pq_stream stream) {
  return static_cast<hipStream_t>(stream != legacy_stream ? stream : nullptr);
}
inline vmm_address as_address(void* address) { return std::bit_cast<vmm_address>(address); }
inline page_handle as_page(pq_page page) { return std::bit_cast<page_handle>(page); }

/// Calls a function whose first parameter receives a `Native`, and stores that in `*out`.
template <class Native, class Out, class Entry, class... Arguments>
pq_result produce(pq_driver* driver, int device, Out* out, Entry entry, Arguments... arguments) {
  Native made{};
  const pq_result result = self(driver).call_on(device, entry, &made, arguments...);
  if (!failed(result)) *out = std::bit_cast<Out>(made);
  return result;
}

inline void keep_hsa_loaded(const instance& hip) {
  if (const auto hold = hip.api().hsa_init_) {
    [[maybe_unused]] static const int once = hold();
  }
}

/// HIP's own answer, except that a capture which the program has broken may count as over. AMD's
/// runtime calls it broken for ever, also once it has been ended. Nothing of it will ever run, and
/// its stream takes fences as an idle one does.
pq_result capture_status(instance& hip, int device, hipStream_t stream,
                         hipStreamCaptureStatus& status);

void add_plain_memory(pq_backend_table& t);
void add_reservations(pq_backend_table& t);
void add_virtual_memory(pq_backend_table& t);
void add_host_memory(pq_backend_table& t);
void add_streams(pq_backend_table& t);
void add_events(pq_backend_table& t);
void add_capture(pq_backend_table& t);

}  // namespace pagequilt::hip
