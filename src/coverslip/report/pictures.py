"""Pictures inside a page, so that it needs no other file."""

import base64
from pathlib import Path

import cv2
import numpy as np

from coverslip.slides.preview import Preview, resize_to, to_jpeg


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def file_uri(jpeg: Path) -> str:
    return data_uri(jpeg.read_bytes(), "jpeg")


def picture_uri(rgb: np.ndarray, longest_px: int = 1024) -> str:
    small = rgb if max(rgb.shape) <= longest_px else resize_to(rgb, longest_px)
    return data_uri(to_jpeg(small), "jpeg")


def outline_tissue(preview: Preview, longest_px: int) -> np.ndarray:
    picture = resize_to(preview.rgb, longest_px)
    mask = resize_to(preview.tissue.astype(np.uint8) * 255, longest_px) > 127
    outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(picture, outlines, -1, (0, 140, 70), 1, cv2.LINE_AA)
