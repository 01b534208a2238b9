// y = x * factors + shifts, on sets x rows x columns. Each set has its own factors and shifts: one
// for each column, or if `shared` one for all columns. An output may be one of the inputs.
//
// The sets stand side by side in the grid, and each gets a sweep of its own.

#include "sweep.h"

struct Place {
  int set, column;
  long long origin;  // in vectors: what turns the sweep's indices into the set's

  INLINE Place(int rows, int vectors) {
    const int tiles = (vectors + blockDim.x - 1) / blockDim.x;
    set = blockIdx.x / tiles;
    column = own_column() - set * tiles * blockDim.x;
    origin = (long long)set * rows * vectors + column - own_column();
  }
  INLINE const T* in(const T* array) const { return array ? array + origin * V : nullptr; }
  INLINE Vector own(const real* values, int vectors, int shared, real otherwise) const {
    Vector v;
    const long long start = ((long long)set * vectors + column) * V;
    EACH(k) v.at[k] = values ? values[shared ? set : start + k] : otherwise;
    return v;
  }
};

// `factors` and `shifts` may be null.
KERNEL scale(int rows, int vectors, int shared, int negatives_only, const real* factors,
             const real* shifts, const T* x, T* y) {
  const Place place(rows, vectors);
  if (place.column >= vectors) return;
  const Vector factor = place.own(factors, vectors, shared, 1);
  const Vector shift = place.own(shifts, vectors, shared, 0);
  sweep<1>(rows, vectors, FIRST_TO_LAST, {place.in(x)}, [&](Item<1>& item) {
    Vector& v = item.of[0];
    EACH(k) v.at[k] = v.at[k] * (negatives_only && v.at[k] > 0 ? 1 : factor.at[k]) + shift.at[k];
    store(y, place.origin + item.index, v);
  });
}

KERNEL axpy(int rows, int vectors, int shared, const real* factors, const T* x, const T* addend,
            T* y) {
  const Place place(rows, vectors);
  if (place.column >= vectors) return;
  const Vector factor = place.own(factors, vectors, shared, 1);
  sweep<2>(rows, vectors, FIRST_TO_LAST, {place.in(x), place.in(addend)}, [&](Item<2>& item) {
    Vector& v = item.of[0];
    EACH(k) v.at[k] = v.at[k] * factor.at[k] + item.of[1].at[k];
    store(y, place.origin + item.index, v);
  });
}

// Adds up the threads that share a column, into sets x parts x columns.
INLINE void write_sums(const Vector& own, const Place& place, int vectors, real* sums) {
  __shared__ real terms[V][THREADS + 1];  // the extra one spreads them over the banks
  EACH(k) terms[k][threadIdx.y * blockDim.x + threadIdx.x] = own.at[k];
  __syncthreads();
  const long long part = (long long)place.set * gridDim.y + blockIdx.y;
  for (int k = threadIdx.y; k < V && place.column < vectors; k += blockDim.y) {
    real total = 0;
    for (int t = 0; t < blockDim.y; ++t) total += terms[k][t * blockDim.x + threadIdx.x];
    sums[(part * vectors + place.column) * V + k] = total;
  }
  __syncthreads();
}

// Any output may be null, and so may the inputs that only it needs.
KERNEL scale_backward(int rows, int vectors, int shared, int negatives_only, const real* factors,
                      const T* x, const T* dy, T* dx, real* dfactors, real* dshifts) {
  const Place place(rows, vectors);
  Vector dfactor = {}, dshift = {};
  if (place.column < vectors) {
    const Vector factor = place.own(factors, vectors, shared, 1);
    sweep<2>(rows, vectors, LAST_TO_FIRST, {place.in(x), place.in(dy)}, [&](Item<2>& item) {
      Vector v;
      EACH(k) {
        const real a = item.of[0].at[k], g = item.of[1].at[k];
        const bool untouched = negatives_only && a > 0;
        dfactor.at[k] += g * (untouched ? 0 : a);
        dshift.at[k] += g;
        v.at[k] = untouched ? g : g * factor.at[k];
      }
      if (dx) store(dx, place.origin + item.index, v);
    });
  }
  if (dfactors) write_sums(dfactor, place, vectors, dfactors);
  if (dshifts) write_sums(dshift, place, vectors, dshifts);
}

// From sets x parts x columns to sets x columns, with a thread in x for each of the `count` totals.
// The second row of blocks, if there is one, does the second array.
KERNEL add_parts(int count, int parts, int columns, const real* first_parts, real* first,
                 const real* second_parts, real* second) {
  __shared__ double terms[THREADS];
  const long long at = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  double total = 0;
  if (at < count) {
    const real* own = (blockIdx.y ? second_parts : first_parts) + at / columns * parts * columns;
    own += at % columns;
    _Pragma("unroll 8") for (int part = threadIdx.y; part < parts; part += blockDim.y)
      total += own[(long long)part * columns];
  }
  terms[thread] = total;
  for (int half = THREADS / 2; half >= blockDim.x; half /= 2) {
    __syncthreads();
    if (thread < half) terms[thread] += terms[thread + half];
  }
  if (threadIdx.y == 0 && at < count) (blockIdx.y ? second : first)[at] = terms[thread];
}
