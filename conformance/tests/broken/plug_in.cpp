// BROKEN_BACKEND names the defect. Without it, the backend is sound.
#include <cstdlib>

#include "defects.hpp"
#include "kernels/cpu_kernels.hpp"

const pq_backend_table* pq_backend_entry() {
  using namespace pagequilt::broken;
  static const table made = [] {
    table t = sound();
    t.name = "broken";
    defects all = general_defects();
    all.merge(memory_defects());
    all.merge(order_defects());
    if (const char* name = std::getenv("BROKEN_BACKEND")) all.at(name)(t);
    return t;
  }();
  return &made;
}

const pq_kernel_table* pq_kernels_entry() { return &pagequilt::conformance::cpu_kernels(); }
