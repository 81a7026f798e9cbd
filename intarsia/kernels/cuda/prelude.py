"""What a generated file defines before its kernels. It includes no header, so it compiles with no toolkit."""

from __future__ import annotations

from intarsia.kernels.printer import FUNCTIONS

MAX_ACCESS_BYTES = 16  # the widest load or store, and the alignment that kernels assume of every buffer

_HELPER = "static __device__ __forceinline__"
_BINARY = ("pow", "fmod")


def _function(name: str) -> str:
    parameters, arguments = ("float x, float y", "x, y") if name in _BINARY else ("float x", "x")
    return f"{_HELPER} float ix_{name}({parameters}) {{ return {FUNCTIONS[name]}f({arguments}); }}"


def _instruction(name: str, result: str, parameter: str, instruction: str) -> str:
    # A host compiler that reads the file cannot assemble PTX, and brings its own definition.
    return f"""#ifdef __CUDA_ARCH__
{_HELPER} {result} {name}({parameter} x) {{
  {result} y;
  asm({instruction});
  return y;
}}
#endif"""


_DEFINITIONS = {
    "ix_pack<": f"""template <typename T, int N>
struct alignas(sizeof(T) * N < {MAX_ACCESS_BYTES} ? sizeof(T) * N : {MAX_ACCESS_BYTES}) ix_pack {{
  T lane[N];
}};""",
    "max(": "#define max(a, b) ((a) > (b) ? (a) : (b))",  # in run-time sizes, whose operands differ in type
    **{f"ix_{name}(": _function(name) for name in FUNCTIONS},
    "ix_bits(": f"{_HELPER} unsigned ix_bits(float x) {{ return __float_as_uint(x); }}",
    # The compiler never merges these intrinsics with an addition.
    "ix_mul32(": f"{_HELPER} float ix_mul32(float x, float y) {{ return __fmul_rn(x, y); }}",
    "ix_mul64(": f"{_HELPER} double ix_mul64(double x, double y) {{ return __dmul_rn(x, y); }}",
    "ix_fma32(": f"{_HELPER} float ix_fma32(float x, float y, float z) {{ return __fmaf_rn(x, y, z); }}",
    "ix_fma64(": f"{_HELPER} double ix_fma64(double x, double y, double z) {{ return __fma_rn(x, y, z); }}",
    # Waits until the kernel in front has ended, and then lets the next one be launched.
    "ix_await_predecessor(": f"""{_HELPER} void ix_await_predecessor() {{
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}}""",
    "ix_from_f16(": _instruction("ix_from_f16", "float", "unsigned short", '"cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)'),
    "ix_to_f16(": _instruction("ix_to_f16", "unsigned short", "float", '"cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)'),
    "ix_from_bf16(": f"{_HELPER} float ix_from_bf16(unsigned short x) {{ return __uint_as_float((unsigned)x << 16); }}",
    "ix_to_bf16(": f"""{_HELPER} unsigned short ix_to_bf16(float x) {{
#if __CUDA_ARCH__ >= 800
  unsigned short y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
  return y;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;  // to nearest, ties to even
#endif
}}""",
}


def prelude(kernels: str) -> str:
    """The definitions that this text uses."""
    return "\n".join(definition for use, definition in _DEFINITIONS.items() if use in kernels)
