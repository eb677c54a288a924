from .shape_inference import quant_pre_process

__all__ = ["quant_pre_process"]
