// Put in front of every other file here, after definitions of:
//   real  the type of arithmetic and of parameters
//   T, S  the types in which activations are stored
//   V     the number of adjacent elements that a thread moves at once
// No CUDA header is included, and no atomic is used: every sum has a fixed order.

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define INLINE __device__ __forceinline__
#define EACH(k) _Pragma("unroll") for (int k = 0; k < V; ++k)

constexpr int THREADS = 256;

struct bfloat16 { unsigned short bits; };
struct float16 { unsigned short bits; };

template <class Number> INLINE real widen(Number x) { return (real)x; }
template <class Number> INLINE void assign(Number& y, real x) { y = (Number)x; }

INLINE real widen(bfloat16 x) { return __uint_as_float((unsigned)x.bits << 16); }

INLINE void assign(bfloat16& y, real x) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"((float)x));
#else
  unsigned bits = __float_as_uint((float)x);
  y.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

INLINE real widen(float16 x) {
#ifdef __CUDA_ARCH__
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
#else
  return __builtin_bit_cast(_Float16, x.bits);
#endif
}

INLINE void assign(float16& y, real x) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"((float)x));
#else
  y.bits = __builtin_bit_cast(unsigned short, (_Float16)x);
#endif
}

template <class Number>
struct alignas(sizeof(Number) * V < 16 ? sizeof(Number) * V : 16) Pack { Number at[V]; };

struct Vector { real at[V]; };

// `index` counts whole vectors.
template <class Number> INLINE Pack<Number> fetch(const Number* from, long long index) {
  return ((const Pack<Number>*)from)[index];
}

template <class Number> INLINE Vector unpack(const Pack<Number>& pack) {
  Vector x;
  EACH(k) x.at[k] = widen(pack.at[k]);
  return x;
}

template <class Number> INLINE Vector load(const Number* from, long long index) {
  return unpack(fetch(from, index));
}

template <class Number> INLINE void store(Number* to, long long index, const Vector& x) {
  Pack<Number> pack;
  EACH(k) assign(pack.at[k], x.at[k]);
  ((Pack<Number>*)to)[index] = pack;
}

// Opens a kernel that has one thread for each item.
#define ITEM(i, count) \
  const unsigned i = blockIdx.x * THREADS + threadIdx.x; \
  if (i >= (unsigned)(count)) return

// Takes the fastest axis off a flat index.
INLINE int peel(unsigned& index, int size) {
  int position = index % (unsigned)size;
  index /= (unsigned)size;
  return position;
}

// As in Caffe, NaN stays, and -inf becomes NaN.
INLINE real rectify(real x) { return x > 0 ? x : x - x; }
