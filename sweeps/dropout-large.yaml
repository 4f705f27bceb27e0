# Šuch et al., section 3.1: which dropout suits the large network, when it sees only 2s and 7s?
# The paper's text lacks the figure, so the grid and the number of seeds are reconstructions.
name: dropout-large
data:
  train: mnist
  classes: [2, 7]
  validation: 0
repeats: 4
parameters:
  model: pairwise
  network: large-cnn
  optimizer: adadelta
  epochs: 24
  dropout_1: {values: [0, 0.1, 0.25, 0.5, 0.75]}
  dropout_2: {values: [0, 0.1, 0.25, 0.5, 0.75]}
