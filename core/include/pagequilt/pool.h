/* The C API: device pools. See pagequilt.h. */
#ifndef PAGEQUILT_POOL_H
#define PAGEQUILT_POOL_H

#include <pagequilt/general.h>
#include <pagequilt/oom.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Pools ---- */

typedef struct pq_pool pq_pool;

typedef enum pq_mode {
  /** Paged if the backend trusts its VMM and a round trip through it works, else plain. If VMM
   * fails later, the pool goes on with plain allocations, unless `exportable` is set. */
  PQ_MODE_AUTO = 0,
  /** Physical pages, mapped to wherever requests need them. */
  PQ_MODE_PAGED = 1,
  /** Ordinary driver allocations, as legacy IPC and some MPI transports need. */
  PQ_MODE_PLAIN = 2
} pq_mode;

enum {
  PQ_WAITS_OFF = 0,
  /** Only where the request would fail otherwise. */
  PQ_WAITS_ON = 1,
  /** Also rather than grow past the slack. That orders streams which the program has left
   * independent, and deadlocks two whose work waits for each other. */
  PQ_WAITS_EAGER = 2
};

#define PQ_NO_LIMIT UINT64_MAX
/** All ones is NaN in the IEEE floating-point formats. */
#define PQ_POISON_ALLOCATED 0xFF
#define PQ_POISON_FREED 0xDD

/** Each field has a key in PAGEQUILT_CONF, given in brackets. */
typedef struct pq_pool_options {
  size_t size;
  /** [limit] The most physical memory to hold. Under WSL2 and on an integrated GPU, the pool also
   * stops when the device is full, unless this is set to more than the device has. */
  uint64_t limit_bytes;
  /** [slack] How far past the peak of live bytes the pool grows before it moves pages or gives idle
   * segments back. INFINITY is unlimited. */
  double slack_percent;
  /** [page_size] For large blocks: a power of two from 2 MiB to 1 GiB. Zero (`auto`) means 32 MiB,
   * or less if the limit or the device is under 16 GiB. */
  uint64_t page_bytes;
  /** [mode] */
  pq_mode mode;
  /** [patience_ms] How long a request that would fail, or pq_pool_destroy, polls for unfinished
   * work. */
  uint32_t patience_ms;
  /** [moves] Whether idle pages may be mapped to other addresses, and idle segments be replaced by
   * others, while there is room to grow instead. */
  uint8_t moves;
  /** [stream_waits] When a stream may be made to wait for another stream's free: a PQ_WAITS_. */
  uint8_t stream_waits;
  /** [rdma] Ask for pages that GPUDirect RDMA can use. This and the next are dropped if they do
   * not work: see pq_pool_page_flags. */
  uint8_t rdma;
  /** [exportable] Ask for pages that pq_export_page can share, and for nothing else. */
  uint8_t exportable;

  /* For debugging. Each turns the fast path off. */

  /** [poison] Fill blocks with PQ_POISON_ALLOCATED and PQ_POISON_FREED, in stream order. */
  uint8_t poison;
  /** [guard_pages] Give each block pages of its own, and end it at an unmapped one. */
  uint8_t guard_pages;
  /** [passthrough] Make each block one driver allocation, which a memory checker can see. A free
   * may then wait for the whole device, as the driver's own does. */
  uint8_t passthrough;
  /** [leaks] List the live blocks on standard error when the pool is destroyed. */
  uint8_t leaks;

  /** [stream_affinity] Freed memory serves its own stream at once, and anything else only after all
   * the work that attached streams had queued at the free. Programs that were written for a pool
   * for each stream, such as PyTorch's or CuPy's, rely on that. No stream is made to wait. */
  uint8_t stream_affinity;
  uint8_t reserved[7];
  /** [record] If not empty, the pool writes a trace for `pagequilt replay` to a new file: this
   * path, with ".PID.N" before its extension. */
  char record[512];
  /** [margin] How much of the device to leave free, for other libraries and processes. The pool
   * does not grow into it, and a thread gives idle memory back when others have. */
  uint64_t margin_bytes;
  /** [private_pages] Pages are exportable and RDMA-capable wherever that works, also unasked. This
   * turns that off. */
  uint8_t private_pages;
  uint8_t reserved_too[7];
  /** [grow_ahead] While the job grows, a thread maps up to this much before it is asked for. The
   * pool may hold that much more. */
  uint64_t grow_ahead_bytes;
} pq_pool_options;

