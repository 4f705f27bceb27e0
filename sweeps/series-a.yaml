# Šuch et al., sections 4.2 and 4.3, series A: 20 sets of small networks, trained on all images.
# With nothing held out, no trial is named the best.
name: series-a
data:
  train: mnist
  validation: 0
  also_test: [usps]
parameters:
  model: pairwise
  network: small-cnn
  optimizer: adadelta
  epochs: 24
  sets: 20
  selection: {values: [whole-set, train-error, train-loss, stress-loss]}
