# Any training code, here a scikit-learn SVM, with a conditional parameter.
# confshape run sweep.yaml
name: svm
function: svm:fit
data:
  train: digits
method: bayes
run_cap: 16
parameters:
  C: {min: 0.01, max: 100, log: true}
  kernel: {values: [rbf, poly]}
  degree: {values: [2, 3], when: {kernel: poly}}
