// The C API: the transfer engine.
#include "api/boundary.hpp"
#include "transfer/engine.hpp"

struct pq_transfer_engine : pagequilt::core::transfer_engine {
  using transfer_engine::transfer_engine;
};

using namespace pagequilt::core;

pq_status pq_transfer_engine_create(pq_backend* backend, int device,
                                    const pq_transfer_options* options,
                                    pq_transfer_engine** engine) {
  return guarded([&] {
    given(engine, "engine") = nullptr;
    auto chosen = pagequilt::sized<pq_transfer_options>();
    if (options != nullptr) copy_fields(chosen, given_struct(options, "options"));
    *engine = std::make_unique<pq_transfer_engine>(given(backend, "backend").opened, device, chosen,
                                                   config::from_environment().staging)
                  .release();
  });
}

void pq_transfer_engine_destroy(pq_transfer_engine* engine) {
  if (engine != nullptr && !engine->process().forked()) destroy(engine);
}

uint64_t pq_transfer_engine_pinned_bytes(const pq_transfer_engine* engine) {
  return engine != nullptr ? engine->pinned_bytes() : 0;
}

pq_status pq_transfer_to_device(pq_transfer_engine* engine, void* destination, const void* source,
                                size_t bytes, pq_stream stream, pq_progress_callback progress,
                                void* context) {
  return guarded([&] {
    given(engine, "engine").to_device(destination, source, bytes, stream, {progress, context});
  });
}

pq_status pq_transfer_from_device(pq_transfer_engine* engine, void* destination, const void* source,
                                  size_t bytes, pq_stream stream, pq_progress_callback progress,
                                  void* context) {
  return guarded([&] {
    given(engine, "engine").from_device(destination, source, bytes, stream, {progress, context});
  });
}

pq_status pq_transfer_file(pq_transfer_engine* engine, const char* path,
                           const pq_file_range* ranges, size_t count, pq_stream stream,
                           pq_progress_callback progress, void* context) {
  return guarded([&] {
    if (ranges == nullptr && count != 0) throw_null_argument("ranges");
    given(engine, "engine")
        .read_file(&given(path, "path"), {ranges, count}, stream, {progress, context});
  });
}

void pq_transfer_cancel(pq_transfer_engine* engine) {
  if (engine != nullptr) engine->cancel();
}
