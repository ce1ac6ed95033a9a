/* The C API: arenas. See pagequilt.h.
 *
 * An arena is a named range of addresses whose pages come from its pool, and go back to it. Its
 * blocks coalesce, can be listed, and can be taken again at their address. Free them with pq_free.
 *
 * Every graph pool is an arena, and every arena can be given to pq_capture_begin. Memory that held
 * a block during a capture stays until the arena is released. The caller must order its graphs'
 * launches with each other, and with any work on blocks that it takes from the arena later. */
#ifndef PAGEQUILT_ARENA_H
#define PAGEQUILT_ARENA_H

#include <pagequilt/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef pq_graph_pool pq_arena;

enum {
  /** Each segment is a driver allocation of its own, which legacy IPC can export. */
  PQ_ARENA_PLAIN = 1 << 0,
  /** No memory goes back before the arena is released: for one that a library has registered. */
  PQ_ARENA_KEEPS_MEMORY = 1 << 1,
  /** Each block has a whole segment. */
  PQ_ARENA_WHOLE_SEGMENTS = 1 << 2
};

typedef struct pq_arena_options {
  size_t size;
  /** For messages. It is copied, and may be null. */
  const char* name;
  /** PQ_ARENA_ flags. */
  uint32_t flags;
  /** Set both to supply the segments yourself. They are called with no lock held, and count against
   * the pool's limit. `allocate` returns null to refuse, or an address aligned to 256 bytes. */
  void* (*allocate)(void* context, size_t bytes);
  void (*free)(void* context, void* segment, size_t bytes);
  void* context;
} pq_arena_options;

/** Null options give the same as pq_graph_pool_create. */
PQ_EXPORT pq_status pq_arena_create(pq_pool* pool, const pq_arena_options* options,
                                    pq_arena* arena);
/** For any flag but PQ_ARENA_PLAIN. It applies from now on. */
PQ_EXPORT pq_status pq_arena_add_flags(pq_pool* pool, pq_arena arena, uint32_t flags);
/** The same as pq_graph_pool_release. Live blocks stay usable, and can still be listed. Plain and
 * supplied segments go, once their work has finished, at a trim or when memory runs short. */
PQ_EXPORT pq_status pq_arena_release(pq_pool* pool, pq_arena arena, pq_stream stream);

/** Like pq_allocate_aligned. A freed block serves later requests of its own stream. */
PQ_EXPORT pq_status pq_arena_allocate(pq_pool* pool, pq_arena arena, size_t bytes, size_t alignment,
                                      pq_stream stream, void** block);
/** The same, but only from memory that the arena holds and that this stream may use now. It does
 * not grow, or wait for another stream. Without such memory it succeeds, and gives null. */
PQ_EXPORT pq_status pq_arena_reuse(pq_pool* pool, pq_arena arena, size_t bytes, size_t alignment,
                                   pq_stream stream, void** block);
/** Takes free addresses of the arena as a block, with undefined contents. Waits for up to
 * `patience_ms` while other streams may still use them. If they are in use or not the arena's, it
 * fails with PQ_ERROR_INVALID_POINTER and changes nothing. */
PQ_EXPORT pq_status pq_arena_allocate_at(pq_pool* pool, pq_arena arena, void* address, size_t bytes,
                                         pq_stream stream);

/** Gives the arena's idle, finished memory back now. Otherwise the pool takes it before it grows,
 * except for plain and supplied segments. */
PQ_EXPORT pq_status pq_arena_trim(pq_pool* pool, pq_arena arena);

typedef struct pq_arena_stats {
  size_t size;
  uint64_t held_bytes;
  /** As requested, unrounded. */
  uint64_t live_bytes;
  /** How many pages and segments have come or gone. */
  uint64_t changes;
  /** In pages that have left the device. They do not count as held. */
  uint64_t sleeping_bytes;
  uint64_t offloaded_bytes;
} pq_arena_stats;

/** All zero once a released arena has given everything back. */
PQ_EXPORT pq_status pq_arena_get_stats(pq_pool* pool, pq_arena arena, pq_arena_stats* stats);

typedef enum pq_arena_kind {
  PQ_ARENA_BLOCK = 0,
  /** A block may span adjacent pages. */
  PQ_ARENA_PAGE = 1,
  PQ_ARENA_SEGMENT = 2
} pq_arena_kind;

typedef struct pq_arena_entry {
  size_t size;
  pq_arena_kind kind;
  /** It is among the addresses that serve blocks of up to 1 MiB. */
  uint32_t small;
  void* address;
  uint64_t bytes;
  /** The stream that these addresses serve. */
  pq_stream stream;
  /** Of a page or segment: those that came later have higher numbers. */
  uint64_t number;
} pq_arena_entry;

/** Calls `visit`, with no lock held, for each page, segment and live block, in order of address. A
 * block comes after the page or segment that it starts in. */
PQ_EXPORT pq_status pq_arena_list(pq_pool* pool, pq_arena arena,
                                  void (*visit)(void* context, const pq_arena_entry* entry),
                                  void* context);
/** The same for only the pages and segments that have come since `changes` was `since`. */
PQ_EXPORT pq_status pq_arena_list_new(pq_pool* pool, pq_arena arena, uint64_t since,
                                      void (*visit)(void* context, const pq_arena_entry* entry),
                                      void* context);

#ifdef __cplusplus
}
#endif

#endif
