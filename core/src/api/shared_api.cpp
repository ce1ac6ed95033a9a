// The C API: what the whole process shares.
#include <pagequilt/pool.hpp>

#include <map>
#include <mutex>

#include "api/boundary.hpp"
#include "os/process.hpp"

using namespace pagequilt::core;
using pagequilt::check;

namespace {

struct shared_objects {
  os::process_mark process;
  std::mutex mutex;
  pq_backend* backend = nullptr;
  std::map<int, pq_pool*> pools;
  std::map<int, pq_host_pool*> host_pools;
};

/// Calls `use` under the lock, with the backend open. Blocks are freed during exit too, so the
/// objects are never destroyed.
template <class Use>
pq_status with_shared(Use use) {
  return guarded([&] {
    static shared_objects* const all = std::make_unique<shared_objects>().release();
    all->process.require_same_process();
    const std::lock_guard lock(all->mutex);
    if (all->backend == nullptr) check(pq_backend_open(nullptr, nullptr, &all->backend));
    use(*all);
  });
}

}  // namespace

pq_status pq_shared_backend(pq_backend** backend) {
  return with_shared([&](shared_objects& all) { given(backend, "backend") = all.backend; });
}

pq_status pq_shared_pool(int device, pq_pool** pool) {
  return with_shared([&](shared_objects& all) {
    pq_pool*& kept = all.pools[device];
    if (kept == nullptr) {
      const pagequilt::pool_options options("stream_affinity=on," +
                                            os::environment("PAGEQUILT_CONF"));
      check(pq_pool_create(all.backend, device, &options, &kept));
    }
    given(pool, "pool") = kept;
  });
}

pq_status pq_shared_host_pool(int device, pq_host_pool** pool) {
  return with_shared([&](shared_objects& all) {
    pq_host_pool*& kept = all.host_pools[device];
    if (kept == nullptr)
      check(pq_host_pool_create(all.backend, device, PQ_NO_LIMIT, nullptr, &kept));
    given(pool, "pool") = kept;
  });
}
