"""The stacked trainer as a scikit-learn classifier."""

from confshape.estimator.classifier import ConfshapeClassifier

__all__ = ["ConfshapeClassifier"]
