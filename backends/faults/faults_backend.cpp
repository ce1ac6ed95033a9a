// Wraps any backend, and misbehaves as a known driver does.
#include <pagequilt/backend.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "profiles.hpp"

namespace pagequilt::faults {
namespace {

using table = pq_backend_table;

/// A split device pointer is the host's with a tag in the bits above any real address.
constexpr unsigned tag_shift = 57;

struct wrapper {
  struct pin {
    std::size_t bytes;
    bool registered;
    std::uintptr_t tag;
  };

  wrapper(const table& wrapped, pq_driver* opened, const behaviour& chosen)
      : inner(wrapped), driver(opened), faults(chosen) {}

  /// How many registrations in a row end at the address.
  [[nodiscard]] std::uint64_t run_before(std::uintptr_t address) const {
    std::uint64_t count = 0;
    for (auto at = pins.lower_bound(address); at != pins.begin(); ++count) {
      --at;
      if (!at->second.registered || at->first + at->second.bytes != address) break;
      address = at->first;
    }
    return count;
  }

  const table inner;
  pq_driver* const driver;
  const behaviour faults;
  std::atomic<std::uint64_t> calls = 0;
  std::mutex mutex;
  std::map<std::uintptr_t, pin> pins;
  std::uint64_t pinned_bytes = 0;
  std::uintptr_t pins_made = 0;
  void* stuck = nullptr;
};

wrapper& self(pq_driver* driver) { return *reinterpret_cast<wrapper*>(driver); }
std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

pq_result refusal(std::int32_t code, const char* call) {
  return {code == 2 ? PQ_ERROR_OUT_OF_MEMORY : PQ_ERROR_INVALID_ARGUMENT, code, call};
}

template <auto Entry, class... Arguments>
pq_result forward(pq_driver* driver, int device, Arguments... arguments) {
  wrapper& w = self(driver);
  if (++w.calls == w.faults.fail_call) return {PQ_ERROR_DRIVER, 999, "the call chosen to fail"};
  return (w.inner.*Entry)(w.driver, device, arguments...);
}

template <auto... Entries>
void pass_through(table& t) {
  ((t.*Entries = &forward<Entries>), ...);
}

/// Makes a pinning call within the quota, and books what it pinned at `*address`.
template <class Call>
pq_result pin(wrapper& w, void* const* address, std::size_t bytes, bool registered,
              const char* name, Call call) noexcept {
  const std::lock_guard lock(w.mutex);
  if (registered && w.run_before(number(*address)) >= w.faults.most_adjacent_registrations) {
    return refusal(w.faults.refusal_code, name);
  }
  if (bytes > w.faults.pin_quota - w.pinned_bytes) return refusal(2, name);
  const pq_result result = call();
  if (result.status != PQ_SUCCESS) return result;
  w.pins[number(*address)] = {bytes, registered, 1 + w.pins_made++ % 63};
  w.pinned_bytes += bytes;
  return result;
}

/// The inner call may wait for the device, so it is made unlocked.
template <auto Entry>
pq_result unpin(pq_driver* driver, int device, void* address) {
  wrapper& w = self(driver);
  std::unique_lock lock(w.mutex);
  if (Entry == &table::host_unregister && w.faults.first_unregister_fails) {
    if (w.stuck == nullptr) w.stuck = address;
    if (w.stuck == address) return {PQ_ERROR_DRIVER, 999, "host_unregister"};
  }
  auto booked = w.pins.extract(number(address));
  lock.unlock();
  const pq_result result = forward<Entry>(driver, device, address);
  lock.lock();
  if (result.status != PQ_SUCCESS) {
    w.pins.insert(std::move(booked));
  } else if (booked) {
    w.pinned_bytes -= booked.mapped().bytes;
  }
  return result;
}

void* untagged(const void* address) {
  return reinterpret_cast<void*>(number(address) & ((std::uintptr_t{1} << tag_shift) - 1));
}

void add_host_memory(table& t) {
  t.host_register = [](pq_driver* d, int device, void* address, size_t bytes, uint32_t flags) {
    const behaviour& faults = self(d).faults;
    if (bytes > faults.largest_registration) return refusal(faults.refusal_code, "host_register");
    return pin(self(d), &address, bytes, true, "host_register",
               [&] { return forward<&table::host_register>(d, device, address, bytes, flags); });
  };
  t.host_allocate = [](pq_driver* d, int device, size_t bytes, void** address) {
    const std::uint64_t largest = self(d).faults.largest_runtime_pin;
    if (bytes > largest) return refusal(largest == 0 ? 2 : 1, "host_allocate");
    return pin(self(d), address, bytes, false, "host_allocate",
               [&] { return forward<&table::host_allocate>(d, device, bytes, address); });
  };
  t.host_unregister = &unpin<&table::host_unregister>;
  t.host_free = &unpin<&table::host_free>;
  t.host_device_pointer = [](pq_driver* d, int device, void* address, void** on_device) {
    const pq_result result = forward<&table::host_device_pointer>(d, device, address, on_device);
    wrapper& w = self(d);
    const std::lock_guard lock(w.mutex);
    const auto after = w.pins.upper_bound(number(address));
    if (result.status == PQ_SUCCESS && w.faults.split_pointers && after != w.pins.begin()) {
      const std::uintptr_t tag = std::prev(after)->second.tag;
      *on_device = reinterpret_cast<void*>(number(*on_device) | tag << tag_shift);
    }
    return result;
  };
  t.copy = [](pq_driver* d, int device, void* to, const void* from, size_t bytes, pq_stream on) {
    return forward<&table::copy>(d, device, untagged(to), untagged(from), bytes, on);
  };
}

table make_table(const table& inner) {
  table t{};
  t.size = sizeof t;
  t.version = PQ_BACKEND_VERSION;
  t.name = inner.name;
  t.open = [](const pq_backend_setting*, size_t, pq_driver**, char*, size_t) {
    return pq_result{PQ_ERROR_UNSUPPORTED, 0, "opening a wrapped table"};
  };
  t.close = [](pq_driver* d) {
    const std::unique_ptr<wrapper> owned(&self(d));
    owned->inner.close(owned->driver);
  };
  t.device_count = [](pq_driver* d, int* count) {
    return self(d).inner.device_count(self(d).driver, count);
  };
  t.device_info = [](pq_driver* d, int device, pq_device_info* info) {
    const pq_result result = self(d).inner.device_info(self(d).driver, device, info);
    info->capabilities |= PQ_CAP_SIMULATED;
    if (const char* release = self(d).faults.kernel_release) {
      std::snprintf(info->kernel_release, sizeof info->kernel_release, "%s", release);
    }
    return result;
  };
  pass_through<
      &table::memory_info, &table::device_synchronize, &table::memory_allocate, &table::memory_free,
      &table::page_granularity, &table::range_reserve, &table::range_free, &table::page_create,
      &table::page_release, &table::page_map, &table::page_unmap, &table::set_access,
      &table::page_export, &table::page_import, &table::stream_create, &table::stream_destroy,
      &table::stream_synchronize, &table::stream_id, &table::stream_device, &table::stream_wait,
      &table::stream_call, &table::event_create, &table::event_destroy, &table::event_record,
      &table::event_record_device, &table::event_query, &table::event_synchronize,
      &table::capture_state, &table::capture_mode_exchange, &table::capture_begin,
      &table::capture_end, &table::graph_launch, &table::graph_destroy, &table::peer_possible,
      &table::peer_enable, &table::ipc_export, &table::ipc_open, &table::ipc_close>(t);
  add_host_memory(t);
  return t;
}

}  // namespace
}  // namespace pagequilt::faults

/// Replaces an opened backend with a wrapper that owns it. libpagequilt finds this by name.
extern "C" pq_status pq_embedded_faults(pq_backend_table* table, pq_driver** driver,
                                        const char* profiles, const pq_backend_setting* settings,
                                        size_t count, char* reason, size_t reason_size) {
  using namespace pagequilt::faults;
  try {
    auto made =
        std::make_unique<wrapper>(*table, *driver, read_behaviour(profiles, {settings, count}));
    *table = make_table(made->inner);
    *driver = reinterpret_cast<pq_driver*>(made.release());
    return PQ_SUCCESS;
  } catch (const std::invalid_argument& why) {
    std::snprintf(reason, reason_size, "%s", why.what());
    return PQ_ERROR_INVALID_ARGUMENT;
  } catch (const std::exception&) {
    return PQ_ERROR_HOST_MEMORY;
  }
}
