enum { SGD, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM, ADAMW };  // in the order of UpdateRule

// One block for each piece of a parameter: `bounds` holds its start and stop, and `multipliers`
// its lr_mult and decay_mult. Nothing changes if `overflowed` is given and set.
KERNEL update(int rule, int l1, int keep_step, real momentum, real square_decay, real delta,
              real scale, real decay, real rate, const long long* bounds, const real* multipliers,
              const real* overflowed, real* weights, real* gradient, real* first, real* second) {
  if (overflowed && *overflowed) return;
  rate *= multipliers[2 * blockIdx.x];
  decay *= multipliers[2 * blockIdx.x + 1];
  const long long stop = bounds[2 * blockIdx.x + 1];
  for (long long i = bounds[2 * blockIdx.x] + threadIdx.x; i < stop; i += THREADS) {
    real w = weights[i], h = first[i], step;
    real penalty = l1 ? (real)((w > 0) - (w < 0)) : w;
    real g = gradient[i] * scale + (rule == ADAMW ? 0 : decay * penalty);
    if (rule == SGD) {
      step = h = momentum * h + rate * g;
    } else if (rule == NESTEROV) {
      real carried = momentum * h;
      h = carried + rate * g;
      step = (1 + momentum) * h - carried;
    } else if (rule == ADADELTA) {
      h = momentum * h + (1 - momentum) * g * g;
      real change = g * sqrt((second[i] + delta) / (h + delta));
      second[i] = momentum * second[i] + (1 - momentum) * change * change;
      step = rate * change;
    } else if (rule == ADAM || rule == ADAMW) {
      h = momentum * h + (1 - momentum) * g;
      second[i] = square_decay * second[i] + (1 - square_decay) * g * g;
      step = rate * h / (sqrt(second[i]) + delta);
      if (rule == ADAMW) step += rate * decay * penalty;
    } else {
      h = rule == ADAGRAD ? h + g * g : square_decay * h + (1 - square_decay) * g * g;
      step = rate * g / (sqrt(h) + delta);
    }
    first[i] = h;
    weights[i] = w - step;
    if (keep_step) gradient[i] = step;
  }
}

KERNEL moving_average(int count, real weight, const real* values, real* average) {
  ITEM(i, count);
  Vector old = load(average, i), value = load(values, i);
  EACH(k) old.at[k] += weight * (value.at[k] - old.at[k]);
  store(average, i, old);
}

enum { FACTOR, OVERFLOWED, CALM_STEPS, SKIPPED_STEPS };  // the state of the loss scale

KERNEL unscale(int count, real* state, real* gradient) {
  ITEM(i, count);
  real g = gradient[i] / state[FACTOR];
  gradient[i] = g;
  if (!(fabs(g) <= (real)3.402823466e38f)) state[OVERFLOWED] = 1;
}

KERNEL adjust_scale(int patience, real least, real most, real* state) {
  ITEM(i, 1);
  if (state[OVERFLOWED]) {
    state[FACTOR] = fmax(state[FACTOR] / 2, least);
    state[SKIPPED_STEPS] += 1;
    state[OVERFLOWED] = state[CALM_STEPS] = 0;
  } else if (++state[CALM_STEPS] >= patience) {
    state[FACTOR] = fmin(state[FACTOR] * 2, most);
    state[CALM_STEPS] = 0;
  }
}
