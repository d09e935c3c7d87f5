"""The surrogate gradients, under the name where training looks for them."""

from jaxsnn.arithmetic.surrogates import Arctan, FastSigmoid, Triangle

__all__ = ["Arctan", "FastSigmoid", "Triangle"]
