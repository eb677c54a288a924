from .._tools import Absent


class BertOnnxModel(Absent):
    pass
