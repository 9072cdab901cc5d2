"""Names for the types that every layer shares."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Json = dict[str, Any]
Floats = NDArray[np.float32]
Mask = NDArray[np.uint32]  # one bit per token id
