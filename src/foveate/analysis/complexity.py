"""CARVE's measures of visual complexity and of attention entropy."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from scipy.special import entr

HUES = 180
CANNY = 100, 200  # the paper gives no thresholds


def edges(image: Image) -> NDArray[np.bool_]:
    return cv2.Canny(np.asarray(image.convert("L")), *CANNY) > 0


def hues(image: Image) -> NDArray[np.uint8]:
    return np.asarray(cv2.cvtColor(np.asarray(image), cv2.COLOR_RGB2HSV)[..., 0], dtype=np.uint8)


def hue_shares(image: Image) -> NDArray:
    return np.bincount(hues(image).ravel(), minlength=HUES) / (image.width * image.height)


def texture_complexity(image: Image) -> float:
    return float(edges(image).mean())  # Eq. 3.1


def colour_complexity(image: Image) -> float:
    return float(entropy(hue_shares(image)) / np.log(HUES))  # Eq. 3.2


def entropy(weights: NDArray) -> NDArray:
    """In nats, of the last axis scaled to sum to 1: Eq. 3.3 for one layer."""
    weights = weights.astype(np.float64)
    return entr(weights / weights.sum(-1, keepdims=True)).sum(-1)
