"""Gradients through unmodified SciPy and scikit-learn, against differences of their NumPy results."""

import numpy as np
import pytest
import sklearn
from scipy import fft, integrate, special, stats
from sklearn import decomposition, linear_model, metrics, preprocessing

import ndtensor as xp
from tests.support import close, differences

DATA = np.random.default_rng(0).normal(size=(6, 3))
CALLS = {
    "logsumexp": lambda x: special.logsumexp(x, axis=0),
    "softmax": lambda x: special.softmax(x, axis=1)[0],
    "zscore": lambda x: stats.zscore(x)[0],
    "skew": stats.skew,
    "gmean": lambda x: stats.gmean(x**2),
    "trapezoid": lambda x: integrate.trapezoid(x, axis=0),
    "rfft": lambda x: abs(fft.rfft(x, n=5))[0],
    "normalize": lambda x: preprocessing.normalize(x)[0],
    "MinMaxScaler": lambda x: preprocessing.MinMaxScaler().fit_transform(x)[0],
    "rbf_kernel": lambda x: metrics.pairwise.rbf_kernel(x)[0],
    "PCA": lambda x: decomposition.PCA(2, svd_solver="full").fit_transform(x)[0],
    "Ridge": lambda x: linear_model.Ridge(solver="svd").fit(x[:, :2], x[:, 2]).coef_,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_jacobian(call):
    with sklearn.config_context(array_api_dispatch=True):
        found = xp.jacobian(call)(DATA)
    close(found, differences(call, DATA), 1e-6)
