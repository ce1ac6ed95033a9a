/* The C API: a pool with a limit, a block, and the report when the limit is reached. */
#include <pagequilt/pagequilt.h>

#include <stdio.h>
#include <stdlib.h>

static void require(pq_status status) {
  if (status == PQ_SUCCESS) return;
  fprintf(stderr, "%s\n", pq_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  pq_backend* backend = NULL;
  require(pq_backend_open(NULL, NULL, &backend));

  pq_pool_options options = {.size = sizeof options};
  require(pq_pool_options_init(&options));
  require(pq_pool_options_parse(&options, "limit=1GiB"));
  pq_pool* pool = NULL;
  require(pq_pool_create(backend, 0, &options, &pool));

  pq_stream stream = NULL; /* The default stream, or any cudaStream_t. */
  void* first = NULL;
  void* second = NULL;
  require(pq_allocate(pool, 600 << 20, stream, &first));
  const pq_status refusal = pq_allocate(pool, 600 << 20, stream, &second);
  puts(pq_last_error());

  require(pq_free(pool, first, stream));
  require(pq_allocate(pool, 600 << 20, stream, &second));
  require(pq_free(pool, second, stream));
  pq_pool_destroy(pool);
  pq_backend_close(backend);
  return refusal == PQ_ERROR_OUT_OF_MEMORY ? EXIT_SUCCESS : EXIT_FAILURE;
}