/** Fills in the defaults, then whatever PAGEQUILT_CONF sets. */
PQ_EXPORT pq_status pq_pool_options_init(pq_pool_options* options);
/** Applies "key=value,key=value". On failure `options` is unchanged. */
PQ_EXPORT pq_status pq_pool_options_parse(pq_pool_options* options, const char* text);

/** A pool of one device's memory. Null options mean those of pq_pool_options_init. */
PQ_EXPORT pq_status pq_pool_create(pq_backend* backend, int device, const pq_pool_options* options,
                                   pq_pool** pool);
/** Detaches all streams and gives the memory back. Live blocks stay usable: the pool lingers, for
 * pq_free alone, until the last has gone. Memory whose work outlasts `patience_ms` is left to the
 * driver rather than unmapped under a kernel. With plain allocations or graph pools left, this asks
 * about all of the device's work, as a PQ_NO_STREAM free does; on a backend without device-wide
 * events that waits for as long as the work takes. */
PQ_EXPORT void pq_pool_destroy(pq_pool* pool);
/** PQ_MODE_PAGED or PQ_MODE_PLAIN. */
PQ_EXPORT pq_mode pq_pool_mode(const pq_pool* pool);
/** Why the pool has that mode. Valid as long as the pool. */
PQ_EXPORT const char* pq_pool_mode_reason(const pq_pool* pool);
/** Those of PQ_PAGE_RDMA and PQ_PAGE_EXPORTABLE that were asked for and work. */
PQ_EXPORT uint32_t pq_pool_page_flags(const pq_pool* pool);

/* ---- Blocks ---- */

/** In place of a stream. Allocating takes only memory whose work has finished, so anything may
 * use it at once. Freeing keeps the block from reuse until all work now on the device is done.
 * Learning that would break a capture, so a process that frees this way must announce each of its
 * captures (pq_capture_begin, to any pool). */
#define PQ_NO_STREAM ((pq_stream)UINTPTR_MAX)
#define PQ_DEFAULT_ALIGNMENT 256

/** The block may be used by work queued on `stream` from now on, and by work ordered after that.
 * Zero bytes succeed and give null. */
PQ_EXPORT pq_status pq_allocate(pq_pool* pool, size_t bytes, pq_stream stream, void** block);
/** `alignment` is any power of two. */
PQ_EXPORT pq_status pq_allocate_aligned(pq_pool* pool, size_t bytes, size_t alignment,
                                        pq_stream stream, void** block);
/** Frees after the work now queued on `stream`. Uses on other streams must be ordered before
 * that, or declared with pq_record_stream. Null is ignored. */
PQ_EXPORT pq_status pq_free(pq_pool* pool, void* block, pq_stream stream);
/** Frees after the work on the stream that the block was allocated for, which may have been
 * destroyed since. That stream can have the memory again at once. For all others, and on a backend
 * without stream ids or device-wide events, this is a PQ_NO_STREAM free. */
PQ_EXPORT pq_status pq_free_on_own_stream(pq_pool* pool, void* block);
/** Declares that `stream` uses the block too. The free then also honours whatever that stream
 * has queued by the time of the free. If it is not attached, the whole device stands in for it, as
 * for PQ_NO_STREAM. */
PQ_EXPORT pq_status pq_record_stream(pq_pool* pool, void* block, pq_stream stream);

/** Gives a stream the fast path. The caller promises to detach it before destroying it, and to
 * announce captures with pq_capture_begin. Attachments are counted. The legacy default stream is
 * attached on first use; the per-thread one cannot be. */
