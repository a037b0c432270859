# Knapper's settings for one build. To repeat it, with or without changes:
#     knapper convert MODEL --settings THIS_FILE
# Flags overrule this file. Delete a decision to leave it to the effort again.

format: 1
target: rk3588
dataset: /elsewhere/photos/1/files  # from this file's folder
recipe: classify
classes: /elsewhere/models/1/files/classes.txt
inputs: [{shape: [1, 3, 16, 24]}]
io: auto
effort: fast
type: w8a8
per_channel: true
algorithm: normal  # for ranges
methods:
  equalization: false
  smoothing: false
  rounding: false
  bias_correction: false
promote: false  # may layers without a rule get 16 bits?

# Ranges in place of the algorithm's, as in  NAME: [-1.5, 6.0]
ranges:

# Each layer's type: int8 (which stands for the type above), int16 or float16. Its remark gives the
# operator, the name and, where measured, the outputs' SQNR if only its result were rounded to
# 8 bits: the lowest figures gain most from 16 bits.
layers:
  - {output: features, type: int8}  # conv+relu, stem
  - {output: pooled, type: int8}  # avg_pool, pooled
  - {output: flat, type: int8}  # reshape, flat
  - {output: scores, type: int8}  # linear, head
  # A later rule overrules an earlier one, so add yours here:
  # - {layer: NAME, type: float16}
  # - {pattern: "/head/*", type: float16}
  # - {op: Softmax, type: float16}
