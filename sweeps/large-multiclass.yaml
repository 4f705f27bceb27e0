# Šuch et al., section 2: Keras's sample network on all ten digits, and read as a 2-7 classifier.
# The paper does not say how many it trained.
name: large-multiclass
data:
  train: mnist
  validation: 0
repeats: 3
parameters:
  model: {values: [multiclass, multiclass-pairs]}
  network: large-cnn
  optimizer: adadelta
  epochs: 12
  dropout_1: 0.25
  dropout_2: 0.5
