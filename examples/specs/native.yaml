# A native code generator: any ops, fused by kind. There is no `primitive`, since such a backend fuses again later.
name: native
rule:
  rule: only_valid
  max_exits: 1
  max_depth: 8
  sub:
    rule: combine
    max_depth: 8
    sub: {rule: by_kind}
    combiners:
      - combiner: all_simple
        pairs: [[out_fusable, broadcast], [broadcast, reduce], [injective, injective]]
      - combiner: tuple_arg
      - combiner: tuple_proj
