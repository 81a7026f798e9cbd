# A graph compiler: any touching matches merge into one region, and each keeps its composite group.
name: regions
external: true
rule:
  rule: primitive
  sub:
    rule: only_valid
    max_exits: 1
    max_depth: 8
    sub:
      rule: combine
      max_depth: 8
      combiners:
        - combiner: all_simple
          pairs: [[out_fusable, out_fusable]]
      sub:
        rule: union
        subs:
          - {rule: composite, name: conv, sub: {rule: pattern, pattern: "Conv(_, const, ...)"}}
          - {rule: composite, name: matmul, sub: {rule: pattern, pattern: "MatMul(_, _)"}}
          - {rule: composite, name: add, sub: {rule: pattern, pattern: "Add(_, _)"}}
          - {rule: composite, name: relu, sub: {rule: pattern, pattern: "Relu(_)"}}
