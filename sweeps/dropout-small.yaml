# Šuch et al., section 4.1: does the small network need dropout to tell 2 from 7?
# The paper's text lacks the figure, so the grid and the number of seeds are reconstructions.
# A tenth of the images is held out, so that the sweep can name a best trial.
name: dropout-small
data:
  train: mnist
  classes: [2, 7]
repeats: 4
parameters:
  model: pairwise
  network: small-cnn
  optimizer: adadelta
  epochs: 24
  dropout_1: {values: [0, 0.1, 0.25, 0.4, 0.5]}
  dropout_2: {values: [0, 0.1, 0.25, 0.4, 0.5]}
