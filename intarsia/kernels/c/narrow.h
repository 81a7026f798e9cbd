/* For kernels with narrow types. Instructions are written as assembly, so that they need no header and no flag.
   With IX_EMULATED, each is plain C. */
#define IX_LANES (int)(sizeof(ix_vector) / 4)
typedef int ix_ints __attribute__((vector_size(sizeof(ix_vector)), aligned(1), may_alias));
typedef unsigned ix_words __attribute__((vector_size(sizeof(ix_vector)), aligned(1), may_alias));
typedef struct { char bytes[IX_LANES]; } __attribute__((may_alias)) ix_quarter;
typedef struct { char bytes[IX_LANES * 2]; } __attribute__((may_alias)) ix_half;
#define IX_FLOATS(x) __builtin_convertvector((ix_ints)(x), ix_vector)
#define IX_EACH for (int n = 0; n < IX_LANES; n++)

#if defined __AVX2__ && !defined IX_EMULATED
#define IX_X86(assembly, plain) __asm__ assembly
#else
#define IX_X86(assembly, plain) plain
#endif
#if defined __AVX512F__ && !defined IX_EMULATED
#define IX_AVX512(assembly, plain) __asm__ assembly
#else
#define IX_AVX512(assembly, plain) plain
#endif
#if defined __aarch64__ && !defined IX_EMULATED
#define IX_ARM(assembly, plain) __asm__ assembly
#else
#define IX_ARM(assembly, plain) plain
#endif

IX_INLINE int ix_word(const void *p) { int word; __builtin_memcpy(&word, p, 4); return word; }
IX_INLINE ix_ints ix_spread(const void *p) { return ix_word(p) - (ix_ints){0}; }

#define IX_WIDEN(name, result, element, source, choice, instruction, value) \
  IX_INLINE result name(const element *p) { \
    result r = {0}; \
    choice((instruction " %1, %0" : "=v"(r) : "m"(*(const source *)p)), IX_EACH r[n] = value); \
    return r; \
  }
IX_WIDEN(ix_widen_int8, ix_ints, signed char, ix_quarter, IX_X86, "vpmovsxbd", p[n])
IX_WIDEN(ix_widen_uint8, ix_ints, unsigned char, ix_quarter, IX_X86, "vpmovzxbd", p[n])
IX_WIDEN(ix_widen_uint16, ix_words, unsigned short, ix_half, IX_X86, "vpmovzxwd", p[n])
IX_WIDEN(ix_widen_pairs, ix_ints, signed char, ix_half, IX_X86, "vpmovsxbw", p[2 * n + 1] * 65536 | (p[2 * n] & 65535))
/* Every processor with AVX2 has this instruction. */
IX_WIDEN(ix_widen_f16, ix_vector, unsigned short, ix_half, IX_X86, "vcvtph2ps", ix_from_f16(p[n]))
IX_INLINE ix_vector ix_widen_bf16(const unsigned short *p) { return (ix_vector)(ix_widen_uint16(p) << 16); }

IX_INLINE void ix_store_bytes(void *p, ix_ints x) {
  IX_AVX512(("vpmovdb %1, %0" : "=m"(*(ix_quarter *)p) : "v"(x)), IX_EACH((unsigned char *)p)[n] = x[n]);
}

#define IX_PART(type, word, k) (type)((word) >> 8 * sizeof(type) * (k))
#define IX_PLAIN_DOT(left, right) \
  IX_EACH for (unsigned k = 0; k < 4 / sizeof(left); k++) s[n] += 0u + IX_PART(left, a[n], k) * IX_PART(right, b[n], k)
#define IX_DOT(name, choice, left, assembly) \
  IX_INLINE ix_ints name(ix_ints s, ix_ints a, ix_ints b) { choice(assembly, IX_PLAIN_DOT(left, signed char)); return s; }
IX_DOT(ix_dot_avx512_vnni, IX_AVX512, unsigned char, ("vpdpbusd %2, %1, %0" : "+v"(s) : "v"(a), "v"(b)))
IX_DOT(ix_dot_avx_vnni, IX_X86, unsigned char, ("%{vex%} vpdpbusd %2, %1, %0" : "+x"(s) : "x"(a), "x"(b)))
IX_DOT(ix_dot_neon, IX_ARM, signed char, (".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(s) : "w"(a), "w"(b)))

IX_INLINE ix_ints ix_dot_pairs(ix_ints s, ix_ints a, ix_ints b) {
  ix_ints spare __attribute__((unused));
  IX_X86(("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0" : "+v"(s), "=&v"(spare) : "v"(a), "v"(b)), IX_PLAIN_DOT(short, short));
  return s;
}

/* Exact only while two products add up within 16 bits. */
IX_INLINE ix_ints ix_dot_small(ix_ints s, ix_ints a, ix_ints b) {
  ix_ints spare __attribute__((unused));
  IX_X86(("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
          : "+v"(s), "=&v"(spare) : "v"(a), "v"(b), "v"(0x10001 - (ix_ints){0})),
         IX_PLAIN_DOT(unsigned char, signed char));
  return s;
}

IX_INLINE ix_vector ix_dot_bf16(ix_vector s, ix_ints a, ix_ints b) {
  IX_AVX512(("vdpbf16ps %2, %1, %0" : "+v"(s) : "v"(a), "v"(b)),
            IX_EACH for (int k = 16; k >= 0; k -= 16) s[n] += ix_from_bf16(a[n] >> k) * ix_from_bf16(b[n] >> k));
  return s;
}

/* The low four bits of each lane, less `zero`. */
IX_INLINE ix_vector ix_nibbles(ix_words x, float zero) {
  ix_vector r;
  IX_AVX512(("vpermps %2, %1, %0" : "=v"(r) : "v"(x), "v"((ix_vector){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} - zero)),
            r = IX_FLOATS(x & 15) - zero);
  return r;
}

/* Writes a block as signed bytes, then their scale, then `factor` times their sum. A NaN makes the scale NaN. */
IX_INLINE void ix_quantise_block(const float *x, int count, int factor, signed char *block) {
  int peak = 0, sum = 0, rounded[count];
#pragma omp simd reduction(max : peak)
  for (int j = 0; j < count; j++) {
    const int size = ix_bits(x[j]) & 0x7fffffff;
    peak = size > peak ? size : peak;
  }
  const float largest = ix_float(peak), scale = largest / 127;
  const float inverse = largest > 0x1p-120f ? 127 / largest : 0;
#pragma omp simd reduction(+ : sum)
  for (int j = 0; j < count; j++) {
    rounded[j] = (int)(ix_bits(ix_mul32(x[j], inverse) + 12582912.0f) << 24) >> 24;
    sum += rounded[j];
  }
  for (int j = 0; j < count; j += IX_LANES) ix_store_bytes(block + j, *(ix_ints *)(rounded + j));
  sum *= factor;
  __builtin_memcpy(block + count, &scale, 4);
  __builtin_memcpy(block + count + 4, &sum, 4);
}
