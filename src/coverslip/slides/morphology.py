"""Opening, closing and growing masks by sizes in microns."""

import cv2
import numpy as np


def side_px(microns: float, mpp: float, least: int = 1) -> tuple[int, int]:
    return (max(2 * round(microns / mpp / 2) + 1, least),) * 2


def morph(mask: np.ndarray, operation: int, side: tuple[int, int]) -> np.ndarray:
    if not mask.any():  # as on most slides, for ink
        return mask
    shape = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, side)
    # Unpadded, closing would join tissue to the picture's edge wherever it comes near.
    margin = side[0] if operation == cv2.MORPH_CLOSE else 0
    result = cv2.morphologyEx(np.pad(mask, margin).view(np.uint8), operation, shape).view(bool)
    return result[margin : margin + mask.shape[0], margin : margin + mask.shape[1]]