PQ_EXPORT pq_status pq_stream_attach(pq_pool* pool, pq_stream stream);
PQ_EXPORT pq_status pq_stream_detach(pq_pool* pool, pq_stream stream);

/* ---- Graphs ---- */

/** Keeps the memory that captured graphs use. Graphs that share one must not run at once. It is an
 * arena: see arena.h. */
typedef uint64_t pq_graph_pool;

PQ_EXPORT pq_status pq_graph_pool_create(pq_pool* pool, pq_graph_pool* graph_pool);
/** Call before the vendor's begin-capture on `stream`, for every pool whose blocks the graph uses.
 * Queue nothing on the stream between the two calls.
 * Blocks allocated or freed on any stream of that capture stay with `graph_pool`. On the
 * per-thread stream, which other threads cannot ask about, call it straight after instead. Waits if
 * another thread is in a call that waits for the whole device. */
PQ_EXPORT pq_status pq_capture_begin(pq_pool* pool, pq_graph_pool graph_pool, pq_stream stream);
/** Call after the vendor's end-capture, whether or not that succeeded. */
PQ_EXPORT pq_status pq_capture_end(pq_pool* pool, pq_stream stream);
/** A capture that uses the pool unannounced gets a graph pool of its own, and the pool cannot see
 * it end. So this call must follow that end, with the vendor's id for the capture. Until then the
 * fast path may be off, PQ_NO_STREAM frees may stay with that graph pool, and destroying the pool
 * may leave memory behind. */
PQ_EXPORT pq_status pq_graph_pool_adopt(pq_pool* pool, uint64_t capture_id,
                                        pq_graph_pool* graph_pool);
/** Returns the memory after the work now on `stream`, which must follow the last launch. Blocks
 * that are still live become ordinary blocks. */
PQ_EXPORT pq_status pq_graph_pool_release(pq_pool* pool, pq_graph_pool graph_pool,
                                          pq_stream stream);

/* ---- Sharing ---- */

/** Lets `device` read and write all of the pool's blocks, present and future. */
PQ_EXPORT pq_status pq_pool_enable_peer(pq_pool* pool, int device);
/** Keeps the same physical memory at these addresses, even after their blocks are freed: for
 * libraries that cache registrations by address. The range must be backed now. Counted. */
PQ_EXPORT pq_status pq_range_fix(pq_pool* pool, void* address, size_t bytes);
/** Takes the arguments of an earlier pq_range_fix. */
PQ_EXPORT pq_status pq_range_unfix(pq_pool* pool, void* address, size_t bytes);
/** Whether the address lies in the pool's own ranges or segments, live or not. Arenas do not count.
 */
PQ_EXPORT pq_status pq_pool_owns(pq_pool* pool, const void* address, int* owned);

/** The segment or page that holds an address. Exporting fixes it: once no importer has it open,
 * call pq_range_unfix(pool, base, bytes). */
typedef struct pq_export {
  size_t size;
  void* base;
  uint64_t bytes;
  /** Of the address, from `base`. */
  uint64_t offset;
  /** From pq_export_ipc: for the backend's ipc_open, or cudaIpcOpenMemHandle. */
  pq_ipc_handle handle;
  /** From pq_export_page: for the backend's page_import. The caller closes it. */
  int64_t descriptor;
} pq_export;

/** Plain mode only. */
PQ_EXPORT pq_status pq_export_ipc(pq_pool* pool, void* address, pq_export* exported);
/** Paged mode only. A block may span several pages: export each, or see ipc.h. */
PQ_EXPORT pq_status pq_export_page(pq_pool* pool, void* address, pq_export* exported);

/* ---- Memory use ---- */

