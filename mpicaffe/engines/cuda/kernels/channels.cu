// Sums for each channel, and BatchNorm, on a matrix of rows x channels.
//
// A thread keeps to one vector of channels, chosen by x, and strides over the rows, by y.
// A sum takes two kernels: each row of blocks writes `partial` (parts x 2 x channels), and the
// second kernel, with one thread in x for each channel, adds those up.

#define ROWS(i) \
  _Pragma("unroll 2") \
  for (long long i = (long long)(blockIdx.y * blockDim.y + threadIdx.y) * vectors + own_column(), \
       stop = (long long)rows * vectors, step = (long long)gridDim.y * blockDim.y * vectors; \
       i < stop; i += step)

INLINE int own_column() { return blockIdx.x * blockDim.x + threadIdx.x; }

INLINE Vector own_channels(const real* values) {
  Vector v;
  EACH(k) v.at[k] = values[own_column() * V + k];
  return v;
}

INLINE void write_partial(const Vector& first, const Vector& second, int vectors, real* partial) {
  __shared__ real sums[2 * V][THREADS];
  EACH(k) {
    sums[k][threadIdx.y * blockDim.x + threadIdx.x] = first.at[k];
    sums[V + k][threadIdx.y * blockDim.x + threadIdx.x] = second.at[k];
  }
  __syncthreads();
  if (own_column() >= vectors) return;
  for (int k = threadIdx.y; k < 2 * V; k += blockDim.y) {
    real total = 0;
    for (int t = threadIdx.x; t < THREADS; t += blockDim.x) total += sums[k][t];
    partial[((2LL * blockIdx.y + k / V) * vectors + own_column()) * V + k % V] = total;
  }
}

// Returns whether this thread is the one that holds its channel's totals.
INLINE bool add_partials(int parts, int channels, const real* partial, double* totals) {
  __shared__ double sums[2][THREADS];
  for (int j = 0; j < 2; ++j) {
    double total = 0;
    if (own_column() < channels)
      for (int part = threadIdx.y; part < parts; part += blockDim.y)
        total += partial[(2LL * part + j) * channels + own_column()];
    sums[j][threadIdx.y * blockDim.x + threadIdx.x] = total;
  }
  __syncthreads();
  if (threadIdx.y || own_column() >= channels) return false;
  for (int j = 0; j < 2; ++j) {
    totals[j] = 0;
    for (int t = threadIdx.x; t < THREADS; t += blockDim.x) totals[j] += sums[j][t];
  }
  return true;
}

KERNEL begin_sums(int rows, int vectors, const T* x, real* partial) {
  Vector total = {};
  if (own_column() < vectors) {
    ROWS(i) {
      Vector v = load(x, i);
      EACH(k) total.at[k] += v.at[k];
    }
  }
  write_partial(total, total, vectors, partial);
}

KERNEL finish_sums(int parts, int channels, const real* partial, real* first, real* second) {
  double totals[2];
  if (!add_partials(parts, channels, partial, totals)) return;
  first[own_column()] = totals[0];
  if (second) second[own_column()] = totals[1];
}

// Moments about the first row, which keeps their precision far from zero.
KERNEL begin_moments(int rows, int vectors, const T* x, real* partial) {
  Vector total = {}, squares = {};
  if (own_column() < vectors) {
    Vector pivot = load(x, own_column());
    ROWS(i) {
      Vector v = load(x, i);
      EACH(k) {
        real offset = v.at[k] - pivot.at[k];
        total.at[k] += offset;
        squares.at[k] += offset * offset;
      }
    }
  }
  write_partial(total, squares, vectors, partial);
}

KERNEL finish_moments(int parts, int channels, const real* partial, int rows, const T* x,
                      real* mean, real* variance) {
  double totals[2];
  if (!add_partials(parts, channels, partial, totals)) return;
  double offset = totals[0] / rows;
  mean[own_column()] = widen(x[own_column()]) + offset;
  variance[own_column()] = rectify(totals[1] / rows - offset * offset);
}

