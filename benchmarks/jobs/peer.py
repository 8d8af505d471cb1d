"""LazySlide on one slide. The clock starts after the imports and a warm-up on a small slide."""

import json
import sys
import time

import lazyslide
from torch.utils.data import DataLoader
from wsidata import open_wsi

MODELS = {
    "resnet50": ("resnet50.a1_in1k", {}),
    # Left alone, timm would enlarge each tile to 518 px, which is not the same work.
    "dinov2-small": ("vit_small_patch14_dinov2.lvd142m", {"img_size": 224}),
}
job = json.loads(sys.argv[1])
options = job.get("options", {})
reader = options.pop("reader", None)
model = None
if job.get("encoder"):
    from lazyslide_models import TimmModel

    name, shape = MODELS[job["encoder"]]
    model = TimmModel(name, **shape)
    model.img_size = (224, 224)
    options["transform"] = model.get_transform()
    if options.pop("compile", False):
        model.try_compile()
        job["warm_up"] = job["slide"]  # so that every batch size is compiled off the clock
    if options.get("amp"):
        import torch

        options["autocast_dtype"] = torch.bfloat16


def work(path):
    slide = open_wsi(path, reader=reader)
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
    if model is None:
        loader = DataLoader(slide.ds.tile_images(), **{"batch_size": 32} | options)
        return sum(len(batch["image"]) for batch in loader)
    settings = {"pbar": False, "return_features": True, "model_name": "features"} | options
    return len(lazyslide.tl.feature_extraction(slide, model, **settings))


work(job["warm_up"])
started = time.perf_counter()
tiles = work(job["slide"])
print(json.dumps({"tiles": tiles, "seconds": time.perf_counter() - started}))
