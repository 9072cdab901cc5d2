"""The Triton kernels. Each writes its first argument, and has a twin of the same name in `twins.py`.

A matrix may be some columns of a wider one. A step's size is no constant of a kernel, or each new size would compile.
"""

from ferrule.runners.gpu.kernels.attention import attend, store_kv
from ferrule.runners.gpu.kernels.experts import multiply_by_expert
from ferrule.runners.gpu.kernels.rowwise import gate, rms_norm, rotate
from ferrule.runners.gpu.kernels.sampling import arrival_times, mask_logits

__all__ = ["arrival_times", "attend", "gate", "mask_logits", "multiply_by_expert", "rms_norm", "rotate", "store_kv"]
