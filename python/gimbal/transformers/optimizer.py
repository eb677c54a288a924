from .._tools import Absent


class optimize_model(Absent):
    pass
