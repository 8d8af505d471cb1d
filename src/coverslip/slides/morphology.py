"""Opening, closing and growing masks by sizes in microns."""

import cv2
import numpy as np


def side_px(microns: float, mpp: float, least: int = 1) -> tuple[int, int]:
    return (max(2 * round(microns / mpp / 2) + 1, least),) * 2


def morph(mask: np.ndarray, operation: int, side: tuple[int, int]) -> np.ndarray:
    shape = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, side)
    return cv2.morphologyEx(mask.view(np.uint8), operation, shape).view(bool)
