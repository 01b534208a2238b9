// Four axes, the last the fastest. Its size and all strides count vectors.
KERNEL strided_copy(int count, int size1, int size2, int size3,
                    long long from0, long long from1, long long from2, long long from3,
                    long long to0, long long to1, long long to2, long long to3,
                    const S* source, T* target) {
  ITEM(i, count);
  unsigned a = i;
  int d = peel(a, size3), c = peel(a, size2), b = peel(a, size1);
  Vector v = load(source, a * from0 + b * from1 + c * from2 + d * from3);
  store(target, a * to0 + b * to1 + c * to2 + d * to3, v);
}

// Images or filters of a few channels, in either layout, to channels-last ones of V channels.
KERNEL pad_channels(int count, int pixels, int channels, int channel_stride, int pixel_stride,
                    const S* source, T* target) {
  ITEM(i, count);
  unsigned image = i;
  const long long pixel = peel(image, pixels);
  source += (long long)image * pixels * channels + pixel * pixel_stride;
  Vector v;
  EACH(k) v.at[k] = k < channels ? widen(source[(long long)k * channel_stride]) : 0;
  store(target, i, v);
}

// Crops in C order to a channels-last batch. `placement` is (row, column, mirror) for each image.
KERNEL transform(int count, int channels, int height, int width, int mean_height, int mean_width,
                 const real* scales, const S* crops, const long long* placement, const real* mean,
                 T* y) {
  ITEM(i, count);
  unsigned image = i;
  int channel = peel(image, channels), column = peel(image, width), row = peel(image, height);
  const long long* place = placement + 3 * (long long)image;
  if (place[2]) column = width - 1 - column;
  long long at = channel;
  if (mean_height * mean_width > 1)
    at = (at * mean_height + place[0] + row) * mean_width + place[1] + column;
  real pixel = widen(crops[((image * channels + channel) * height + row) * width + column]);
  assign(y[i], (pixel - mean[at]) * scales[channel]);
}

// `fault` is (whether, value). Of several wrong values, any one stays.
KERNEL note_fault(int count, const bool* wrong, const S* values, double* fault) {
  ITEM(i, count);
  if (wrong[i]) {
    fault[0] = 1;
    fault[1] = widen(values[i]);
  }
}
