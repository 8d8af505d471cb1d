"""The fast path: TIFF and SVS, decoded straight from their stored tiles."""

import hashlib
import logging
import math
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile

from coverslip.errors import FileError
from coverslip.slides.slide import (
    DamagedChunk,
    Level,
    Slide,
    flatten_alpha,
    require_chunk_size,
    true_downsample,
)
from coverslip.slides.tiff_scale import aperio_number, described_mpp, resolution_mpp
from coverslip.store.keys import key_of

# tifffile logs each oddity of a vendor's file. What matters here is raised instead.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)

Decoder = Callable[[bytes, int, int], np.ndarray]
"""(stored bytes, chunk index, reduction) to pixels."""

_JPEG, _APERIO_J2K_YCBCR = 7, 33003
_RGB, _YCBCR = 2, 6
_XMP = 700  # the tag in which Ventana describes a scan
_SIDE_PICTURE_PX = 6_000  # labels and macro photographs are smaller
_J2K_CHROMA_STEP = 46  # the byte of a codestream that holds the second component's x step

# Aperio's RGB tiles do not say that they are RGB. Adobe's marker with transform 0 does.
_START_AS_RGB = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class TiffReader(Slide):
    def __init__(self, path: Path, stream: Any = None) -> None:
        self.path, self._stream = path, stream
        self._tiff = tifffile.TiffFile(stream or path, is_ndpi=False)  # whatever its extension says
        self._reading = threading.Lock()
        try:
            self._pages = self._pyramid()
            self._require_whole()
            self._require_one_scene()
            base = self._pages[0]
            self.format = "aperio" if base.is_svs else "ome-tiff" if base.is_ome else "tiff"
            stated = described_mpp(base)
            self.claimed_mpp = stated or resolution_mpp(base)
            self.scale_may_be_for_print = not stated
            self.magnification, self.icc_profile = aperio_number(base, "AppMag"), base.iccprofile
            self.levels, self._decoders = [], []
            for page in self._pages:
                jpeg = self._jpeg_decoder(page)
                self._decoders.append(jpeg or self._general_decoder(page))
                self.levels.append(self._level(page, can_reduce=jpeg is not None))
        except BaseException:
            self.close()
            raise

    @property
    def is_plain(self) -> bool:
        """Whether it is sure, without asking OpenSlide, that this reader is the one for it."""
        base = self._pages[0]
        vendors = (
            base.is_philips,
            base.is_bif,
            base.is_ndpi,
            base.is_scn,
            "MedScan" in base.software,
        )
        return self.format != "tiff" or not (
            any(vendors) or "<" in base.description or _XMP in base.tags
        )

    def _pyramid(self) -> list[tifffile.TiffPage]:
        base = self._tiff.pages.first
        colour = base.photometric in (_RGB, _YCBCR) and base.samplesperpixel in (3, 4)
        if not colour or base.bitspersample != 8:
            raise FileError(
                f"{self.path}: not an 8-bit RGB image; it may be fluorescence or a mask. "
                "If it is a brightfield slide, export it as RGB."
            )
        require_chunk_size(self.path, *_chunk_size(base))
        pages = [base]
        others = [page.aspage() for page in base.pages or self._tiff.pages[1:]]
        for page in sorted(others, key=lambda page: -page.imagewidth):
            # Labels, macros and thumbnails are untiled or have another shape.
            expected_height = base.imagelength * page.imagewidth / base.imagewidth
            same_shape = abs(page.imagelength - expected_height) <= 2 + expected_height / 200
            smaller = page.imagewidth < pages[-1].imagewidth
            if page.is_tiled and same_shape and smaller and page.axes == base.axes:
                pages.append(page)
        return pages

    def _require_one_scene(self) -> None:
        """Reading only the first of several scans would lose tissue in silence."""
        base = self._pages[0]
        others = [page.aspage() for page in self._tiff.pages[1:]] if not base.is_svs else []
        for page in others:
            pictured = re.search("label|macro|overview|thumbnail", page.description, re.IGNORECASE)
            is_scan = page.pages or max(page.shape) > _SIDE_PICTURE_PX or page.size >= base.size
            if is_scan and not pictured and page.offset not in {p.offset for p in self._pages}:
                raise FileError(
                    f"{self.path}: holds several scenes or focal planes. "
                    "Export each one that you need as a file of its own."
                )

    def _require_whole(self) -> None:
        for page in self._pages:
            ends = np.add(page.dataoffsets, page.databytecounts)
            if len(ends) < math.prod(page.chunked) or ends.max() > self._tiff.filehandle.size:
                raise FileError(
                    f"{self.path}: the file is truncated: it ends before its image does. "
                    "Copy or download it again."
                )

    def _level(self, page: tifffile.TiffPage, can_reduce: bool) -> Level:
        base, size = self._pages[0], (page.imagewidth, page.imagelength)
        width, height = _chunk_size(page)
        reduction = math.gcd(8, width, height) if can_reduce else 1
        downsample = true_downsample((base.imagewidth, base.imagelength), size)
        return Level(*size, downsample, width, height, reduction)

    def _stored(self, page: tifffile.TiffPage, index: int) -> bytes:
        file, offset, size = (
            self._tiff.filehandle,
            page.dataoffsets[index],
            page.databytecounts[index],
        )
        if hasattr(os, "pread"):  # one call and no lock; Windows lacks it
            return os.pread(file.fileno(), size, offset)
        with self._reading:
            file.seek(offset)
            return file.read(size)

    def _jpeg_decoder(self, page: tifffile.TiffPage) -> Decoder | None:
        """libjpeg-turbo can shrink as it decodes, and reports damage rather than hiding it."""
        if page.compression != _JPEG or not page.is_tiled or page.shape[2:] != (3,):
            return None
        start = _START_AS_RGB if page.photometric == _RGB else b"\xff\xd8"
        header = start + (page.jpegtables or b"")[2:-2]
        width, height = _chunk_size(page)

        def decode(stored: bytes, index: int, reduction: int) -> np.ndarray:
            return simplejpeg.decode_jpeg(
                header + stored[2:], min_height=height // reduction, min_width=width // reduction
            )

        return decode

    def _general_decoder(self, page: tifffile.TiffPage) -> Decoder:
        decode_segment = page.decode

        def decode(stored: bytes, index: int, reduction: int) -> np.ndarray:
            if page.compression == _APERIO_J2K_YCBCR:
                return _aperio_ycbcr_to_rgb(stored)
            return decode_segment(stored, index, jpegtables=page.jpegtables)[0][0]

        return decode

    def read_chunk(self, level: int, row: int, column: int, reduction: int) -> np.ndarray | None:
        page, size = self._pages[level], self.levels[level]
        first = row * -(-size.width // size.chunk_width) + column
        if not page.databytecounts[first]:
            return None
        # Where colours are stored apart, each has a full set of chunks.
        planes = page.shaped[0]
        indices = range(first, len(page.dataoffsets), len(page.dataoffsets) // planes)
        try:
            parts = [self._decoders[level](self._stored(page, i), i, reduction) for i in indices]
        except (ValueError, RuntimeError) as error:
            raise DamagedChunk(str(error)) from None
        pixels = parts[0] if planes == 1 else np.concatenate(parts, axis=2)
        return flatten_alpha(pixels, self.background) if pixels.shape[2] == 4 else pixels

    def fingerprint(self) -> str:
        # Any edit to a compressed tile changes its length, which sampled blocks could miss.
        lengths = np.array(self._pages[0].databytecounts, "<u8")
        return key_of(super().fingerprint(), hashlib.sha256(lengths.data).hexdigest())

    def close(self) -> None:
        self._tiff.close()
        if self._stream:
            self._stream.close()


def _chunk_size(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, min(page.rowsperstrip, page.imagelength)


def _aperio_ycbcr_to_rgb(stored: bytes) -> np.ndarray:
    pixels = imagecodecs.jpeg2k_decode(stored)
    # The codec converts colour only where the header says that chroma is subsampled.
    subsampled = stored[_J2K_CHROMA_STEP] > 1
    return pixels if subsampled else cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
