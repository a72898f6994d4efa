"""Odd or even digit? An explicit kernel classifier from one summed sketch, and then ridge on the same kernel."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize

import gpusketch as gs

pixels, digits = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(normalize(pixels - pixels.mean(axis=0)), 2 * (digits % 2) - 1, random_state=0)

# sign ⟨Σ yᵢ f(xᵢ), f(x)⟩ is a vote of all training rows, each weighted by ⟨xᵢ, x⟩³. The sum is a single vector.
f = gs.TensorSRHT((64, 64, 64), 8192, seed=0)
votes = f.summed(X, X, X, weights=y)
print(f"vote, exact kernel: {np.mean(np.sign((X_test @ X.T) ** 3 @ y) == y_test):.1%}")
print(f"vote, sketched:     {np.mean(np.sign(f(X_test, X_test, X_test) @ votes) == y_test):.1%}")

# Ridge learns the weights of that vote.
model = gs.SketchedRidgeClassifier(
    gs.PolynomialSketch(degree=3, coef0=0.5, n_components=2048, random_state=0), alpha=0.1
)
print(f"ridge, sketched:    {model.fit(X, y).score(X_test, y_test):.1%}")
