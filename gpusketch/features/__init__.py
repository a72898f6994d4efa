"""Kernel features. A feature map is the fitted mathematics; an estimator is its face for scikit-learn."""
