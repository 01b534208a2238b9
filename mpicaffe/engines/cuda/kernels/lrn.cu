// Channels-last, with one thread for each element. A window reaches `across` channels and
// `around` pixels to each side. `alpha` is already divided by the window's size.

struct Window { int channels, width, height, across, around; };

template <bool squared, class Number>
INLINE real window_sum(const int* window, const Number* x, unsigned i) {
  const Window n = *(const Window*)window;
  unsigned rest = i;
  int channel = peel(rest, n.channels), column = peel(rest, n.width), row = peel(rest, n.height);
  real total = 0;
  for (int r = -min(n.around, row); r <= min(n.around, n.height - 1 - row); ++r)
    for (int s = -min(n.around, column); s <= min(n.around, n.width - 1 - column); ++s)
      for (int c = -min(n.across, channel); c <= min(n.across, n.channels - 1 - channel); ++c) {
        real value = widen(x[(int)i + (r * n.width + s) * n.channels + c]);
        total += squared ? value * value : value;
      }
  return total;
}

INLINE real inverse_power(real base, real beta) {
  return beta == (real)0.75 ? rsqrt(base * sqrt(base)) : pow(base, -beta);
}

// `y` is not `x`.
KERNEL lrn_forward(int count, const int* window, real k, real alpha, real beta, const T* x, T* y) {
  ITEM(i, count);
  assign(y[i], widen(x[i]) * inverse_power(k + alpha * window_sum<true>(window, x, i), beta));
}

KERNEL lrn_ratios(int count, const int* window, real k, real alpha, real beta, const T* x,
                  const T* dy, real* ratios) {
  ITEM(i, count);
  real base = k + alpha * window_sum<true>(window, x, i);
  ratios[i] = widen(dy[i]) * widen(x[i]) * inverse_power(base, beta) / base;
}

KERNEL lrn_backward(int count, const int* window, real k, real alpha, real beta, const T* x,
                    const T* dy, const real* ratios, T* dx) {
  ITEM(i, count);
  real direct = widen(dy[i]) * inverse_power(k + alpha * window_sum<true>(window, x, i), beta);
  assign(dx[i], direct - 2 * alpha * beta * widen(x[i]) * window_sum<false>(window, ratios, i));
}
