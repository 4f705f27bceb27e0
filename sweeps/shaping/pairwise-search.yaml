# Both papers in one Optuna search: dropout, selection criterion and floor.
# The model is pairwise, on the three digits that test 6 is about.
name: pairwise-search
data:
  train: mnist
  classes: [4, 7, 9]
  also_test: [usps, semeion]
method: bayes
run_cap: 24
parameters:
  model: pairwise
  network: small-cnn
  optimizer: adadelta
  epochs: 12
  sets: 2
  dropout_1: {min: 0, max: 0.5}
  selection: {values: [whole-set, train-error, train-loss, validation-error, validation-loss]}
  objective: confusion
  user_matrix:
    floor: {min: 0.0001, max: 0.1, log: true}
    zero_rows: [7]
    zero_columns: [4]
