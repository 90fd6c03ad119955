"""The meta-predictor study: build it, pilot it with a simulated learner, serve it to people, and score it."""

from typing import TYPE_CHECKING

from conceptgauge.lazy import lazy_exports

if TYPE_CHECKING:
    from conceptgauge.study.design import Design
    from conceptgauge.study.exporting import delete, export
    from conceptgauge.study.from_model import create
    from conceptgauge.study.from_pictures import create_from_pictures
    from conceptgauge.study.from_texts import create_from_texts
    from conceptgauge.study.monitoring import status
    from conceptgauge.study.scoring import score
    from conceptgauge.study.serving import serve
    from conceptgauge.study.simulation import simulate
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            "Design": "design",
            "create": "from_model",
            "create_from_pictures": "from_pictures",
            "create_from_texts": "from_texts",
            "delete": "exporting",
            "export": "exporting",
            "score": "scoring",
            "serve": "serving",
            "simulate": "simulation",
            "status": "monitoring",
        },
    )

__all__ = [
    "Design",
    "create",
    "create_from_pictures",
    "create_from_texts",
    "delete",
    "export",
    "score",
    "serve",
    "simulate",
    "status",
]
