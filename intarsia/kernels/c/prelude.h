/* No system header is included: parsing them would take longer than compiling the kernel. */
#define IX_INLINE static inline __attribute__((always_inline, unused))
#define ix_log __builtin_logf
#define ix_log1p __builtin_log1pf
#define ix_sqrt __builtin_sqrtf
#define ix_sin __builtin_sinf
#define ix_cos __builtin_cosf
#define ix_floor __builtin_floorf
#define ix_ceil __builtin_ceilf
#define ix_rint __builtin_rintf
#define ix_pow __builtin_powf
#define ix_fmod __builtin_fmodf
#define ix_fabs __builtin_fabsf

/* The maximum of two vectors, which keeps a NaN. C has no conditional operator for vectors. */
#define IX_MASK(a, b) __typeof__((a) > (b))
#define IX_LARGER(a, b) (ix_vector)((((a) > (b)) & (IX_MASK(a, b))(a)) | (~((a) > (b)) & (IX_MASK(a, b))(b)) | ((a) != (a)))

/* A compiler may merge a plain product with a later addition, in one place and not in another. Adding minus zero
   rounds it in the same one instruction. The constant is weak so that the compiler cannot remove the addition. */
#if defined __FP_FAST_FMAF || defined __FMA__ || defined __ARM_FEATURE_FMA
__attribute__((weak, visibility("hidden"))) const float ix_minus_zero = -0.0f;
#define ix_fma32 __builtin_fmaf
#define ix_fma64 __builtin_fma
#define ix_mul32(x, y) ix_fma32(x, y, ix_minus_zero)
#define ix_mul64(x, y) ix_fma64(x, y, ix_minus_zero)
#else
#define ix_mul32(x, y) ((float)(x) * (y))
#define ix_mul64(x, y) ((double)(x) * (y))
#define ix_fma32(x, y, z) (ix_mul32(x, y) + (z))
#define ix_fma64(x, y, z) (ix_mul64(x, y) + (z))
#endif

IX_INLINE long max(long a, long b) { return a > b ? a : b; } /* for run-time sizes */
IX_INLINE float ix_float(unsigned bits) { float x; __builtin_memcpy(&x, &bits, 4); return x; }
IX_INLINE unsigned ix_bits(float x) { unsigned bits; __builtin_memcpy(&bits, &x, 4); return bits; }

/* A NaN fails both tests and passes through. */
IX_INLINE float ix_clamp(float x, float low, float high) { x = low > x ? low : x; return high < x ? high : x; }

/* exp, tanh and erf are minimax fits with no branch or call, so that loops over them vectorise. */
IX_INLINE float ix_exp_rest(float x, float n, float scale) { /* e^x / 2^n, times a power of two */
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  return scale + r * (scale + r * (0.499992314f * scale + r * (0.166671146f * scale + r * (0.0418901629f * scale + r * (0.0083125304f * scale)))));
}

/* Adding 1.5 * 2^23 leaves the rounded integer n in the low bits. With a bias added, they are an exponent field.
   Below -104 the result is zero, which is selected because an underflow is slow on some processors. */
IX_INLINE float ix_exp(float x) {
  const float c = ix_clamp(x, -104.0f, 89.0f), shifted = c * 1.44269504f + (12582912.0f + 254);
  /* 2^n is applied in two halves, since it is no normal float at either end of the range. */
  const unsigned half = ix_bits(shifted) << 22 & 0x7f800000u, other = (ix_bits(shifted) << 23) - half;
  return ix_exp_rest(c, shifted - (12582912.0f + 254), 1.0f) * ix_float(half) * ix_float(x < -104.0f ? 0 : other);
}

/* For x <= 0 one factor is enough: 2^(n+32) is normal, and the polynomial carries 2^-32. */
IX_INLINE float ix_exp_nonpositive(float x) {
  const float c = -104.0f > x ? -104.0f : x, shifted = c * 1.44269504f + (12582912.0f + 159);
  return ix_exp_rest(c, shifted - (12582912.0f + 159), 0x1p-32f) * ix_float(x < -104.0f ? 0 : ix_bits(shifted) << 23);
}

IX_INLINE float ix_tanh(float x) {
  const float c = ix_clamp(x, -9.0f, 9.0f), s = c * c;
  const float p = 1.0f + s * (0.133810363f + s * (3.49560041e-3f + s * (2.06092693e-5f + s * 1.33548927e-8f)));
  const float q = 1.0f + s * (0.467143519f + s * (0.0258770299f + s * (3.28565425e-4f + s * 7.77665881e-7f)));
  return ix_clamp(c * p / q, -1.0f, 1.0f);
}

IX_INLINE float ix_erf(float x) {
  const float c = ix_clamp(x, -4.0f, 4.0f), s = c * c;
  const float p = 1.12837915f + s * (0.189665525f + s * (0.0526679143f + s * (3.73829052e-3f + s * (2.85060976e-4f + s * 2.06648409e-6f))));
  const float q = 1.0f + s * (0.501419478f + s * (0.113818424f + s * (0.0149141669f + s * (1.15736268e-3f + s * 3.82700679e-5f))));
  return ix_clamp(c * p / q, -1.0f, 1.0f);
}

IX_INLINE float ix_from_bf16(unsigned short half) { return ix_float((unsigned)half << 16); }

IX_INLINE unsigned short ix_to_bf16(float x) {
  const unsigned bits = ix_bits(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

IX_INLINE float ix_from_f16(unsigned short half) {
  const unsigned sign = (half & 0x8000u) << 16, size = half & 0x7fffu;
  const unsigned normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
  return ix_float(sign | (size < 0x400 ? ix_bits((float)(int)size * 0x1p-24f) : normal));
}

IX_INLINE unsigned short ix_to_f16(float x) {
  const unsigned size = ix_bits(x) & 0x7fffffffu;
  const unsigned normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  /* Next to 0.5, a float's last bit is worth the least float16, so the addition rounds. */
  const unsigned tiny = ix_bits(ix_float(size) + 0.5f) - ix_bits(0.5f);
  const unsigned finite = size < 113u << 23 ? tiny : normal < 0x7c00 ? normal : 0x7c00;
  return (ix_bits(x) >> 16 & 0x8000) | (size > 0x7f800000u ? 0x7e00 : finite);
}

/* The largest magnitude in a square of channels-last pixels, as bits. They compare alike, with NaN the largest. */
IX_INLINE unsigned ix_peak(const float *corner, long side, long channels, long pitch) {
  int peak = 0;
  for (long j = 0; j < side * channels; j++)
#pragma GCC unroll 6
    for (long row = 0; row < side; row++) {
      const int size = ix_bits(corner[row * pitch + j]) & 0x7fffffff;
      peak = size > peak ? size : peak;
    }
  return peak;
}
