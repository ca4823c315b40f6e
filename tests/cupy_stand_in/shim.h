// What a generated kernel needs of CUDA, for the host's C++ compiler. grid.cpp runs its threads.
#define __device__ static
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
unsigned long long shuffle_xor(unsigned long long value, int gap);

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(acos) UNARY(acosh) UNARY(asin) UNARY(asinh) UNARY(atan) UNARY(atanh) UNARY(cbrt) UNARY(ceil) UNARY(cos)
UNARY(cosh) UNARY(erf) UNARY(erfc) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(fabs) UNARY(floor) UNARY(log)
UNARY(log10) UNARY(log1p) UNARY(log2) UNARY(rint) UNARY(sin) UNARY(sinh) UNARY(sqrt) UNARY(tan) UNARY(tanh)
UNARY(trunc) BINARY(atan2) BINARY(copysign) BINARY(fmod) BINARY(hypot) BINARY(pow)
}

static inline double normcdf(double x) { return erfc(x * -0.70710678118654752) / 2; }
static inline float normcdff(float x) { return normcdf(x); }
template <class T> static T atomicAdd(T* to, T x) { T old = *to; *to += x; return old; }
static inline int atomicMax(int* to, int x) { int old = *to; *to = x > old ? x : old; return old; }

template <class T> static T __shfl_xor_sync(unsigned mask, T x, int gap) {
  union { unsigned long long raw; T value; } both = {0};
  both.value = x;
  both.raw = shuffle_xor(both.raw, mask == 0xffffffff ? gap : -1);
  return both.value;
}
