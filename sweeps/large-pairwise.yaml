# Šuch et al., section 3.2: complete pairwise models of 45 large networks, beside one multiclass network.
# One choice of dropout is Keras's, 0.25 and 0.5. The paper's text lacks the others, so they are reconstructions.
name: large-pairwise
data:
  train: mnist
  validation: 0
parameters:
  model: {values: [multiclass, pairwise]}
  network: large-cnn
  optimizer: adadelta
  epochs: {value: 12, when: {model: multiclass}}    # a pair's network gets the optimiser's 24
  dropout_1: {values: [0.25, 0.5]}
  dropout_2: {values: [0.1, 0.5]}