// Both directions go through this, and so agree on which results the ReLU keeps.
struct Affine {
  Vector mean, inverse, gain, shift;

  INLINE Affine(real eps, const real* means, const real* variances, const real* gains,
                const real* shifts)
      : mean(own_channels(means)), inverse(own_channels(variances)), gain(own_channels(gains)),
        shift(own_channels(shifts)) {
    EACH(k) inverse.at[k] = 1 / sqrt(inverse.at[k] + eps);
  }
  INLINE real normalized(const Vector& x, int k) const {
    return (x.at[k] - mean.at[k]) * inverse.at[k];
  }
  INLINE real result(const Vector& x, int k) const {
    return fma(normalized(x, k), gain.at[k], shift.at[k]);
  }
};

// The ReLU comes after `addend`. `saved` gets the four rows that backward needs. Both may be null.
KERNEL normalize(int rows, int vectors, real eps, const real* mean, const real* variance,
                 const real* gain, const real* shift, real* saved, int relu, const T* x,
                 const T* addend, T* y) {
  if (own_column() >= vectors) return;
  if (saved && blockIdx.y == 0 && threadIdx.y == 0) {
    const real* sources[] = {mean, variance, gain, shift};
    _Pragma("unroll") for (int row = 0; row < 4; ++row) {
      EACH(k) saved[(row * vectors + own_column()) * V + k] = sources[row][own_column() * V + k];
    }
  }
  Affine affine(eps, mean, variance, gain, shift);
  ROWS(i) {
    Vector v = load(x, i), other = {};
    if (addend) other = load(addend, i);
    EACH(k) {
      real result = affine.result(v, k) + other.at[k];
      v.at[k] = relu ? rectify(result) : result;
    }
    store(y, i, v);
  }
}

KERNEL begin_gradient_sums(int rows, int vectors, real eps, const real* mean, const real* variance,
                           const real* gain, const real* shift, int relu, const T* x, const T* dy,
                           real* partial) {
  Vector dgain = {}, dshift = {};
  if (own_column() < vectors) {
    Affine affine(eps, mean, variance, gain, shift);
    ROWS(i) {
      Vector v = load(x, i), g = load(dy, i);
      EACH(k) {
        real kept = !relu || affine.result(v, k) > 0 ? g.at[k] : 0 * g.at[k];
        dgain.at[k] += kept * affine.normalized(v, k);
        dshift.at[k] += kept;
      }
    }
  }
  write_partial(dgain, dshift, vectors, partial);
}

// `share` is 1 / rows, or 0 if the statistics did not come from this batch.
KERNEL normalize_backward(int rows, int vectors, real eps, const real* mean, const real* variance,
                          const real* gain, const real* shift, int relu, const T* x, T* dy,
                          real share, const real* dgains, const real* dshifts, T* dx) {
  if (own_column() >= vectors) return;
  Affine affine(eps, mean, variance, gain, shift);
  Vector dgain = own_channels(dgains), dshift = own_channels(dshifts);
  ROWS(i) {
    Vector v = load(x, i), g = load(dy, i);
    EACH(k) {
      real kept = !relu || affine.result(v, k) > 0 ? g.at[k] : 0 * g.at[k];
      real common = share * (dshift.at[k] + affine.normalized(v, k) * dgain.at[k]);
      g.at[k] = kept * affine.gain.at[k];
      v.at[k] = (kept - common) * affine.gain.at[k] * affine.inverse.at[k];
    }
    if (dx != dy) store(dy, i, g);
    store(dx, i, v);
  }
}

// One block.
KERNEL track_statistics(int channels, real kept, real correction, int averages, const real* mean,
                        const real* variance, real* means, real* variances, real* weight) {
  real fresh = averages ? 1 - kept * *weight : 1, old = averages ? 1 - fresh : kept;
  for (int c = threadIdx.x; c < channels; c += THREADS) {
    means[c] = old * means[c] + fresh * mean[c];
    variances[c] = old * variances[c] + fresh * correction * variance[c];
  }
  __syncthreads();
  if (threadIdx.x == 0) *weight = averages ? 1 : kept * *weight + 1;
}
