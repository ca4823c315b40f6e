"""What ``import torch`` finds in a process that ``multiprocessing`` has spawned, since that inherits ``sys.path``."""

import sys

from ndtensor.torch._switch import install

del sys.modules[__name__]
install()
