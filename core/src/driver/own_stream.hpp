#pragma once

#include "driver/driver.hpp"

namespace pagequilt::core {

/// A stream for the library's own work, which never waits for the legacy default stream.
class own_stream {
 public:
  explicit own_stream(driver& calls) : driver_(calls) {
    driver_.require(&table::stream_create, 0U, &stream_);
  }
  own_stream(const own_stream&) = delete;
  own_stream& operator=(const own_stream&) = delete;
  ~own_stream() { driver_.undo(&table::stream_destroy, stream_); }

  [[nodiscard]] pq_stream get() const { return stream_; }

 private:
  driver& driver_;
  pq_stream stream_ = nullptr;
};

}  // namespace pagequilt::core
