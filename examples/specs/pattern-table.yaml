# A library of fixed kernels, like CUTLASS, cuBLAS or cuDNN: one candidate for each match, and no merging.
name: library
external: true
validate:
  dtypes: [float, float16]
rule:
  rule: primitive
  sub:
    rule: only_valid
    max_exits: 1
    max_depth: 8
    sub:
      rule: union
      subs:
        - rule: composite
          name: matmul
          sub:
            rule: pattern
            pattern: Relu?(Add?(MatMul(_, _), const))
        - rule: composite
          name: conv
          sub:
            rule: pattern
            pattern: Relu?($conv:Conv(_, const, ...))
            where:
              - {of: conv, attr: group, eq: 1}
