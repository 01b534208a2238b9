// `saved` has four rows of channels, which forward writes and backward reads.

#include "sweep.h"

enum { MEAN, INVERSE_DEVIATION, GAIN, SHIFT };

// Moments about the first row, which keeps their precision far from zero.
KERNEL begin_moments(int rows, int vectors, const T* x, real* partial) {
  Vector total = {}, squares = {};
  if (own_column() < vectors) {
    Vector pivot = load(x, own_column());
    sweep(rows, vectors, LAST_TO_FIRST, {x}, [&](const auto& in) {
      EACH(k) {
        real offset = in.of[0].at[k] - pivot.at[k];
        total.at[k] += offset;
        squares.at[k] += offset * offset;
      }
    });
  }
  write_partial(total, squares, vectors, partial);
}

INLINE void save(int channels, real eps, real mean, real variance, const real* gain,
                 const real* shift, real* saved) {
  const int c = own_column();
  saved[MEAN * channels + c] = mean;
  saved[INVERSE_DEVIATION * channels + c] = 1 / sqrt(variance + eps);
  saved[GAIN * channels + c] = gain[c];
  saved[SHIFT * channels + c] = shift[c];
}

KERNEL finish_moments(int parts, int channels, const real* partial, int rows, const T* x, real eps,
                      real* mean, real* variance, const real* gain, const real* shift,
                      real* saved) {
  double totals[2];
  if (!add_partials(parts, channels, partial, totals)) return;
  const int c = own_column();
  double offset = totals[0] / rows;
  mean[c] = widen(x[c]) + offset;
  variance[c] = rectify(totals[1] / rows - offset * offset);
  save(channels, eps, mean[c], variance[c], gain, shift, saved);
}

KERNEL use_moments(int channels, real eps, const real* mean, const real* variance,
                   const real* gain, const real* shift, real* saved) {
  ITEM(c, channels);
  save(channels, eps, mean[c], variance[c], gain, shift, saved);
}

// Both directions go through this, and so agree on which results the ReLU keeps.
struct Affine {
  Vector mean, slope, shift;

  INLINE Affine(const real* saved, int vectors)
      : mean(own_channels(saved + MEAN * vectors * V)),
        slope(own_channels(saved + GAIN * vectors * V)),
        shift(own_channels(saved + SHIFT * vectors * V)) {
    Vector inverse = own_channels(saved + INVERSE_DEVIATION * vectors * V);
    EACH(k) slope.at[k] *= inverse.at[k];
  }
  INLINE real centred(const Vector& x, int k) const { return x.at[k] - mean.at[k]; }
  INLINE real result(const Vector& x, int k) const {
    return fma(centred(x, k), slope.at[k], shift.at[k]);
  }
  INLINE real kept(const Vector& x, const Vector& dy, int k, int relu) const {
    return !relu || result(x, k) > 0 ? dy.at[k] : 0 * dy.at[k];
  }
};

KERNEL normalize(int rows, int vectors, const real* saved, int relu, const T* x, T* y) {
  if (own_column() >= vectors) return;
  Affine affine(saved, vectors);
  sweep(rows, vectors, FIRST_TO_LAST, {x}, [&](const auto& in) {
    Vector v;
    EACH(k) {
      real result = affine.result(in.of[0], k);
      v.at[k] = relu ? rectify(result) : result;
    }
    store(y, in.index, v);
  });
}

// The end of a residual block. `signs`, if given, gets a byte for each vector of the result, whose
// bits say which elements are positive.
KERNEL normalize_and_add(int rows, int vectors, const real* saved, const T* x, const T* addend,
                         T* y, unsigned char* signs) {
  if (own_column() >= vectors) return;
  Affine affine(saved, vectors);
  sweep(rows, vectors, FIRST_TO_LAST, {x, addend}, [&](const auto& in) {
    Vector v;
    unsigned bits = 0;
    EACH(k) {
      v.at[k] = rectify(affine.result(in.of[0], k) + in.of[1].at[k]);
      bits |= (v.at[k] > 0) << k;
    }
    store(y, in.index, v);
    if (signs) signs[in.index] = bits;
  });
}

KERNEL begin_gradient_sums(int rows, int vectors, const real* saved, int relu, const T* x,
                           const T* dy, real* partial) {
  Vector products = {}, total = {};
  if (own_column() < vectors) {
    Affine affine(saved, vectors);
    sweep(rows, vectors, LAST_TO_FIRST, {x, dy}, [&](const auto& in) {
      EACH(k) {
        real kept = affine.kept(in.of[0], in.of[1], k, relu);
        products.at[k] += kept * affine.centred(in.of[0], k);
        total.at[k] += kept;
      }
    });
  }
  write_partial(products, total, vectors, partial);
}

// As the last, after dy has had `more` added, which may be null, and has passed the block's ReLU.
KERNEL begin_residual_sums(int rows, int vectors, const real* saved, const unsigned char* signs,
                           const T* x, T* dy, const T* more, real* partial) {
  Vector products = {}, total = {};
  if (own_column() < vectors) {
    Vector mean = own_channels(saved + MEAN * vectors * V);
    sweep(rows, vectors, LAST_TO_FIRST, {x, dy, more}, [&](const auto& in) {
      Vector g;
      EACH(k) {
        g.at[k] = (in.of[1].at[k] + in.of[2].at[k]) * (in.flags >> k & 1 ? 1 : (real)0);
        products.at[k] += g.at[k] * (in.of[0].at[k] - mean.at[k]);
        total.at[k] += g.at[k];
      }
      store(dy, in.index, g);
    }, signs);
  }
  write_partial(products, total, vectors, partial);
}

KERNEL finish_gradient_sums(int parts, int channels, const real* partial, const real* saved,
                            real* dgain, real* dshift) {
  double totals[2];
  if (!add_partials(parts, channels, partial, totals)) return;
  dgain[own_column()] = totals[0] * saved[INVERSE_DEVIATION * channels + own_column()];
  dshift[own_column()] = totals[1];
}

// `share` is 1 / rows, or 0 if the statistics did not come from this batch. `dnormalized` may be
// null. Either result may be `dy`.
KERNEL normalize_backward(int rows, int vectors, const real* saved, int relu, const T* x,
                          const T* dy, real share, const real* dgains, const real* dshifts,
                          T* dnormalized, T* dx) {
  if (own_column() >= vectors) return;
  Affine affine(saved, vectors);
  Vector tilt = own_channels(dgains), level = own_channels(dshifts);
  Vector inverse = own_channels(saved + INVERSE_DEVIATION * vectors * V);
  EACH(k) {
    tilt.at[k] *= share * inverse.at[k];
    level.at[k] *= share;
  }
  sweep(rows, vectors, FIRST_TO_LAST, {x, dy}, [&](const auto& in) {
    Vector g, v;
    EACH(k) {
      g.at[k] = affine.kept(in.of[0], in.of[1], k, relu);
      real common = fma(affine.centred(in.of[0], k), tilt.at[k], level.at[k]);
      v.at[k] = (g.at[k] - common) * affine.slope.at[k];
    }
    store(dx, in.index, v);
    if (dnormalized) {
      EACH(k) g.at[k] *= saved[(GAIN * vectors + own_column()) * V + k];
      store(dnormalized, in.index, g);
    }
  });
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
