/* The C API from C, with null arguments and structs of other sizes. */
#include <pagequilt/pagequilt.h>

#include <stddef.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d failed; the last error is: %s\n", line, pq_last_error());
  ++failures;
}

#define EXPECT(condition) expect(condition, __LINE__)

static void check_struct_sizes(pq_pool* pool) {
  pq_pool_stats older = {.size = offsetof(pq_pool_stats, held_bytes), .held_bytes = 123};
  EXPECT(pq_pool_get_stats(pool, &older) == PQ_SUCCESS);
  EXPECT(older.live_bytes == 1000 && older.held_bytes == 123);

  struct {
    pq_pool_stats known;
    uint64_t later_field;
  } newer = {.known.size = sizeof newer, .later_field = 456};
  EXPECT(pq_pool_get_stats(pool, &newer.known) == PQ_SUCCESS);
  EXPECT(newer.known.live_blocks == 1 && newer.later_field == 456);

  pq_pool_stats unset = {0};
  EXPECT(pq_pool_get_stats(pool, &unset) == PQ_ERROR_INVALID_ARGUMENT);
  EXPECT(strstr(pq_last_error(), "stats->size") != NULL);
}

int main(void) {
  pq_backend* backend = NULL;
  pq_pool* pool = NULL;
  void* block = NULL;
  pq_pool_options options = {.size = sizeof options};
  pq_oom_report report = {.size = sizeof report};

  EXPECT(pq_backend_open("host", NULL, &backend) == PQ_SUCCESS);
  EXPECT(pq_pool_options_init(&options) == PQ_SUCCESS);
  options.limit_bytes = 64 << 20;
  EXPECT(pq_pool_create(backend, 0, &options, &pool) == PQ_SUCCESS);
  pq_backend_close(backend);
  EXPECT(pq_allocate(pool, 1000, NULL, &block) == PQ_SUCCESS && block != NULL);
  check_struct_sizes(pool);
  EXPECT(pq_free(pool, block, NULL) == PQ_SUCCESS);

  EXPECT(pq_allocate(pool, 1 << 30, NULL, &block) == PQ_ERROR_OUT_OF_MEMORY && block == NULL);
  EXPECT(pq_last_oom_report(&report) == PQ_SUCCESS);
  EXPECT(strcmp(pq_oom_cause_name(report.cause), "limit") == 0);

  EXPECT(pq_allocate(NULL, 1, NULL, &block) == PQ_ERROR_INVALID_ARGUMENT);
  EXPECT(pq_allocate(pool, 1, NULL, NULL) == PQ_ERROR_INVALID_ARGUMENT);
  EXPECT(pq_free(NULL, block, NULL) == PQ_ERROR_INVALID_ARGUMENT);
  EXPECT(pq_last_oom_report(&report) != PQ_SUCCESS);
  pq_pool_destroy(pool);
  pq_pool_destroy(NULL);
  EXPECT(pq_pool_create(NULL, 0, NULL, &pool) == PQ_ERROR_INVALID_ARGUMENT && pool == NULL);
  return failures != 0;
}
