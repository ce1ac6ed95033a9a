#pragma once

#include <pagequilt/status.h>

#include <cstdint>

namespace pagequilt::host {

/// A call that the backend turns down. Thrown inside it and caught at the table. The codes are
/// those that the CUDA driver gives for the same mistake.
struct refusal {
  pq_status status;
  std::int32_t code;
};

inline constexpr refusal invalid_value{PQ_ERROR_INVALID_ARGUMENT, 1};
inline constexpr refusal no_memory{PQ_ERROR_OUT_OF_MEMORY, 2};
inline constexpr refusal not_initialized{PQ_ERROR_CONTEXT_LOST, 3};
inline constexpr refusal invalid_device{PQ_ERROR_UNAVAILABLE, 101};
inline constexpr refusal invalid_context{PQ_ERROR_INVALID_ARGUMENT, 201};
inline constexpr refusal invalid_handle{PQ_ERROR_INVALID_ARGUMENT, 400};
inline constexpr refusal illegal_state{PQ_ERROR_DRIVER, 401};
inline constexpr refusal not_ready{PQ_ERROR_NOT_READY, 600};
inline constexpr refusal illegal_address{PQ_ERROR_CONTEXT_LOST, 700};
inline constexpr refusal already_registered{PQ_ERROR_ALREADY_REGISTERED, 712};
inline constexpr refusal not_registered{PQ_ERROR_INVALID_ARGUMENT, 713};
inline constexpr refusal not_supported{PQ_ERROR_UNSUPPORTED, 801};
inline constexpr refusal capture_unsupported{PQ_ERROR_CAPTURE, 900};
inline constexpr refusal capture_invalidated{PQ_ERROR_CAPTURE, 901};
inline constexpr refusal capture_merge{PQ_ERROR_CAPTURE, 902};
inline constexpr refusal capture_unmatched{PQ_ERROR_CAPTURE, 903};
inline constexpr refusal capture_unjoined{PQ_ERROR_CAPTURE, 904};
inline constexpr refusal capture_isolation{PQ_ERROR_CAPTURE, 905};
inline constexpr refusal capture_implicit{PQ_ERROR_CAPTURE, 906};
inline constexpr refusal captured_event{PQ_ERROR_CAPTURE, 907};
inline constexpr refusal capture_wrong_thread{PQ_ERROR_CAPTURE, 908};

[[noreturn]] inline void refuse(refusal why) { throw why; }

inline void require(bool condition, refusal otherwise = invalid_value) {
  if (!condition) refuse(otherwise);
}

}  // namespace pagequilt::host
