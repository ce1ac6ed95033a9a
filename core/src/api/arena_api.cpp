// The C API: arenas.
#include "api/pool_handle.hpp"

using namespace pagequilt::core;

pq_status pq_arena_create(pq_pool* pool, const pq_arena_options* options, pq_arena* arena) {
  return guarded([&] {
    pq_arena& made = given(arena, "arena");
    auto full = pagequilt::sized<pq_arena_options>();
    if (options != nullptr) copy_fields(full, given_struct(options, "options"));
    made = given(pool, "pool").create_arena(full);
  });
}

pq_status pq_arena_add_flags(pq_pool* pool, pq_arena arena, uint32_t flags) {
  return call(pool, &pq_pool::add_arena_flags, arena, flags);
}

pq_status pq_arena_release(pq_pool* pool, pq_arena arena, pq_stream stream) {
  return pq_graph_pool_release(pool, arena, stream);
}

pq_status pq_arena_allocate(pq_pool* pool, pq_arena arena, size_t bytes, size_t alignment,
                            pq_stream stream, void** block) {
  return allocate_with(
      pool, bytes, stream, block,
      [&](pq_pool& from) { return from.allocate_in(arena, bytes, alignment, stream); }, arena);
}

pq_status pq_arena_reuse(pq_pool* pool, pq_arena arena, size_t bytes, size_t alignment,
                         pq_stream stream, void** block) {
  return allocate_with(
      pool, bytes, stream, block,
      [&](pq_pool& from) { return from.reuse_in(arena, bytes, alignment, stream); }, arena);
}

pq_status pq_arena_allocate_at(pq_pool* pool, pq_arena arena, void* address, size_t bytes,
                               pq_stream stream) {
  const pq_status status = call(pool, &pq_pool::allocate_at, arena, address, bytes, stream);
  if (status == PQ_SUCCESS && pool->trace != nullptr)
    pool->trace->allocated(address, bytes, stream, arena);
  return status;
}

pq_status pq_arena_trim(pq_pool* pool, pq_arena arena) {
  return call(pool, &pq_pool::trim_arena, arena);
}

pq_status pq_arena_get_stats(pq_pool* pool, pq_arena arena, pq_arena_stats* stats) {
  return guarded(
      [&] { copy_fields(given_struct(stats, "stats"), given(pool, "pool").arena_stats(arena)); });
}

pq_status pq_arena_list(pq_pool* pool, pq_arena arena,
                        void (*visit)(void* context, const pq_arena_entry* entry), void* context) {
  return guarded([&] {
    if (visit == nullptr) throw_null_argument("visit");
    for (const pq_arena_entry& each : given(pool, "pool").list_arena(arena, std::nullopt))
      visit(context, &each);
  });
}

pq_status pq_arena_list_new(pq_pool* pool, pq_arena arena, uint64_t since,
                            void (*visit)(void* context, const pq_arena_entry* entry),
                            void* context) {
  return guarded([&] {
    if (visit == nullptr) throw_null_argument("visit");
    for (const pq_arena_entry& each : given(pool, "pool").list_arena(arena, since))
      visit(context, &each);
  });
}
