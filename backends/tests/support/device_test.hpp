// What tests that run on every backend share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pagequilt/pagequilt.hpp>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "harness/stall.hpp"

namespace pagequilt::test {

using table = pq_backend_table;
using conformance::stall;
using ::testing::HasSubstr;

/// The error that `action` throws, or one whose status is PQ_SUCCESS.
template <class Action>
error failure_of(Action action) {
  try {
    action();
  } catch (const error& why) {
    return why;
  }
  return {PQ_SUCCESS, "nothing failed"};
}

inline std::byte* at(void* base, std::size_t offset) {
  return static_cast<std::byte*>(base) + offset;
}

/// Adds to PAGEQUILT_CONF while it lives.
class scoped_conf {
 public:
  explicit scoped_conf(const std::string& added) {
    if (const char* found = std::getenv("PAGEQUILT_CONF")) before_ = found;
    setenv("PAGEQUILT_CONF", (before_ + "," + added).c_str(), 1);
  }
  scoped_conf(const scoped_conf&) = delete;
  scoped_conf& operator=(const scoped_conf&) = delete;
  ~scoped_conf() { setenv("PAGEQUILT_CONF", before_.c_str(), 1); }

 private:
  std::string before_;
};

/// Pinned words for asynchronous copies. Each is used once, so it outlives its copy.
class words : public driver_object<&table::host_free> {
 public:
  explicit words(const pagequilt::device& on)
      : driver_object(on, &table::host_allocate, capacity * sizeof(std::uint64_t)) {}

  void write(pq_stream on, void* to, std::uint64_t value) {
    std::uint64_t& source = next();
    source = value;
    device().call(&table::copy, to, &source, sizeof source, on);
  }

  /// The result is there once the stream has got this far.
  const std::uint64_t& read(pq_stream on, const void* from) {
    std::uint64_t& target = next();
    device().call(&table::copy, &target, from, sizeof target, on);
    return target;
  }

  std::uint64_t read_now(pq_stream on, const void* from) {
    const std::uint64_t& target = read(on, from);
    device().call(&table::stream_synchronize, on);
    return target;
  }

 private:
  static constexpr std::size_t capacity = 1 << 16;

  std::uint64_t& next() {
    if (used_ == capacity) throw std::length_error("out of pinned words");
    return static_cast<std::uint64_t*>(get())[used_++];
  }

  std::size_t used_ = 0;
};

/// The parameter names the backend. One that is not there is skipped, unless the environment
/// variable PAGEQUILT_TEST_REQUIRE names it.
class device_test : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    try {
      device_.emplace(backend(GetParam()));
    } catch (const error& why) {
      const char* required = std::getenv("PAGEQUILT_TEST_REQUIRE");
      ASSERT_FALSE(required != nullptr && std::string(required) == GetParam()) << why.what();
      ASSERT_EQ(why.status(), PQ_ERROR_UNAVAILABLE) << why.what();
      GTEST_SKIP() << why.what();
    }
    words_.emplace(*device_);
  }

  const device& gpu() { return device_.value(); }
  bool on_amd() { return std::string(gpu().info().architecture).rfind("gfx", 0) == 0; }
  /// For a device with no work left. A trim gives its own events a few milliseconds, which an
  /// emulator on a busy CPU can miss.
  void trim_idle(const pool& of, std::uint64_t keep = 0) {
    if (gpu().has(PQ_CAP_EMULATED)) {
      of.trim(keep);
      gpu().synchronize();
    }
    of.trim(keep);
  }

  words& data() { return words_.value(); }

  /// The vendor's code for a call, 0 on success.
  template <class Entry, class... Arguments>
  int code_of(Entry entry, Arguments... arguments) {
    return gpu().try_call(entry, arguments...).vendor_code;
  }

 private:
  std::optional<device> device_;
  std::optional<words> words_;
};

inline std::string backend_name(const ::testing::TestParamInfo<const char*>& tested) {
  return tested.param;
}

}  // namespace pagequilt::test

#define PAGEQUILT_ON_EVERY_BACKEND(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("host", "cuda", "hip"), backend_name)
