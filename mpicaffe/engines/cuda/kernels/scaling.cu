// y = x * factors + shifts, on sets x rows x columns. Each set has its own factors and shifts: one
// for each column, or if `shared` one for all columns. An output may be one of the inputs.
//
// A thread keeps to one set and one vector of columns, and strides over the rows. It loads two of
// them before it uses either. The blocks along y divide a set's rows into parts.

struct Place {
  int set, column;
  long long first, step, stop;  // in vectors

  INLINE Place(int rows, int vectors) {
    int tiles = (vectors + blockDim.x - 1) / blockDim.x;
    set = blockIdx.x / tiles;
    column = blockIdx.x % tiles * blockDim.x + threadIdx.x;
    first = ((long long)set * rows + blockIdx.y * blockDim.y + threadIdx.y) * vectors + column;
    step = (long long)gridDim.y * blockDim.y * vectors;
    stop = column < vectors ? (set + 1LL) * rows * vectors : 0;
  }
  // The row after `i`, or `i` again if that is the last.
  INLINE long long next(long long i) const { return i + step < stop ? i + step : i; }

  INLINE Vector own(const real* values, int vectors, int shared, real otherwise) const {
    Vector v;
    const long long start = ((long long)set * vectors + column) * V;
    EACH(k) v.at[k] = values && stop ? values[shared ? set : start + k] : otherwise;
    return v;
  }
};

// Not yet widened, since that would wait for the load.
struct TwoRows {
  Pack<T> row[2] = {};

  INLINE TwoRows(const T* from, long long i, long long j) {
    if (from) row[0] = ((const Pack<T>*)from)[i], row[1] = ((const Pack<T>*)from)[j];
  }
  INLINE real at(int r, int k) const { return widen(row[r].at[k]); }
};

// `factors`, `shifts` and `addend` may be null.
KERNEL scale(int rows, int vectors, int shared, int negatives_only, const real* factors,
             const real* shifts, const T* x, const T* addend, T* y) {
  const Place place(rows, vectors);
  const Vector factor = place.own(factors, vectors, shared, 1);
  const Vector shift = place.own(shifts, vectors, shared, 0);
  for (long long i = place.first; i < place.stop; i += 2 * place.step) {
    const long long j = place.next(i);
    const TwoRows values(x, i, j), others(addend, i, j);
    _Pragma("unroll") for (int r = 0; r < 2; ++r) {
      if (r && j == i) break;
      Vector v;
      EACH(k) {
        real a = values.at(r, k);
        v.at[k] = a * (negatives_only && a > 0 ? 1 : factor.at[k]) + shift.at[k] + others.at(r, k);
      }
      store(y, r ? j : i, v);
    }
  }
}

// Adds up the threads that share a column, into sets x parts x columns.
INLINE void write_sums(const Vector& own, const Place& place, int vectors, real* sums) {
  __shared__ real terms[V][THREADS];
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
  const Vector factor = place.own(factors, vectors, shared, 1);
  Vector dfactor = {}, dshift = {};
  for (long long i = place.first; i < place.stop; i += 2 * place.step) {
    const long long j = place.next(i);
    const TwoRows values(x, i, j), gradients(dy, i, j);
    _Pragma("unroll") for (int r = 0; r < 2; ++r) {
      if (r && j == i) break;
      Vector v;
      EACH(k) {
        real a = values.at(r, k), g = gradients.at(r, k);
        bool untouched = negatives_only && a > 0;
        dfactor.at[k] += g * (untouched ? 0 : a);
        dshift.at[k] += g;
        v.at[k] = untouched ? g : g * factor.at[k];
      }
      if (dx) store(dx, r ? j : i, v);
    }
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
