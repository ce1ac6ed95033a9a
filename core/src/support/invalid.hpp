#pragma once

#include <pagequilt/error.hpp>

#include <string>

namespace pagequilt::core {

inline error invalid(const std::string& message) { return {PQ_ERROR_INVALID_ARGUMENT, message}; }

}  // namespace pagequilt::core
