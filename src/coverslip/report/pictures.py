"""Pictures inside a page, so that it needs no other file."""

import base64
from pathlib import Path

import numpy as np

from coverslip.slides.preview import resize_to, to_jpeg


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def file_uri(jpeg: Path) -> str:
    return data_uri(jpeg.read_bytes(), "jpeg")


def picture_uri(rgb: np.ndarray, longest_px: int = 1024) -> str:
    small = rgb if max(rgb.shape) <= longest_px else resize_to(rgb, longest_px)
    return data_uri(to_jpeg(small), "jpeg")
