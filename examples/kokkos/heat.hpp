// The heat equation on a strip of a plate, written as many codes are: with new Views every step.
#pragma once

#include <Kokkos_Core.hpp>

namespace heat {

/// Its first and last rows are the halo, and its first and last columns a fixed border.
template <class Space>
using field = Kokkos::View<double**, Kokkos::LayoutRight, Space>;
using cells =
    Kokkos::MDRangePolicy<Kokkos::Rank<2, Kokkos::Iterate::Right, Kokkos::Iterate::Right>>;

template <class Space>
field<Space> start(int first_row, int rows, int columns) {
  field<Space> u("temperature", rows + 2, columns);
  Kokkos::parallel_for(
      "start", cells({0, 0}, {rows + 2, columns}),
      KOKKOS_LAMBDA(int i, int j) { u(i, j) = ((first_row + i) * 7 + j * 13) % 101; });
  return u;
}

template <class Space>
void step(const field<Space>& u) {
  const int rows = u.extent_int(0);
  const int columns = u.extent_int(1);
  const field<Space> down(Kokkos::view_alloc("flux down", Kokkos::WithoutInitializing), rows,
                          columns);
  const field<Space> across(Kokkos::view_alloc("flux across", Kokkos::WithoutInitializing), rows,
                            columns);
  Kokkos::parallel_for(
      "fluxes", cells({0, 0}, {rows - 1, columns - 1}), KOKKOS_LAMBDA(int i, int j) {
        down(i, j) = u(i + 1, j) - u(i, j);
        across(i, j) = u(i, j + 1) - u(i, j);
      });
  Kokkos::parallel_for(
      "update", cells({1, 1}, {rows - 1, columns - 1}), KOKKOS_LAMBDA(int i, int j) {
        u(i, j) += 0.125 * ((down(i, j) - down(i - 1, j)) + (across(i, j) - across(i, j - 1)));
      });
}

/// Whether a strip's own rows equal, to the bit, those of the whole plate from `first_row`.
template <class Strip, class Plate>
bool agrees(const Strip& strip, const Plate& plate, int first_row) {
  const auto part = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), strip);
  const auto whole = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), plate);
  for (int i = 1; i < part.extent_int(0) - 1; ++i) {
    for (int j = 0; j < part.extent_int(1); ++j) {
      if (part(i, j) != whole(first_row + i, j)) return false;
    }
  }
  return true;
}

}  // namespace heat
