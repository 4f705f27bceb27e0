# Šuch et al., sections 4.2 and 4.3, series B: 20 sets of small networks, with a tenth of the images held out.
# The paper's five criteria, and two more, share one pool of 900 networks.
name: series-b
data:
  train: mnist
  also_test: [usps]
parameters:
  model: pairwise
  network: small-cnn
  optimizer: adadelta
  epochs: 24
  sets: 20
  selection:
    values: [whole-set, train-error, train-loss, validation-error, validation-loss, stress-loss, greedy]
