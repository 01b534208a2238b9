// Channels-last, with one thread for each vector of the result. `winners` is null for averages;
// otherwise it holds each maximum's position in its window, or NOBODY.

#define NOBODY ((S)-1)

struct Axis { int size, outputs, kernel, stride, pad; };

// With the padding, without what hangs over it.
INLINE int extent(const Axis& axis, int window) {
  return max(1, min(axis.kernel, axis.size + 2 * axis.pad - window * axis.stride));
}

KERNEL pool_forward(int count, int vectors, const int* axes, const T* x, T* y, S* winners) {
  ITEM(i, count);
  const Axis h = ((const Axis*)axes)[0], w = ((const Axis*)axes)[1];
  unsigned image = i;
  int vector = peel(image, vectors), q = peel(image, w.outputs), p = peel(image, h.outputs);
  int top = p * h.stride - h.pad, left = q * w.stride - w.pad;
  Vector result;
  Pack<S> best;
  // A window that holds no input gives the lowest finite number, as in Caffe.
  real least = top < h.size && left < w.size ? __uint_as_float(0xff800000) : -3.402823466e38f;
  EACH(k) {
    result.at[k] = winners ? least : 0;
    best.at[k] = NOBODY;
  }
  for (int row = max(top, 0); row < min(top + h.kernel, h.size); ++row)
    for (int column = max(left, 0); column < min(left + w.kernel, w.size); ++column) {
      Vector v = load(x, (((long long)image * h.size + row) * w.size + column) * vectors + vector);
      EACH(k) {
        if (!winners) {
          result.at[k] += v.at[k];
        } else if (v.at[k] > result.at[k] || v.at[k] != v.at[k]) {
          result.at[k] = v.at[k];
          best.at[k] = (row - top) * w.kernel + column - left;
        }
      }
    }
  if (winners) {
    ((Pack<S>*)winners)[i] = best;
  } else {
    EACH(k) result.at[k] /= extent(h, p) * extent(w, q);
  }
  store(y, i, result);
}

INLINE int first_window(const Axis& axis, int padded) {
  return padded < axis.kernel ? 0 : (padded - axis.kernel) / axis.stride + 1;
}

KERNEL pool_backward(int count, int vectors, const int* axes, const T* dy, T* dx,
                     const S* winners) {
  ITEM(i, count);
  const Axis h = ((const Axis*)axes)[0], w = ((const Axis*)axes)[1];
  unsigned image = i;
  int vector = peel(image, vectors);
  int column = peel(image, w.size) + w.pad, row = peel(image, h.size) + h.pad;
  Vector total = {};
  for (int p = first_window(h, row); p < min(row / h.stride + 1, h.outputs); ++p)
    for (int q = first_window(w, column); q < min(column / w.stride + 1, w.outputs); ++q) {
      long long at = (((long long)image * h.outputs + p) * w.outputs + q) * vectors + vector;
      Vector g = load(dy, at);
      if (winners) {
        Pack<S> best = ((const Pack<S>*)winners)[at];
        S position = (row - p * h.stride) * w.kernel + column - q * w.stride;
        EACH(k) if (best.at[k] == position) total.at[k] += g.at[k];
      } else {
        real share = (real)1 / (extent(h, p) * extent(w, q));
        EACH(k) total.at[k] += g.at[k] * share;
      }
    }
  store(dx, i, total);
}
