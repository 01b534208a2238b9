// LRN across channels, in one pass for each direction, on pixels x channels. A window reaches at
// most REACH channels to each side. `alpha` is already divided by its size, and `k` is positive.
//
// A thread has one vector of channels, by x, of one pixel, by y. A block holds whole pixels, and
// stores only when all of its threads have loaded. So an output may be one of the inputs.

constexpr int REACH = 2;

#define FROM_TO(c, first, stop) _Pragma("unroll") for (int c = (first); c < (stop); ++c)

// A thread's own channels, numbered from 0, and MARGIN more on each side. Past the ends they are 0.
template <int MARGIN> struct Channels {
  static constexpr int SIDE = (MARGIN + V - 1) / V;  // in vectors
  Pack<T> packs[2 * SIDE + 1] = {};

  INLINE Channels(const T* from, long long index, bool exists) {
    FROM_TO(n, -SIDE, SIDE + 1)
      if (exists && threadIdx.x + n < blockDim.x)  // unsigned, so not below 0 either
        packs[SIDE + n] = fetch(from, index + n);
  }
  INLINE real operator[](int c) const {
    return widen(packs[(c + SIDE * V) / V].at[(c + SIDE * V) % V]);
  }
  INLINE real squares_around(int c, int reach) const {
    real total = 0;
    FROM_TO(n, -REACH, REACH + 1)
      if (-reach <= n && n <= reach) total += (*this)[c + n] * (*this)[c + n];
    return total;
  }
};

// base ** -beta, given base ** -0.5. Nearly all nets have a beta of 0.75.
INLINE real power(real root, real beta) {
  return beta == (real)0.75 ? root * sqrt(root) : exp2(2 * beta * log2(root));
}

KERNEL lrn_across(int pixels, int reach, real k, real alpha, real beta, const T* x, T* y) {
  const long long pixel = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  const long long index = pixel * blockDim.x + threadIdx.x;
  const Channels<REACH> values(x, index, pixel < pixels);
  Vector v;
  EACH(c) v.at[c] = values[c] * power(rsqrt(k + alpha * values.squares_around(c, reach)), beta);
  __syncthreads();
  if (pixel < pixels) store(y, index, v);
}

KERNEL lrn_across_backward(int pixels, int reach, real k, real alpha, real beta, const T* x,
                           const T* dy, T* dx) {
  const long long pixel = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  const long long index = pixel * blockDim.x + threadIdx.x;
  const Channels<2 * REACH> values(x, index, pixel < pixels);
  const Channels<REACH> gradients(dy, index, pixel < pixels);
  real direct[V + 2 * REACH], ratios[V + 2 * REACH];
  FROM_TO(c, -REACH, V + REACH) {
    const real root = rsqrt(k + alpha * values.squares_around(c, reach));
    direct[REACH + c] = gradients[c] * power(root, beta);
    ratios[REACH + c] = direct[REACH + c] * values[c] * root * root;
  }
  Vector v;
  EACH(c) {
    real total = 0;
    FROM_TO(n, -REACH, REACH + 1) if (-reach <= n && n <= reach) total += ratios[REACH + c + n];
    v.at[c] = direct[REACH + c] - 2 * alpha * beta * values[c] * total;
  }
  __syncthreads();
  if (pixel < pixels) store(dx, index, v);
}
