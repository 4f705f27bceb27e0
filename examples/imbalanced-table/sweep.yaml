# A table with a rare class: keep its misses under 5 %, and see what that costs.
# python make_data.py && confshape run sweep.yaml
name: parts
data:
  train: parts.csv
  label: verdict
  validation: 0.4           # a rare class needs a large share before a limit on it can be certified
limits:
  - {actual: cracked, max: 0.05}
parameters:
  # argmax shows what the plain model misses; expected-cost, what keeping to the limit costs.
  decision: {values: [argmax, expected-cost]}
