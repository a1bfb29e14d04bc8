"""Image files to pixels in [0, 1], cropped, resized and, if asked, noised."""

import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

# TIFF tags that Pillow applies to 8-bit pixels only, or not at all.
_PHOTOMETRIC, _WHITE_IS_ZERO, _MAX_SAMPLE_VALUE = 262, 0, 281


class ImageError(OSError):
    """An image file is missing or cannot be decoded. The message names it."""


def read_image(path: str | Path, size: int, box: ArrayLike | None = None) -> torch.Tensor:
    """Read an image as a ``(3, size, size)`` tensor in [0, 1].

    Parameters
    ----------
    path : str or Path
        A colour, greyscale, palette or 16-bit file. Transparency is ignored. In a 16-bit file,
        white is what a TIFF header says, or else the top of the fewest bits (8, 10, 12, 14 or 16)
        that hold its brightest pixel.
    size : int
        The side of the result. The image is stretched, so that none of it is cut off.
    box : (left, top, width, height), optional
        The part to keep, in pixels.
    """
    try:
        with Image.open(path) as file:
            if box is None:  # A large JPEG decodes several times faster at a fraction of its size.
                file.draft(None, (max(2 * size, 600),) * 2)
            image, tags = ImageOps.exif_transpose(file), getattr(file, "tag_v2", {})
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ImageError(f"Cannot read the image {path}: {error}") from error
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips at 255, which turns a 16-bit radiograph white.
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise ImageError(f"The image {path} has no known white level. Save it in 8 or 16 bits.")
        # Scanners keep 10, 12 or 14 bits in a 16-bit file, and seldom say which.
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if values.max() < 2**bits)
        if (stated := np.max(tags.get(_MAX_SAMPLE_VALUE, 0))) >= max(values.max(), 1):
            white = stated
        grey = np.round(values * (255 / white)).astype(np.uint8)
        image = Image.fromarray(255 - grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey)
    image = image.convert("RGBA").convert("RGB")
    if box is not None:
        left, top, width, height = np.asarray(box).round().astype(int).tolist()
        # Some official CUB boxes overhang the frame.
        right, bottom = min(left + width, image.width), min(top + height, image.height)
        left, top = max(left, 0), max(top, 0)
        if right <= left or bottom <= top:
            raise ImageError(f"The box {box} holds no part of the image {path}.")
        image = image.crop((left, top, right, bottom))
    pixels = np.array(image.resize((size, size), Image.Resampling.BICUBIC))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


class ImageSet(torch.utils.data.Dataset):
    """Image files, read one at a time, each with its own level of Gaussian noise.

    An image's noise depends only on ``seed`` and the file's content: not on its name, its
    position or the other images. It is added after resizing, and is not clipped.

    Parameters
    ----------
    paths : sequence of str or Path
    size : int
        The side of each image, in pixels.
    boxes : array of shape (n, 4), optional
        Left, top, width and height of the part to keep.
    sigma : float or array of shape (n,)
        The noise's standard deviation, where pixels run from 0 to 1.
    seed : int
    """

    def __init__(
        self,
        paths: Sequence[str | Path] | ArrayLike,
        size: int = 224,
        *,
        boxes: ArrayLike | None = None,
        sigma: ArrayLike = 0.0,
        seed: int = 0,
    ) -> None:
        self.paths = [Path(path) for path in np.asarray(paths, dtype=object)]
        self.size, self.seed = int(size), int(seed)
        self.boxes = None if boxes is None else np.asarray(boxes, dtype=float)
        # Rounded, so that one level reached by two different sums is one cache entry.
        self.sigma = np.broadcast_to(np.round(np.asarray(sigma, dtype=float), 9), len(self))
        if self.size < 1:
            raise ValueError(f"size must be at least 1, not {size}.")
        if not np.all(np.isfinite(self.sigma) & (self.sigma >= 0)):
            raise ValueError("sigma must be finite and at least 0.")
        if self.boxes is not None and self.boxes.shape != (len(self), 4):
            raise ValueError(f"boxes has shape {self.boxes.shape}, not ({len(self)}, 4).")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        box = None if self.boxes is None else self.boxes[index]
        pixels = read_image(self.paths[index], self.size, box)
        if self.sigma[index] == 0:
            return pixels
        rng = np.random.default_rng([self.seed, int(self._digest(index), 16)])
        noise = rng.standard_normal(pixels.shape, dtype=np.float32)
        return pixels + float(self.sigma[index]) * torch.from_numpy(noise)

    def key(self, index: int) -> str:
        """A digest of all that determines the pixels of one image."""
        box = None if self.boxes is None else self.boxes[index].tolist()
        noise = (float(self.sigma[index]), self.seed) if self.sigma[index] else None
        parts: tuple[object, ...] = self._digest(index), self.size, box, noise
        with (
            contextlib.suppress(OSError, SyntaxError, ValueError, Image.DecompressionBombError),
            Image.open(self.paths[index]) as file,
        ):
            # A cache may hold features of this file from when its bit depth was taken to be 16.
            parts += ("white level",) * file.mode.startswith("I")
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _digest(self, index: int) -> str:
        try:
            return hashlib.sha256(self.paths[index].read_bytes()).hexdigest()
        except OSError as error:
            raise ImageError(f"Cannot read the image {self.paths[index]}: {error}") from error
