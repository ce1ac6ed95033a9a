#include "os/process.hpp"

#include <pthread.h>
#include <pagequilt/error.hpp>

#include <cstdlib>

namespace pagequilt::core::os {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

process_mark::process_mark() : made_in_(generation) {
  [[maybe_unused]] static const int watching =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

void process_mark::require_same_process() const {
  if (!forked()) return;
  throw error(PQ_ERROR_FORKED,
              "this pool or backend was made before fork(), and a driver does not survive that; "
              "start workers with spawn or exec, or open the backend only after forking");
}

}  // namespace pagequilt::core::os
