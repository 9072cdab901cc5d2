"""Turns images into the vectors that a decoder reads, and caches them.

The vision tower runs here, a tile at a time on a thread of its own. In the engine's step it would stall every
stream for seconds, and an abort could not reach it.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

import numpy as np
from cachetools import LRUCache

from ferrule.admission.media.fetch import BadMedium, Fetcher
from ferrule.admission.media.items import Item, check_items
from ferrule.core.errors import Refusal, first_line, too_long
from ferrule.core.request import Embeddings, ImageSpan
from ferrule.core.settings import Settings
from ferrule.core.types import Floats
from ferrule.model.abilities import Tiles, Vision

Key = tuple[str, bool, str]  # the salt, whether the caller chose the id, and the id

_DECODES = 4  # requests that hold pixels at once
_FETCHES = 32


class EncodedImage:
    """Requests for the same image share it, and with it the work that is left."""

    def __init__(self, key: Key, tiles: Tiles) -> None:
        self.key = key
        self.tokens, self.columns = tiles.tokens, tiles.columns
        self.vectors: list[Floats] = []
        self.pending = deque(tiles.encoders)

    @property
    def size(self) -> int:
        return sum(each.nbytes for each in self.vectors)

    def encode_a_tile(self) -> None:
        if self.pending:
            self.vectors.append(self.pending[0]())
            self.pending.popleft()


class ImageCache:
    """Use it from one event loop."""

    def __init__(self, vision: Vision, context: int, settings: Settings) -> None:
        self.queries = self.hits = 0
        self.decodes = asyncio.Semaphore(_DECODES)
        self._fetches = asyncio.Semaphore(_FETCHES)
        self._vision, self._context, self._fetcher = vision, context, Fetcher(settings)
        self._room = int(settings.mm_processor_cache_gb * 2**30)
        self.is_anonymous = not self._room and not settings.enable_prefix_caching  # nothing needs an image's identity
        self._cache = LRUCache[Key, EncodedImage](self._room, lambda image: image.size)
        self._under_way: WeakValueDictionary[Key, EncodedImage] = WeakValueDictionary()
        self._opening = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "ferrule-vision")

    @property
    def cached_bytes(self) -> int:
        return int(self._cache.currsize)

    def reset(self, owner: str = "") -> None:
        for key in [key for key in self._cache if key[0].startswith(owner)]:
            del self._cache[key]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def fetch(self, items: list[Item], salt: str) -> list[Item]:
        """With bytes for URLs, or a `Picture` for a uuid that is cached. A slow host holds up none of the places."""
        check_items(items)
        fetched = []
        for index, (data, uuid) in enumerate(items):
            with _naming(index):
                if isinstance(uuid, str) and (image := self._cache.get((salt, True, uuid))):
                    data = image
                elif data is None:
                    raise BadMedium("has no data, and no uuid that is cached; send it with its data")
                elif isinstance(data, str) and data.startswith("http"):
                    async with self._fetches:
                        data = await self._fetcher.fetch(data)
                elif isinstance(data, str):
                    data = await self._fetcher.fetch(data)
            fetched.append(Item(data, uuid))
        return fetched

    async def open(self, items: list[Item], salt: str, request_id: str) -> list[tuple[str, EncodedImage]]:
        """Each image's id and tokens. This much is quick, so a prompt that is too long costs little."""
        from ferrule.admission.media.images import content_hash

        opened: list[tuple[str, EncodedImage]] = []
        for index, (data, uuid) in enumerate(items):
            with _naming(index):
                if self.is_anonymous:
                    name, scope = f"{request_id}-image-{index}", secrets.token_hex()  # request ids need not be unique
                else:
                    name, scope = str(uuid or await asyncio.to_thread(content_hash, data)), salt
                opened.append((name, await self._encoded_image((scope, uuid is not None, name), data)))
            if (length := sum(len(image.tokens) for _, image in opened)) > self._context:
                raise too_long("prompt", f"has {length} tokens of images", self._context)
        return opened

    def expand(self, tokens: list[int], images: list[EncodedImage]) -> list[int]:
        placeholder, upcoming = self._vision.placeholder, iter(images)
        if (count := tokens.count(placeholder)) != len(images):
            raise Refusal("prompt", f"has {count} image placeholders for {len(images)} images")
        if self._vision.soft_token != placeholder and self._vision.soft_token in tokens:
            raise Refusal("prompt", "holds the token for an image's vectors; give one placeholder for each image")
        return [each for token in tokens for each in (next(upcoming).tokens if token == placeholder else [token])]

    def spans(self, prompt: Sequence[int], images: Sequence[EncodedImage]) -> tuple[ImageSpan, ...]:
        spans, end = [], 0
        for image in images:
            if image.columns or self._vision.is_mutual:
                start = prompt.index(self._vision.soft_token, end)
                end = start + image.tokens.count(self._vision.soft_token)
                spans.append(ImageSpan(start, end, image.columns, self._vision.is_mutual))
        return tuple(spans)

    async def encode(self, prompt: tuple[int, ...], images: list[EncodedImage]) -> Embeddings:
        for image in images:
            while image.pending:
                await asyncio.get_running_loop().run_in_executor(self._thread, image.encode_a_tile)
            self._keep(image)
        positions = np.flatnonzero(np.array(prompt) == self._vision.soft_token)
        vectors = np.concatenate([each for image in images for each in image.vectors])
        assert len(positions) == len(vectors), "the processor and the vision tower disagree"
        return Embeddings(positions, vectors)

    async def _encoded_image(self, key: Key, data: object) -> EncodedImage:
        self.queries += 1
        image = data if isinstance(data, EncodedImage) else self._cache.get(key)
        if image is None:
            async with self._opening:  # another request may be opening the same image
                image = self._cache.get(key) or self._under_way.get(key)
                if image is None:
                    self._under_way[key] = image = EncodedImage(key, await asyncio.to_thread(self._tiles, data))
                    return image
        self.hits += 1
        return image

    def _tiles(self, data: object) -> Tiles:
        from ferrule.admission.media.images import decode_image

        image = decode_image(data)
        try:
            return self._vision.tiles(image)
        except Exception as error:  # a processor can fail in any way on odd sizes
            raise BadMedium(f"cannot be read by this model: {first_line(error)}") from None

    def _keep(self, image: EncodedImage) -> None:
        self._under_way.pop(image.key, None)
        with suppress(ValueError):  # too large to keep
            self._cache[image.key] = image


@contextmanager
def _naming(index: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Refusal(None, f"Image {index} {error if isinstance(error, BadMedium) else 'has no valid URL'}") from None
