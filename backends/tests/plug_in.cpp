// The host backend under another name, to be loaded by path.
#include <pagequilt/backend.h>

extern "C" const pq_backend_table* pq_embedded_backend();

const pq_backend_table* pq_backend_entry() {
  static const pq_backend_table renamed = [] {
    pq_backend_table table = *pq_embedded_backend();
    table.name = "plugged";
    return table;
  }();
  return &renamed;
}
