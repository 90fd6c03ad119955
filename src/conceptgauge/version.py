"""The version of this package, and of those that a result depends on."""

import sys
from collections.abc import Iterable

__version__ = "0.3.0"


def package_versions(
    modules: Iterable[str] = ("torch", "numpy", "scipy", "sklearn", "pandas", "PIL", "timm", "transformers"),
) -> dict[str, str]:
    """Of conceptgauge, Python, and those of the modules that are in use."""
    used = {name: str(getattr(sys.modules[name], "__version__", "")) for name in modules if sys.modules.get(name)}
    return {"conceptgauge": __version__, "python": sys.version.split()[0], **used}
