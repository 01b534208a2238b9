// Along the classes of outer x classes x inner. The threads along x, a power of two, share one of
// the `count` predictions. An output may be one of the inputs.

#define CLASSES(i) \
  for (long long i = first + (long long)threadIdx.x * inner; i < stop; \
       i += (long long)blockDim.x * inner)

#define PREDICTION \
  const unsigned own = blockIdx.x * blockDim.y + threadIdx.y; \
  const long long first = (long long)(own / inner) * classes * inner + own % inner; \
  const long long stop = own < count ? first + (long long)classes * inner : 0

template <bool largest> INLINE real over_team(real value) {
  __shared__ real values[THREADS];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int other = 1; other < blockDim.x; other *= 2) {
    values[thread] = value;
    __syncthreads();
    value = largest ? fmax(value, values[thread ^ other]) : value + values[thread ^ other];
    __syncthreads();
  }
  return value;
}

KERNEL softmax(int count, int classes, int inner, const real* x, real* y) {
  PREDICTION;
  real top = stop ? x[first] : 0, total = 0;
  CLASSES(i) top = fmax(top, x[i]);
  top = over_team<true>(top);
  CLASSES(i) total += exp(x[i] - top);
  total = over_team<false>(total);
  CLASSES(i) y[i] = exp(x[i] - top) / total;
}

KERNEL softmax_backward(int count, int classes, int inner, const real* y, const real* dy,
                        real* dx) {
  PREDICTION;
  real total = 0;
  CLASSES(i) total += dy[i] * y[i];
  total = over_team<false>(total);
  CLASSES(i) dx[i] = y[i] * (dy[i] - total);
}
