/* The C API: tags, whose memory can leave the device while its addresses stay. See pagequilt.h.
 *
 * A tag names one or more arenas. It can sleep, which leaves its addresses unusable until it wakes,
 * or be offloaded to pages of the host's RAM, on which kernels go on working, slowly. Pointers and
 * captured graphs survive both.
 *
 * Moving needs paged mode, and no open capture. No other thread may queue work on the memory during
 * the call, and requests for the tag wait for it. Memory that is fixed, or that an importer has
 * open, cannot move. A failure loses no data, and the call can be made again. */
#ifndef PAGEQUILT_TAG_H
#define PAGEQUILT_TAG_H

#include <pagequilt/arena.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Like pq_allocate_aligned. A tag is any text of 1 to 255 bytes. This and the next call make it if
 * it is new, and fail while it is asleep. */
PQ_EXPORT pq_status pq_tag_allocate(pq_pool* pool, const char* tag, size_t bytes, size_t alignment,
                                    pq_stream stream, void** block);
/** Adds an arena or a graph pool to a tag, for good. */
PQ_EXPORT pq_status pq_arena_set_tag(pq_pool* pool, pq_arena arena, const char* tag);
/** Forgets the tag, and frees its host copy. Its blocks stay where they are, so none may be asleep.
 * `stream` is as for pq_arena_release. */
PQ_EXPORT pq_status pq_tag_release(pq_pool* pool, const char* tag, pq_stream stream);

enum {
  /** For a sleep: the contents are not needed, and will wake as zeros. Frees the host copy. */
  PQ_MOVE_DISCARD = 1 << 0,
  /** For a sleep or an offload: nothing has been written since the memory last woke or was
   * prefetched, so the copy that it came from serves again. */
  PQ_MOVE_UNCHANGED = 1 << 1,
  /** For a wake: frees the host copy, which would make the next sleep faster. For a prefetch: the
   * host pages go back to the pool, which frees them at a trim. */
  PQ_MOVE_DROP_COPY = 1 << 2
};

/** Waits for the whole device, copies the tag's contents to the host, and gives its pages back to
 * the driver. Offloaded pages stay as they are. If the host has too little RAM, all stays awake.
 * Sleeping blocks can be freed. */
PQ_EXPORT pq_status pq_tag_sleep(pq_pool* pool, const char* tag, uint32_t flags);
/** Any stream can use the memory once this returns. If it fails, all stays asleep. */
PQ_EXPORT pq_status pq_tag_wake(pq_pool* pool, const char* tag, uint32_t flags);

/** Copies bytes that sleep at `address` to host memory, without waking them. Fails with
 * PQ_ERROR_INVALID_POINTER unless the tag's host copy has them all. */
PQ_EXPORT pq_status pq_tag_read(pq_pool* pool, const char* tag, const void* address, size_t bytes,
                                void* to);

/** Puts the tag's blocks, and its later ones, on host pages. Its device pages go back to the pool.
 *
 * The call waits for the work that `stream` has queued, queues the copy there, and returns. So
 * order other streams' earlier uses before it, and their later ones after it. With PQ_NO_STREAM it
 * waits for the whole device, and for the copy. If the driver fails, some pages may have moved.
 *
 * It also waits for the work of the tag's freed blocks. With stream_affinity, that is the work of
 * every attached stream, until the pool has seen each get past the free. */
PQ_EXPORT pq_status pq_tag_offload(pq_pool* pool, const char* tag, uint32_t flags,
                                   pq_stream stream);
/** Brings them back in the same way. If the device has too little memory, none moves. */
PQ_EXPORT pq_status pq_tag_prefetch(pq_pool* pool, const char* tag, uint32_t flags,
                                    pq_stream stream);
/** The same for one block of a tag or an arena. A page that it shares with another block stays,
 * and so does one whose other addresses a graph may use, on the host too. The tag's calls move
 * those. */
PQ_EXPORT pq_status pq_block_offload(pq_pool* pool, void* block, uint32_t flags, pq_stream stream);
PQ_EXPORT pq_status pq_block_prefetch(pq_pool* pool, void* block, uint32_t flags, pq_stream stream);

/** Only the calling thread's requests may move it. */
enum { PQ_COLD_THIS_THREAD = 1 << 0 };

/** Lets the tag overflow: a request that would fail waits for the whole device, and offloads what
 * it lacks from the tags with the highest `coldness`. Those pages stay on the host until a
 * prefetch. 0 takes the mark off.
 *
 * Any thread's request may do that. So a thread that is to queue work on the tag, while others may
 * allocate, must first take the mark off or set PQ_COLD_THIS_THREAD. */
PQ_EXPORT pq_status pq_tag_mark_cold(pq_pool* pool, const char* tag, uint32_t coldness,
                                     uint32_t flags);

typedef struct pq_tag_stats {
  size_t size;
  /** As requested, wherever they are. */
  uint64_t live_bytes;
  /* In whole pages. */
  uint64_t held_bytes;
  uint64_t sleeping_bytes;
  uint64_t offloaded_bytes;
  /** The RAM that it takes: its host copy and its host pages, also those kept for the next time. */
  uint64_t host_bytes;
  uint32_t asleep;
  uint32_t coldness;
} pq_tag_stats;

PQ_EXPORT pq_status pq_tag_get_stats(pq_pool* pool, const char* tag, pq_tag_stats* stats);

#ifdef __cplusplus
}
#endif

#endif
