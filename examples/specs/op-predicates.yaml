# A runtime that supports single ops under conditions. Supported ops merge, and any other ends the region.
name: predicates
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
        rule: pattern
        pattern: $conv:Conv(...) | MatMul(...) | Add(...) | Relu(...) | $softmax:Softmax(...)
        where:
          - {of: conv, prop: rank, eq: 4}
          - {of: softmax, attr: axis, eq: -1}
