// Streams and device memory, as callers name them.
#include "bindings.hpp"

namespace pagequilt::python {
namespace {

void* address_in(nb::handle number, const char* expected) {
  std::uintptr_t value = 0;
  if (!nb::isinstance<nb::int_>(number) || !nb::try_cast(number, value))
    throw nb::type_error(expected);
  return reinterpret_cast<void*>(value);
}

pq_stream handle_of(nb::handle given) {
  constexpr const char* expected =
      "a stream must be pagequilt's, PyTorch's or CuPy's, a handle, or None";
  if (given.is_none()) return no_stream;
  if (nb::isinstance<nb::int_>(given)) return address_in(given, expected);
  if (nb::hasattr(given, "__cuda_stream__"))
    return address_in(given.attr("__cuda_stream__")()[1], expected);
  for (const char* name : {"cuda_stream", "ptr"}) {
    if (nb::hasattr(given, name)) return address_in(given.attr(name), expected);
  }
  throw nb::type_error(expected);
}

}  // namespace

held_stream::held_stream(nb::handle given) : handle(handle_of(given)), keeper(nb::borrow(given)) {}

device_side::device_side(nb::handle memory, std::size_t bytes, nb::handle on,
                         const device& expected) {
  if (!nb::isinstance<closable<device_block>>(memory)) {
    address = address_in(memory, "device memory must be a pagequilt.Buffer or an address");
    stream = on.is_none() ? nullptr : handle_of(on);
    return;
  }
  owner = nb::cast<closable<device_block>&>(memory).open();
  if (owner->gpu().backend().get() != expected.backend().get() ||
      owner->gpu().index() != expected.index()) {
    throw nb::value_error("the Buffer is of another Device");
  }
  if (bytes > owner->memory().size()) {
    throw nb::value_error(("a copy of " + std::to_string(bytes) +
                           " bytes does not fit a Buffer of " +
                           std::to_string(owner->memory().size()))
                              .c_str());
  }
  if (!on.is_none()) {
    owner->move_to(held_stream(on));
  } else if (owner->latest_stream() == no_stream) {
    owner->move_to(held_stream(nb::int_(0)));
  }
  address = owner->memory().data();
  stream = owner->latest_stream();
}

}  // namespace pagequilt::python
