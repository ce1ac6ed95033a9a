#include "os/streaming_copy.hpp"

#include <algorithm>
#include <cstring>

#include "support/arithmetic.hpp"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace pagequilt::core::os {

void streaming_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t at = 0;
#ifdef __SSE2__
  constexpr std::size_t line = 64;
  constexpr std::size_t ahead = 4096;
  at = std::min(bytes, round_up(address_of(to), line) - address_of(to));
  std::memcpy(to, from, at);
  for (; at + line <= bytes; at += line) {
    __builtin_prefetch(to_pointer(address_of(from) + at + ahead), 0, 2);
    for (std::size_t part = at; part < at + line; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + at, from + at, bytes - at);
}

}  // namespace pagequilt::core::os
