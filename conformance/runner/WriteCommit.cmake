# cmake -DSOURCE=folder -DOUTPUT=file -P WriteCommit.cmake
# Leaves the file alone if it is up to date, so that nothing is rebuilt.
set(commit "")
if(EXISTS "${SOURCE}/.git")
  execute_process(COMMAND git -C "${SOURCE}" describe --always --dirty --abbrev=12 --exclude=*
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(commit STREQUAL "")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT [[
#include "runner/commit.hpp"

const char* pagequilt::conformance::built_commit() { return "@commit@"; }
]] @ONLY)
