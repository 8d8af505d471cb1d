"""`run` on a cohort of bags. With no table, `predict` with the last run."""

import json
import logging
import re
import sys

import coverslip

job, seconds = json.loads(sys.argv[1]), []
out = job["out"]


class Times(logging.Handler):
    def emit(self, record):
        seconds.extend(map(float, re.findall(r"\(([\d.]+) s\)", record.getMessage())))


logging.getLogger("coverslip").addHandler(Times())
logging.getLogger("coverslip").setLevel(logging.INFO)
if "table" in job:
    options = {"target": "y", "split": "fold", "id": "sample", "patient": "patient"} | job[
        "options"
    ]
    metrics = coverslip.run(job["bags"], job["table"], out=out, **options).metrics
    values = (
        metrics.groupby(["model", "encoder"])["value"].first().groupby("model").mean().to_dict()
    )
    print(json.dumps({"values": values, "training_s": sum(seconds)}))
else:
    print(
        json.dumps({"rows": len(coverslip.predict(out, job["bags"], out=f"{out}-new").predictions)})
    )
