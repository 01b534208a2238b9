// Scores are outer x classes x inner, in C order. `ignored` is NaN if no label is.
// `weights` has one for each class, or is null for ones.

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

INLINE real weight_of(const real* weights, int c) { return weights ? weights[c] : (real)1; }

INLINE real cost(real probability) {
  const real least = 1.175494351e-38f;
  return -log(probability < least ? least : probability);
}

// The threads along x share one prediction. `terms` gets its loss, and how much it counts.
KERNEL softmax_loss(int predictions, int classes, int inner, real ignored, real smoothing,
                    const real* weights, const real* scores, const real* labels,
                    real* probabilities, real* terms, double* fault) {
  long long p = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  long long first = p / inner * classes * inner + p % inner;
  int stop = p < predictions ? classes : 0;
  real top = -3.402823466e38f, total = 0;
  for (int c = threadIdx.x; c < stop; c += blockDim.x) top = fmax(top, scores[first + c * inner]);
  top = combine<true>(top);
  for (int c = threadIdx.x; c < stop; c += blockDim.x) total += exp(scores[first + c * inner] - top);
  total = combine<false>(total);
  real all_costs = 0;
  for (int c = threadIdx.x; c < stop; c += blockDim.x) {
    real probability = exp(scores[first + c * inner] - top) / total;
    probabilities[first + c * inner] = probability;
    if (smoothing) all_costs += weight_of(weights, c) * cost(probability);
  }
  if (smoothing) all_costs = combine<false>(all_costs);
  if (threadIdx.x || !stop) return;

  real label = trunc(labels[p]), loss = 0, weight = 0;
  if (label != ignored) {
    if (label >= 0 && label < classes) {
      real picked = exp(scores[first + (int)label * inner] - top) / total;
      weight = weight_of(weights, (int)label);
      loss = (1 - smoothing) * weight * cost(picked) + smoothing / classes * all_costs;
    } else {
      fault[0] = 1;
      fault[1] = label;
    }
  }
  terms[2 * p] = loss;
  terms[2 * p + 1] = weight;
}

// `totals` holds the sums of the terms. Without a `divisor`, the labels' weights divide.
INLINE real divide(real value, real divisor, const real* totals) {
  return value / (divisor ? divisor : totals[1] ? totals[1] : (real)1);
}

KERNEL finish_loss(real divisor, const real* totals, real* loss) {
  ITEM(i, 1);
  *loss = divide(totals[0], divisor, totals);
}

KERNEL softmax_loss_backward(int count, int classes, int inner, real ignored, real smoothing,
                             const real* weights, real mean_weight, real divisor,
                             const real* totals, const real* probabilities, const real* labels,
                             const real* dloss, real* dx) {
  ITEM(i, count);
  unsigned outer = i;
  int position = peel(outer, inner), c = peel(outer, classes);
  real label = trunc(labels[outer * inner + position]);
  if (label == ignored || !(label >= 0 && label < classes)) {  // forward has reported the latter
    dx[i] = 0;
    return;
  }
  // The probability times the sum of the targets, less this class's target.
  real kept = (1 - smoothing) * weight_of(weights, (int)label);
  real target = (label == c) * kept + smoothing / classes * weight_of(weights, c);
  real error = probabilities[i] * (kept + smoothing * mean_weight) - target;
  dx[i] = error * divide(*dloss, divisor, totals);
}
