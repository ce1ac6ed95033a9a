#include "bindings.hpp"

namespace pagequilt::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const error& why) {
    const auto* shortage = dynamic_cast<const out_of_memory*>(&why);
    const std::string message = why.what();  // It may hold a path, and so any bytes.
    const nb::object made =
        nb::module_::import_("pagequilt._errors")
            .attr("from_library")(
                nb::bytes(message.data(), message.size()), static_cast<int>(why.status()),
                why.vendor_code(),
                shortage != nullptr ? std::optional(shortage->json()) : std::nullopt);
    PyErr_SetObject(made.type().ptr(), made.ptr());
  }
}

}  // namespace
}  // namespace pagequilt::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace pagequilt::python;
  nb::set_leak_warnings(false);  // Frameworks keep buffers until the process ends.
  nb::register_exception_translator(&translate);
  module.attr("version") = pq_version();
  module.def(
      "check_options", [](const std::string& text) { pagequilt::pool_options{text}; }, "text"_a);
  bind_devices(module);
  bind_pools(module);
  bind_host_memory(module);
  bind_transfers(module);
}
