from typing import NoReturn

from .._tools import Absent


class FusionOptions(Absent):
    @classmethod
    def parse(cls, arguments: object) -> NoReturn:
        cls._refuse()
