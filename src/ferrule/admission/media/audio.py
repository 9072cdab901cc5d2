"""Decodes a recording, and cuts it at quiet moments into the windows that an encoder reads."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile
import soxr

from ferrule.admission.media.fetch import BadMedium
from ferrule.admission.media.items import Window
from ferrule.core.request import EncoderInput
from ferrule.core.types import Floats
from ferrule.model.abilities import SpeechInput

MOST_SECONDS = 3600
_RATES = range(4000, 384_001)
_BLOCK_FRAMES = 1 << 16
_SEARCHED_SECONDS, _PAUSE_SECONDS = 5, 0.2


def windows_of(data: Any, speech: SpeechInput, positions: int) -> list[Window]:
    """From a file's bytes, or samples and their rate."""
    windows, samples = [], np.empty(0, np.float32)

    def add(part: Floats) -> None:
        source = EncoderInput(speech.spectrogram(part), positions, hashlib.sha256(b"audio:" + part.tobytes()).digest())
        windows.append(Window(source, len(part) / speech.rate))

    for block in _resampled(data, speech.rate):
        samples = np.concatenate([samples, block])
        while len(samples) > speech.window:
            cut = _quietest(samples[: speech.window], speech.rate)
            add(samples[:cut])
            samples = samples[cut:]
    if not len(samples):
        raise BadMedium("holds no sound")
    add(samples)
    return windows


def _quietest(samples: Floats, rate: int) -> int:
    """The middle of the quietest pause near the end, so that no word is cut in two."""
    pause, start = int(_PAUSE_SECONDS * rate), max(1, len(samples) - _SEARCHED_SECONDS * rate)
    energy = np.cumsum(np.square(samples[start:], dtype=np.float64))
    return start + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2


def _resampled(data: Any, rate: int) -> Iterator[Floats]:
    own_rate, blocks = _opened(data, rate)
    if own_rate not in _RATES:
        raise BadMedium(f"has a sampling rate of {own_rate}; use {_RATES[0]} to {_RATES[-1]}")
    resampler, frames = soxr.ResampleStream(own_rate, rate, 1), 0
    for block in blocks:
        if (frames := frames + len(block)) > MOST_SECONDS * own_rate:
            raise BadMedium(f"is longer than the limit of {MOST_SECONDS} seconds")
        if not (np.abs(block) < 1e6).all():
            raise BadMedium("holds samples that are not finite")
        mono = block.mean(axis=1, dtype=np.float32)
        yield mono if own_rate == rate else resampler.resample_chunk(mono)
    if own_rate != rate:
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


def _opened(data: Any, rate: int) -> tuple[int, Iterator[Floats]]:
    if isinstance(data, bytes):
        try:
            file = soundfile.SoundFile(io.BytesIO(data))
        except soundfile.SoundFileError:
            raise BadMedium("is damaged, or is none of WAV, FLAC, MP3 and Ogg") from None
        return file.samplerate, _blocks(file)
    samples, own_rate = data if isinstance(data, tuple) and len(data) == 2 else (data, rate)
    if not isinstance(samples, np.ndarray) or samples.dtype.kind != "f" or samples.ndim != 1:
        raise BadMedium("should be a file's bytes, or a one-dimensional array of floats and its sampling rate")
    return own_rate, iter([samples[:, None]])


def _blocks(file: Any) -> Iterator[Floats]:
    with file:
        try:
            while len(block := file.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                yield block
        except soundfile.SoundFileError:
            raise BadMedium("is damaged part of the way through") from None
