// What CUDA gives a kernel, for a host compiler. It includes nothing, which keeps builds quick.
#pragma once

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one after another
#define __syncthreads() emulator::barrier(__LINE__)
#define __shfl_xor_sync(mask, value, distance) emulator::shuffle_xor(mask, value, distance, __LINE__)

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx;

namespace emulator {

struct Kernel {
  void (*call)(void** arguments);
  int parameters;
  bool cooperates;  // whether its threads ever wait for each other
};
extern const Kernel kernels[];

void barrier(int line);
unsigned long long exchange(unsigned mask, unsigned long long bits, int distance, int line);

template <typename T>
T shuffle_xor(unsigned mask, T value, int distance, int line) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, distance, line);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

struct Pointer {
  void* address;
  template <typename T>
  operator T*() const {
    return static_cast<T*>(address);
  }
};

}  // namespace emulator

#define UNARY(name) extern "C" float name##f(float) noexcept; extern "C" double name(double) noexcept;
#define BINARY(name) extern "C" float name##f(float, float) noexcept; extern "C" double name(double, double) noexcept;
UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(tanh) UNARY(sin) UNARY(cos)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(fabs) BINARY(pow) BINARY(fmod)

inline float __fmul_rn(float x, float y) { return x * y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline float __fmaf_rn(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double __fma_rn(double x, double y, double z) { return __builtin_fma(x, y, z); }

inline void atomicOr(int* word, int bits) { *word |= bits; }  // threads take turns
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// On a GPU these two are one PTX instruction each.
#ifdef __ARM_FP16_FORMAT_IEEE
using Half = __fp16;
#else
using Half = _Float16;
#endif
inline float ix_from_f16(unsigned short bits) { return __builtin_bit_cast(Half, bits); }
inline unsigned short ix_to_f16(float value) { return __builtin_bit_cast(unsigned short, static_cast<Half>(value)); }
