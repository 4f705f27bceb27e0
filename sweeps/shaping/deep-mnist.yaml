# Scholz, section 4.2: the deep network, trained plainly on MNIST.
# The network's widths, its dropout and its training recipe are reconstructions.
name: deep-mnist
data:
  train: mnist
  validation: 0
repeats: 3
parameters:
  network: deep-cnn
  dropout_1: 0.2
  batch_size: 200
  epochs: 4
