"""A discrete-event simulator for decentralized, private learning.

The public names are those in ``__init__.pyi``. Each is imported on first use, since torch and seaborn take seconds.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