typedef struct pq_pool_stats {
  size_t size;
  /** As requested, unrounded. */
  uint64_t live_bytes;
  /** Exact with one stream; with several, off by at most their small blocks. */
  uint64_t peak_live_bytes;
  /** Physical memory, caches included. */
  uint64_t held_bytes;
  uint64_t peak_held_bytes;
  /** Held, and neither live nor kept by a graph pool. */
  uint64_t idle_bytes;
  /** The part of `idle_bytes` whose work is not known to have finished. */
  uint64_t pending_bytes;
  /** Kept by arenas, graph pools and importers, and not live. */
  uint64_t graph_pool_bytes;
  uint64_t address_bytes;
  /** The page size for large blocks. */
  uint64_t page_bytes;
  uint64_t live_blocks;
  uint64_t allocations;
  /** Times that an existing page was mapped to one more address. */
  uint64_t pages_moved;
  /** Times that a stream was made to wait for another's free. */
  uint64_t stream_waits;
  uint64_t driver_calls;
  /** The part of `held_bytes` in plain allocations. In paged mode, VMM has failed if there is any.
   */
  uint64_t plain_bytes;

  /* A device pool's `idle_bytes`, by where they are. Any of the three may be pending. */

  /** Kept for one stream, in its cache of small blocks. */
  uint64_t cached_bytes;
  /** In pages or segments that are wholly idle, and that a trim would release. */
  uint64_t releasable_bytes;
  /** Lost to rounding: in pages or segments that a block, a cache or a fix holds part of. */
  uint64_t stranded_bytes;

  /* In pages that have left the device, and count neither as held nor as live. See tag.h. */

  uint64_t sleeping_bytes;
  uint64_t offloaded_bytes;
  /** All that the pool has ever offloaded rather than fail a request. */
  uint64_t overflowed_bytes;
} pq_pool_stats;

/** Makes no driver call and does not take the pool's lock, so it is cheap to call in a loop. */
PQ_EXPORT pq_status pq_pool_get_stats(pq_pool* pool, pq_pool_stats* stats);

/** What cudaMemGetInfo would say if the device had only what this pool can get. Size a cache by
 * these figures rather than by the driver's. */
typedef struct pq_pool_capacity {
  size_t size;
  /** What the pool could get beyond `held_bytes`; the idle part of that is available too. */
  uint64_t free_bytes;
  /** The least of the limit, the device's size, and the level at which the driver has refused
   * a page while it reported plenty free. The last counts until the pool has passed that level. */
  uint64_t total_bytes;
  /** The same two figures if there were no limit. */
  uint64_t unlimited_free_bytes;
  uint64_t unlimited_total_bytes;
  uint64_t held_bytes;
  uint64_t limit_bytes;
} pq_pool_capacity;

/** Asks the driver once. */
PQ_EXPORT pq_status pq_pool_get_capacity(pq_pool* pool, pq_pool_capacity* capacity);
PQ_EXPORT pq_status pq_pool_reset_peaks(pq_pool* pool);
/** Releases idle, finished memory until at most `keep_bytes` are held, or none is left. */
PQ_EXPORT pq_status pq_pool_trim(pq_pool* pool, uint64_t keep_bytes);
/** Trims to the new limit. Live blocks above it stay. Under WSL2 this also lets the pool ask again
 * for memory that the driver has refused. */
PQ_EXPORT pq_status pq_pool_set_limit(pq_pool* pool, uint64_t limit_bytes);
/** Walks all bookkeeping; PQ_ERROR_INTERNAL names the first broken invariant. Slow. */
PQ_EXPORT pq_status pq_pool_validate(pq_pool* pool);

/** Called on the allocating thread, with no lock held, before a request fails. It may free
 * blocks. Nonzero means "try again", and is honoured up to 64 times for one request. */
typedef int (*pq_pressure_callback)(void* context, size_t requested_bytes);
/** Null removes it. A request that is already failing may still call the previous one. */
PQ_EXPORT pq_status pq_pool_set_pressure_callback(pq_pool* pool, pq_pressure_callback callback,
                                                  void* context);

#ifdef __cplusplus
}
#endif

#endif
