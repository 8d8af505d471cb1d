"""LazySlide's tissue on each of some slides, at its defaults, saved as mask images."""

import json
import sys
from pathlib import Path

import cv2
import lazyslide
import numpy as np
import shapely
from wsidata import open_wsi

for path in map(Path, json.loads(sys.argv[1])["slides"]):
    slide = open_wsi(path, reader="openslide")
    lazyslide.pp.find_tissues(slide)
    mask = np.zeros(slide.properties.shape, np.uint8)
    for area in slide.shapes["tissues"].geometry if "tissues" in slide.shapes else ():
        rings = [shapely.get_coordinates(ring).astype(np.int32) for ring in shapely.get_rings(area)]
        cv2.fillPoly(mask, rings, 255)
    cv2.imwrite(str(path.with_suffix(".png")), mask)
print("{}")
