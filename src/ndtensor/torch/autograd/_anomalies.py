"""Anomaly detection as a switch."""

from __future__ import annotations

from ndtensor._core.autograd.engine import nan_advice
from ndtensor._core.autograd.graph import observers
from ndtensor.autograd._debug import _note_origin, detect_anomaly


class set_detect_anomaly:
    """Turn ``detect_anomaly`` on or off: for good as a plain call, or for a ``with`` block."""

    def __init__(self, mode: bool) -> None:
        self._before = observers.get(), nan_advice.get()
        advice = None
        if mode:
            with detect_anomaly():
                advice = nan_advice.get()
        others = [each for each in observers.get() if each is not _note_origin]
        observers.set((*others, _note_origin) if mode else tuple(others))
        nan_advice.set(advice)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        observers.set(self._before[0])
        nan_advice.set(self._before[1])
