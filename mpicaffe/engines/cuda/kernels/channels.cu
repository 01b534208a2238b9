// Sums for each channel.

#include "sweep.h"

KERNEL begin_sums(int rows, int vectors, const T* x, real* partial) {
  Vector total = {};
  if (own_column() < vectors)
    sweep(rows, vectors, LAST_TO_FIRST, {x}, [&](const auto& in) {
      EACH(k) total.at[k] += in.of[0].at[k];
    });
  write_partial(total, total, vectors, partial);
}

KERNEL finish_sums(int parts, int channels, const real* partial, real* first, real* second) {
  double totals[2];
  if (!add_partials(parts, channels, partial, totals)) return;
  first[own_column()] = totals[0];
  if (second) second[own_column()] = totals[1];
}
