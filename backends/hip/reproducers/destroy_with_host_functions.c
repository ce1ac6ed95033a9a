/* One thread of the runtime does the bookkeeping for finished work, and runs host functions. It
 * fills each gap in its list of jobs with the last entry, so they run out of order.
 * hipStreamDestroy waits only for the stream's last job, and an earlier one then writes to the
 * freed stream. */
#include <malloc.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "must.h"

enum { most_kept = 4096, pattern = 0xa5, rounds = 8 };

static _Thread_local int keeping;
static unsigned char* kept[most_kept];
static int kept_count;

/* NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): glibc's name. */
void __libc_free(void* address);

/* What hipStreamDestroy frees is filled and kept, so that a later write shows and does no harm. */
void free(void* address) {
  if (keeping && address != NULL && kept_count < most_kept) {
    kept[kept_count++] = memset(address, pattern, malloc_usable_size(address));
  } else {
    __libc_free(address);
  }
}

static int freed_memory_has_changed(void) {
  for (int block = 0; block < kept_count; ++block) {
    for (size_t at = 0; at < malloc_usable_size(kept[block]); ++at)
      if (kept[block][at] != pattern) return 1;
  }
  return 0;
}

static void sleep_for(void* milliseconds) { usleep((uintptr_t)milliseconds * 1000); }

/* The query gives the runtime's thread a job for this stream. */
static void queue_work(hipStream_t stream, void* bytes) {
  MUST(hipMemsetAsync(bytes, 0, 64, stream));
  (void)hipStreamQuery(stream);
}

/* The stream's third job runs, then the second host function, and then its second job. */
static void destroy_a_stream(hipStream_t first, hipStream_t second, void* bytes) {
  hipStream_t stream = NULL;
  MUST(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  MUST(hipLaunchHostFunc(first, sleep_for, (void*)100));
  usleep(20000);
  queue_work(stream, bytes);
  MUST(hipLaunchHostFunc(second, sleep_for, (void*)100));
  queue_work(stream, bytes);
  MUST(hipLaunchHostFunc(second, sleep_for, NULL));
  queue_work(stream, bytes);
  keeping = 1;
  MUST(hipStreamDestroy(stream));
  keeping = 0;
  MUST(hipDeviceSynchronize());
}

int main(void) {
  hipStream_t first = NULL;
  hipStream_t second = NULL;
  void* bytes = NULL;
  MUST(hipMalloc(&bytes, 64));
  MUST(hipMemset(bytes, 0, 64));
  MUST(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
  MUST(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
  for (int round = 0; round < rounds && !freed_memory_has_changed(); ++round)
    destroy_a_stream(first, second, bytes);
  const int changed = freed_memory_has_changed();
  printf("a destroyed stream's memory: %s\n", changed ? "written to" : "left alone");
  return changed;
}
