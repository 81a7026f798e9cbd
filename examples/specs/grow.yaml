# A code generator that needs few candidates even on dense graphs: one exit and at most one anchor in each.
name: fused
rule:
  rule: grow
  anchors: [Conv, MatMul, Gemm]
  through: [Add, Mul, Relu, Sigmoid, BatchNormalization, Concat]
  feeders: [Relu, BatchNormalization, Transpose]
  max_nodes: 24
