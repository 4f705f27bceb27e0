# A folder of images, and a PyTorch module of your own.
# python make_data.py && confshape run sweep.yaml && confshape pick pictures --out model
name: pictures
data:
  train: pictures
parameters:
  network: networks:normalised
  network_args:
    channels: {values: [4, 8]}
    dropout: 0.1
  batch_size: 32
  epochs: 8
