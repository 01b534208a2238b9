// Scores are outer x classes x inner, in C order. `ignored` is NaN if no label is.

// Combines the values of the threads that share threadIdx.y.
template <bool largest> INLINE real combine(real value) {
  __shared__ real values[THREADS];
  real* row = values + threadIdx.y * blockDim.x;
  row[threadIdx.x] = value;
  __syncthreads();
  value = row[0];
  for (int t = 1; t < blockDim.x; ++t) value = largest ? fmax(value, row[t]) : value + row[t];
  __syncthreads();
  return value;
}

// The threads along x share one prediction. `terms` gets its loss, and whether it counts.
KERNEL softmax_loss(int predictions, int classes, int inner, real ignored, const real* scores,
                    const real* labels, real* probabilities, real* terms, double* fault) {
  long long p = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  long long first = p / inner * classes * inner + p % inner;
  int stop = p < predictions ? classes : 0;
  real top = -3.402823466e38f, total = 0;
  for (int c = threadIdx.x; c < stop; c += blockDim.x) top = fmax(top, scores[first + c * inner]);
  top = combine<true>(top);
  for (int c = threadIdx.x; c < stop; c += blockDim.x) total += exp(scores[first + c * inner] - top);
  total = combine<false>(total);
  for (int c = threadIdx.x; c < stop; c += blockDim.x)
    probabilities[first + c * inner] = exp(scores[first + c * inner] - top) / total;
  if (threadIdx.x || !stop) return;

  real label = trunc(labels[p]), loss = 0;
  if (label != ignored) {
    if (label >= 0 && label < classes) {
      real picked = exp(scores[first + (int)label * inner] - top) / total;
      const real least = 1.175494351e-38f;
      loss = -log(picked < least ? least : picked);
    } else {
      fault[0] = 1;
      fault[1] = label;
    }
  }
  terms[2 * p] = loss;
  terms[2 * p + 1] = label != ignored;
}

// `totals` holds the sums of the terms. Without a `divisor`, the counted labels divide.
INLINE real divide(real value, real divisor, const real* totals) {
  return value / (divisor ? divisor : fmax(totals[1], (real)1));
}

KERNEL finish_loss(real divisor, const real* totals, real* loss) {
  ITEM(i, 1);
  *loss = divide(totals[0], divisor, totals);
}

KERNEL softmax_loss_backward(int count, int classes, int inner, real ignored, real divisor,
                             const real* totals, const real* probabilities, const real* labels,
                             const real* dloss, real* dx) {
  ITEM(i, count);
  unsigned outer = i;
  int position = peel(outer, inner), c = peel(outer, classes);
  real label = trunc(labels[outer * inner + position]);
  dx[i] = label == ignored ? 0 : (probabilities[i] - (label == c)) * divide(*dloss, divisor, totals);
}
