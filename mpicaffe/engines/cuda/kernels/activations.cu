// Activation functions, the arithmetic of two arrays, and the LSTM's cell.
// An output may be one of the inputs.

// In the order of `Function` in operations/pointwise.py.
enum Function { SIGMOID, TANH, SWISH, ELU, SOFTPLUS, ABS, CLIP, RELU6, HARD_SWISH };

// The switch stands outside the loop, so that a thread works on all of its elements at once.
#define CASE(function, result) \
  case function: \
    EACH(k) { \
      const real a = v.at[k]; \
      v.at[k] = (result); \
    } \
    break

INLINE real sigmoid(real x) { return 1 / (1 + exp(-x)); }

// Unlike fmin and fmax, this lets NaN through.
INLINE real clamp(real x, real low, real high) { return x < low ? low : x > high ? high : x; }

INLINE real swish_slope(real x) {
  real gate = sigmoid(x);
  return gate * (1 + x * (1 - gate));
}

KERNEL activate(int count, int function, real constant, real limit, const T* x, T* y) {
  ITEM(i, count);
  Vector v = load(x, i);
  switch (function) {
    CASE(SIGMOID, sigmoid(a));
    CASE(TANH, tanh(a));
    CASE(SWISH, a * sigmoid(constant * a));
    CASE(ELU, a > 0 ? a : constant * expm1(a));
    CASE(SOFTPLUS, (a > 0 ? a : 0) + log1p(exp(-fabs(a))));
    CASE(ABS, fabs(a));
    CASE(CLIP, clamp(a, constant, limit));
    CASE(RELU6, constant && a < 0 ? constant * a : clamp(a, 0, 6));
    CASE(HARD_SWISH, a * clamp(a * (real)(1.0 / 6) + (real)0.5, 0, 1));
  }
  store(y, i, v);
}

KERNEL activate_backward(int count, int function, real constant, real limit, const T* known,
                         const T* dy, T* dx) {
  ITEM(i, count);
  Vector v = load(known, i), g = load(dy, i);
  switch (function) {
    CASE(SIGMOID, a * (1 - a));
    CASE(TANH, 1 - a * a);
    CASE(SWISH, swish_slope(constant * a));
    CASE(ELU, a > 0 ? 1 : constant * exp(a));
    CASE(SOFTPLUS, sigmoid(a));
    CASE(ABS, a > 0 ? 1 : a < 0 ? -1 : a);
    CASE(CLIP, a >= constant && a <= limit);
    CASE(RELU6, a > 0 ? (real)(a < 6) : constant);
    CASE(HARD_SWISH, a <= -3 ? 0 : a >= 3 ? 1 : a * (real)(1.0 / 3) + (real)0.5);
  }
  EACH(k) g.at[k] *= v.at[k];
  store(dx, i, g);
}

KERNEL multiply(int count, const T* a, const T* b, T* out) {
  ITEM(i, count);
  Vector v = load(a, i), w = load(b, i);
  EACH(k) v.at[k] *= w.at[k];
  store(out, i, v);
}

KERNEL multiply_by(int count, real factor, const T* a, T* out) {
  ITEM(i, count);
  Vector v = load(a, i);
  EACH(k) v.at[k] *= factor;
  store(out, i, v);
}

KERNEL add_weighted(int count, real first, real second, const T* a, const T* b, T* out) {
  ITEM(i, count);
  Vector v = load(a, i), w = load(b, i);
  EACH(k) v.at[k] = first * v.at[k] + second * w.at[k];
  store(out, i, v);
}

// `best` is the largest of the inputs before number `index`, which is `x`. NaN beats any number,
// and the second input wins a tie with the first. `winners` may be null.
KERNEL maximum(int count, int index, const T* best, const T* x, T* y, unsigned char* winners) {
  ITEM(i, count);
  Vector v = load(best, i), w = load(x, i);
  Pack<unsigned char> won = {};
  if (winners && index > 1) won = ((Pack<unsigned char>*)winners)[i];
  EACH(k) {
    const real a = v.at[k], b = w.at[k];
    if (index == 1 ? b >= a || b != b : a == a && !(b <= a)) v.at[k] = b, won.at[k] = index;
  }
  store(y, i, v);
  if (winners) ((Pack<unsigned char>*)winners)[i] = won;
}

KERNEL maximum_backward(int count, int index, const T* dy, T* dx, const unsigned char* winners) {
  ITEM(i, count);
  Vector g = load(dy, i), won = load(winners, i);
  EACH(k) g.at[k] *= won.at[k] == index;
  store(dx, i, g);
}

// One thread for each stream and unit. A stream's four gates lie `units` apart.
KERNEL lstm_step(int count, int units, const real* cont, const real* before, real* gates, real* c,
                 real* h) {
  ITEM(at, count);
  long long stream = at / units;
  real* own = gates + 3 * stream * units + at;
  real i = sigmoid(own[0]), f = sigmoid(own[units]) * cont[stream];
  real o = sigmoid(own[2 * units]), g = tanh(own[3 * units]);
  real cell = f * before[at] + i * g;
  own[0] = i, own[units] = f, own[2 * units] = o, own[3 * units] = g;
  c[at] = cell;
  h[at] = o * tanh(cell);
}

KERNEL lstm_step_backward(int count, int units, const real* gates, const real* before,
                          const real* c, const real* dh, real* dc, real* dsums) {
  ITEM(at, count);
  long long first = 3LL * (at / units) * units + at;
  const real* own = gates + first;
  real i = own[0], f = own[units], o = own[2 * units], g = own[3 * units];
  real squashed = tanh(c[at]), through = dh[at] * o, previous = before[at];
  real dcell = dc[at] + through * (1 - squashed * squashed);
  dsums[first] = dcell * g * i * (1 - i);
  dsums[first + units] = dcell * previous * f * (1 - f);
  dsums[first + 2 * units] = through * squashed * (1 - o);
  dsums[first + 3 * units] = dcell * i * (1 - g * g);
  dc[at] = dcell * f;
}
