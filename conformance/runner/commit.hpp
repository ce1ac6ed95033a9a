#pragma once

namespace pagequilt::conformance {

/// Of the source that this was built from, with "-dirty" if it had changes; else "unknown".
const char* built_commit();

}  // namespace pagequilt::conformance
