# The header-only libraries that the command and the tests need. One that the system lacks is fetched, since
# `pip install` cannot install it.
include(FetchContent)

function(find_or_fetch package repository tag)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "pagequilt: ${package} is not installed (ci/setup does that), so fetching ${tag}")
    set(FMT_INSTALL OFF CACHE BOOL "")
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository}.git
                         GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endfunction()

if(PAGEQUILT_BUILD_CLI OR PAGEQUILT_BUILD_TESTS)
  find_or_fetch(nlohmann_json nlohmann/json v3.11.3)
  find_or_fetch(fmt fmtlib/fmt 10.2.1)
  find_or_fetch(CLI11 CLIUtils/CLI11 v2.4.2)
endif()
