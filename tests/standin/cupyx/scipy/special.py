import scipy.special
from cupy import Twin

__getattr__ = Twin(scipy.special).__getattr__
