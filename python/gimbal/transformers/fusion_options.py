from .._tools import Absent


class FusionOptions(Absent):
    pass
