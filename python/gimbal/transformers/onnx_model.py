from .._tools import Absent


class OnnxModel(Absent):
    pass
