// Between channels-last images of three spatial axes, and a matrix that has a row for each
// output position, and a column for each channel and kernel position.

struct Axis { int size, outputs, kernel, stride, pad, dilation; };

KERNEL unfold(int count, int channels, const int* geometry, const T* x, T* columns) {
  ITEM(i, count);
  const Axis* axes = (const Axis*)geometry;
  unsigned rest = i;
  int tap[3], position[3];
  for (int a = 2; a >= 0; --a) tap[a] = peel(rest, axes[a].kernel);
  int channel = peel(rest, channels);
  for (int a = 2; a >= 0; --a) position[a] = peel(rest, axes[a].outputs);
  long long pixel = rest;
  bool inside = true;
  for (int a = 0; a < 3; ++a) {
    int at = position[a] * axes[a].stride + tap[a] * axes[a].dilation - axes[a].pad;
    inside = inside && at >= 0 && at < axes[a].size;
    pixel = pixel * axes[a].size + at;
  }
  assign(columns[i], inside ? widen(x[pixel * channels + channel]) : 0);
}

// The output position whose kernel puts `tap` on the input position `at`, or -1.
INLINE int reader(const Axis& axis, int at, int tap) {
  int offset = at + axis.pad - tap * axis.dilation;
  bool exists = offset >= 0 && offset % axis.stride == 0 && offset / axis.stride < axis.outputs;
  return exists ? offset / axis.stride : -1;
}

KERNEL fold(int count, int channels, const int* geometry, const T* columns, T* dx) {
  ITEM(i, count);
  const Axis d = ((const Axis*)geometry)[0], h = ((const Axis*)geometry)[1],
             w = ((const Axis*)geometry)[2];
  unsigned image = i;
  int channel = peel(image, channels);
  int column = peel(image, w.size), row = peel(image, h.size), plane = peel(image, d.size);
  real total = 0;
  for (int t = 0; t < d.kernel; ++t)
    for (int r = 0; r < h.kernel; ++r)
      for (int s = 0; s < w.kernel; ++s) {
        int o = reader(d, plane, t), p = reader(h, row, r), q = reader(w, column, s);
        if (o < 0 || p < 0 || q < 0) continue;
        long long at = (((long long)image * d.outputs + o) * h.outputs + p) * w.outputs + q;
        at = (((at * channels + channel) * d.kernel + t) * h.kernel + r) * w.kernel + s;
        total += widen(columns[at]);
      }
  assign(dx[i], total);
}
