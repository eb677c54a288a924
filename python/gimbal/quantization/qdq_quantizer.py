from .._tools import Absent


class QDQQuantizer(Absent):
    pass
