// Passes over a matrix of rows x channels, and sums for each channel. See Sweep in channels.py.
//
// A thread keeps to one vector of channels, chosen by x, and strides over the rows, by y.
// A sum takes two kernels: each row of blocks writes `partial` (parts x 2 x channels), and the
// second kernel, with one thread in x for each channel, adds those up.

INLINE int own_column() { return blockIdx.x * blockDim.x + threadIdx.x; }

INLINE Vector own_channels(const real* values) {
  Vector v;
  EACH(k) v.at[k] = values[own_column() * V + k];
  return v;
}

// Sums run from the last row to the first, and other passes the other way. So each pass starts
// with the rows that the one before it has left in the cache.
enum Direction { FIRST_TO_LAST, LAST_TO_FIRST };

template <int N> struct Item {
  long long index;  // of the vector, in every array
  Vector of[N];
  unsigned flags;
};

// Calls body(item) for this thread's part of N arrays, and of `flags`, which has a byte for each
// vector. A null array gives zeros. Several rows are loaded before any is used, as it takes that
// many to keep the memory busy.
template <int N, class Body>
INLINE void sweep(int rows, int vectors, Direction direction, const T* const (&arrays)[N],
                  Body body, const unsigned char* flags = nullptr) {
  constexpr int AHEAD = N == 1 ? 4 : 2;
  const int band = AHEAD * blockDim.y, bands = (rows - 1) / band + 1;
  for (int b = blockIdx.y; b < bands; b += gridDim.y) {
    const unsigned first = (direction == LAST_TO_FIRST ? bands - 1 - b : b) * band + threadIdx.y;
    Pack<T> packs[AHEAD][N] = {};
    unsigned bytes[AHEAD] = {};
    _Pragma("unroll") for (int a = 0; a < AHEAD; ++a) {
      const long long row = first + a * blockDim.y, index = row * vectors + own_column();
      _Pragma("unroll") for (int n = 0; n < N; ++n)
        if (row < rows && arrays[n]) packs[a][n] = fetch(arrays[n], index);
      if (row < rows && flags) bytes[a] = flags[index];
    }
    _Pragma("unroll") for (int a = 0; a < AHEAD; ++a) {
      const long long row = first + a * blockDim.y;
      Item<N> item = {row * vectors + own_column(), {}, bytes[a]};
      _Pragma("unroll") for (int n = 0; n < N; ++n) item.of[n] = unpack(packs[a][n]);
      if (row < rows) body(item);
    }
  }
}

INLINE void write_partial(const Vector& first, const Vector& second, int vectors, real* partial) {
  __shared__ real sums[2 * V][THREADS + 1];  // the extra one spreads them over the banks
  EACH(k) {
    sums[k][threadIdx.y * blockDim.x + threadIdx.x] = first.at[k];
    sums[V + k][threadIdx.y * blockDim.x + threadIdx.x] = second.at[k];
  }
  __syncthreads();
  if (own_column() >= vectors) return;
  for (int k = threadIdx.y; k < 2 * V; k += blockDim.y) {
    real total = 0;
    _Pragma("unroll 8") for (int t = threadIdx.x; t < THREADS; t += blockDim.x) total += sums[k][t];
    partial[((2LL * blockIdx.y + k / V) * vectors + own_column()) * V + k % V] = total;
  }
}

// Returns whether this thread is the one that holds its channel's totals.
INLINE bool add_partials(int parts, int channels, const real* partial, double* totals) {
  __shared__ double sums[2][THREADS];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  totals[0] = totals[1] = 0;
  if (own_column() < channels) {
    _Pragma("unroll 8") for (int part = threadIdx.y; part < parts; part += blockDim.y)
      for (int j = 0; j < 2; ++j) totals[j] += partial[(2LL * part + j) * channels + own_column()];
  }
  for (int half = THREADS / 2; half >= blockDim.x; half /= 2) {
    if (half <= thread && thread < 2 * half)
      for (int j = 0; j < 2; ++j) sums[j][thread] = totals[j];
    __syncthreads();
    if (thread < half)
      for (int j = 0; j < 2; ++j) totals[j] += sums[j][thread + half];
  }
  return !threadIdx.y && own_column() < channels;
}
