"""Where the samples for static quantization come from."""

import abc
import enum
from collections.abc import Iterator, Mapping
from typing import Any

from .._tools import Absent


class CalibrationMethod(enum.Enum):
    MinMax = 0
    Entropy = 1
    Percentile = 2
    Distribution = 3


class CalibrationDataReader(abc.ABC):
    @abc.abstractmethod
    def get_next(self) -> Mapping[str, Any] | None:
        """The feeds of the next sample, or None after the last."""

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        return self

    def __next__(self) -> Mapping[str, Any]:
        feeds = self.get_next()
        if feeds is None:
            raise StopIteration
        return feeds


class CalibraterBase(Absent):
    pass


class MinMaxCalibrater(Absent):
    pass


class create_calibrator(Absent):
    pass
