"""Which Bayesian model predicts best, and how far to trust that answer."""

import importlib

import lazy_loader

# This registers the `.loo` namespace. An import statement might be lazy, and then never run.
importlib.import_module(".expr", __name__)

# The public names are listed in __init__.pyi, and each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
