// Each rank solves a strip on pagequilt's spaces, and checks it against the whole plate on
// Kokkos's.
#include "heat.hpp"

#include <mpi.h>
#include <pagequilt/kokkos.hpp>

#include <iostream>

using pagequilt::kokkos::device_space;
// With a GPU-aware MPI, device_space serves here too.
using message = Kokkos::View<double*, pagequilt::kokkos::pinned_space>;

void exchange(const heat::field<device_space>& u, int edge, int halo, int neighbour) {
  const int columns = u.extent_int(1);
  const message out(Kokkos::view_alloc("out", Kokkos::WithoutInitializing), columns);
  const message in(Kokkos::view_alloc("in", Kokkos::WithoutInitializing), columns);
  Kokkos::deep_copy(out, Kokkos::subview(u, edge, Kokkos::ALL));
  MPI_Sendrecv(out.data(), columns, MPI_DOUBLE, neighbour, 0, in.data(), columns, MPI_DOUBLE,
               neighbour, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  Kokkos::deep_copy(Kokkos::subview(u, halo, Kokkos::ALL), in);
}

bool solve(int rank, int ranks) {
  constexpr int rows = 128;
  constexpr int columns = 256;
  const auto strip = heat::start<device_space>(rank * rows, rows, columns);
  using native_space = Kokkos::DefaultExecutionSpace::memory_space;
  const auto plate = heat::start<native_space>(0, ranks * rows, columns);
  for (int i = 0; i < 100; ++i) {
    if (rank > 0) exchange(strip, 1, 0, rank - 1);
    if (rank + 1 < ranks) exchange(strip, rows, rows + 1, rank + 1);
    heat::step<device_space>(strip);
    heat::step<native_space>(plate);
  }
  return heat::agrees(strip, plate, rank * rows);
}

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  Kokkos::initialize(argc, argv);
  const bool agrees = solve(rank, ranks);
  std::cout << "Rank " << rank << " of " << ranks << (agrees ? " agrees\n" : " DIFFERS\n");
  MPI_Finalize();  // First, since Kokkos::finalize gives back memory that MPI may have registered.
  Kokkos::finalize();
  return agrees ? 0 : 1;
} catch (const std::exception& why) {
  std::cerr << why.what() << "\n";
  return 1;
}
