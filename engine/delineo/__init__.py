"""Open a slide or a scan, segment it, refine, merge, measure and export. See docs/python.md.

The names are listed in __init__.pyi, and each is imported when it is first used.
"""

import lazy_loader

from delineo_engine import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
