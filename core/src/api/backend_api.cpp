// The C API: backends and the platform.
#include <cstdio>

#include "api/boundary.hpp"
#include "diagnosis/platform.hpp"

using namespace pagequilt::core;

namespace {

config configured(const char* settings) {
  config options = config::from_environment();
  if (settings != nullptr) options.apply(settings);
  return options;
}

pq_backend* hand_over(std::shared_ptr<opened_backend> opened) {
  return std::make_unique<pq_backend>(pq_backend{std::move(opened)}).release();
}

}  // namespace

pq_status pq_backend_open(const char* name, const char* settings, pq_backend** backend) {
  return guarded([&] {
    given(backend, "backend") = nullptr;
    config options = configured(settings);
    if (name != nullptr) options.backend = name;
    *backend = hand_over(opened_backend::open(options));
  });
}

pq_status pq_backend_default_name(char* name, size_t capacity) {
  return guarded([&] {
    std::snprintf(&given(name, "name"), capacity, "%s", config::from_environment().backend.c_str());
  });
}

pq_status pq_backend_open_table(const pq_backend_table* table, const char* settings,
                                pq_backend** backend) {
  return guarded([&] {
    given(backend, "backend") = nullptr;
    *backend =
        hand_over(std::make_shared<opened_backend>(given(table, "table"), configured(settings)));
  });
}

void pq_backend_close(pq_backend* backend) { destroy(backend); }

const pq_backend_table* pq_backend_get_table(const pq_backend* backend) {
  return backend != nullptr ? &backend->opened->table() : nullptr;
}

pq_driver* pq_backend_get_driver(const pq_backend* backend) {
  return backend != nullptr ? backend->opened->instance() : nullptr;
}

pq_status pq_platform_get(const pq_backend* backend, int device, pq_platform* platform) {
  return guarded([&] {
    pq_platform& out = given_struct(platform, "platform");
    std::optional<driver> calls;
    if (backend != nullptr) calls.emplace(backend->opened, device);
    copy_fields(out, describe_platform(calls ? &*calls : nullptr));
  });
}

pq_status pq_backend_device_info(const pq_backend* backend, int device, pq_device_info* info) {
  return guarded([&] {
    copy_fields(given_struct(info, "info"), given(backend, "backend").opened->device_info(device));
  });
}
