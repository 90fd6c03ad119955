"""Dissect a vision transformer: which of COCO's objects does each unit of DINOv2's last block mark?"""

import argparse
from pathlib import Path

import conceptgauge as cg


def measure(annotations: Path, images: int | None = None) -> cg.Report:
    photos = cg.data.coco(annotations, size=224, resize="stretch").select(slice(images))
    # The patch tokens become a 16 x 16 map, without the class token.
    units = cg.Units("encoder.layer.11")
    return cg.evaluate("hf:facebook/dinov2-small", photos, concepts=units, metrics=cg.UnitIoU())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="a COCO file, such as annotations/instances_val2017.json")
    parser.add_argument("--images", type=int, help="use only the first so many")
    parser.add_argument("--out", type=Path, help="a new folder for the report")
    given = parser.parse_args()
    report = measure(given.annotations, given.images)
    print(report)
    print(report["unit_iou"].table.nlargest(10, "iou").round(3).to_string(index=False))
    if given.out:
        report.save(given.out)
