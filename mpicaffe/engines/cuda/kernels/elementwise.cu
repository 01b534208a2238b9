// Counts are of vectors. An output may be one of the inputs.

KERNEL relu_forward(int count, real slope, const T* x, T* y) {
  ITEM(i, count);
  Vector v = load(x, i);
  EACH(k) v.at[k] = v.at[k] > 0 ? v.at[k] : slope * v.at[k];
  store(y, i, v);
}

KERNEL relu_backward(int count, real slope, const T* x, const T* dy, T* dx, T* copy) {
  ITEM(i, count);
  Vector v = load(x, i), g = load(dy, i);
  EACH(k) g.at[k] = v.at[k] > 0 ? g.at[k] : slope * g.at[k];
  store(dx, i, g);
  if (copy) store(copy, i, g);
}

KERNEL add(int count, int relu, const T* a, const T* b, T* out) {
  ITEM(i, count);
  Vector v = load(a, i), w = load(b, i);
  EACH(k) v.at[k] = relu ? rectify(v.at[k] + w.at[k]) : v.at[k] + w.at[k];
  store(out, i, v);
}

KERNEL add_bias(int count, int row_vectors, int relu, const real* bias, T* y) {
  ITEM(i, count);
  Vector v = load(y, i);
  if (bias) {
    int channel = i % (unsigned)row_vectors * V;
    EACH(k) v.at[k] += bias[channel + k];
  }
  if (relu) {
    EACH(k) v.at[k] = rectify(v.at[k]);
  }
  store(y, i, v);
}

INLINE unsigned scramble(unsigned bits, unsigned key, unsigned multiplier) {
  bits += key;
  bits = (bits ^ bits >> 16) * multiplier;
  return (bits ^ bits >> 13) * multiplier;
}

INLINE unsigned random_bits(unsigned position, unsigned high, unsigned low) {
  return scramble(scramble(position, high, 0x85EBCA6Bu), low, 0xC2B2AE35u);
}

// A graph freezes its arguments, so dropout reads its key from memory.
KERNEL choose_mask(unsigned high, unsigned low, unsigned first, unsigned* mask) {
  ITEM(i, 1);
  mask[0] = high;
  mask[1] = low;
  mask[2] = first;
}

KERNEL dropout(int count, unsigned threshold, real scale, const unsigned* mask, const T* x, T* y) {
  ITEM(i, count);
  Vector v = load(x, i);
  EACH(k) v.at[k] *= random_bits(mask[2] + i * V + k, mask[0], mask[1]) >= threshold ? scale : 0;
  store(y, i, v);
}

// Uniform between -1 and 1.
KERNEL noise(int count, unsigned key, T* y) {
  ITEM(i, count);
  Vector v;
  EACH(k) v.at[k] = (real)(random_bits(i * V + k, key, key) >> 8) / (1 << 23) - 1;
  store(y, i, v);
}

KERNEL flag_differences(int count, real tolerance, const T* a, const T* b, int* flag) {
  ITEM(i, count);
  Vector v = load(a, i), w = load(b, i);
  EACH(k) if (!(fabs(v.at[k] - w.at[k]) <= tolerance)) *flag = 1;
}
