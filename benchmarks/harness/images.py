"""Made-up images, which cost about as much to decode as real ones."""

import cv2
import numpy as np


def photograph(random: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Smooth noise with grain."""
    coarse = random.uniform(0, 255, (height // 8, width // 8, 3))
    image = cv2.resize(coarse, (width, height)) + random.normal(0, 6, (height, width, 3))
    return image.clip(0, 255).astype(np.uint8)
