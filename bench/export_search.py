"""Convert whisper-tiny, t5-small and distilgpt2 with their searches inside, for search_race.py.

This runs ONNX Runtime's own converters, which need torch, onnxruntime==1.26.0 and
transformers==4.52.3.
"""

import argparse
import sys
from pathlib import Path
from unittest import mock

from huggingface_hub.constants import HF_HUB_CACHE


def export_whisper(folder: Path) -> None:
    from onnxruntime.transformers.models.whisper import convert_to_onnx

    flags = "--optimize_onnx --use_forced_decoder_ids --use_logits_processor --use_vocab_mask"
    flags += " --output_sequence_scores --use_external_data_format -m openai/whisper-tiny"
    # Its own check installs packages, and downloads a data set.
    with mock.patch.object(convert_to_onnx.WhisperHelper, "verify_onnx", return_value=0):
        convert_to_onnx.main([*flags.split(), "--cache_dir", HF_HUB_CACHE, "--output", str(folder)])


def export_text_model(folder: Path, name: str, model_type: str) -> None:
    import transformers
    from onnxruntime.transformers import convert_generation

    # The converters import each other by these short names.
    position_bias = sys.modules["onnx_model_t5"].FusionRelativePositionBiasBlock
    flags = ["-m", name, "--model_type", model_type, "--output_sequences_scores"]
    flags += ["--cache_dir", HF_HUB_CACHE, "--output", str(folder / "beamsearch.onnx")]
    # The converter's opset has no fused attention, and its fused position bias is only for GPUs.
    with (
        mock.patch.object(transformers.GPT2PreTrainedModel, "_supports_sdpa", False),
        mock.patch.object(position_bias, "apply"),
    ):
        convert_generation.convert_generation_model(convert_generation.parse_arguments(flags))


EXPORTS = {
    "whisper": export_whisper,
    "t5": lambda folder: export_text_model(folder, "google-t5/t5-small", "t5"),
    "gpt2": lambda folder: export_text_model(folder, "distilbert/distilgpt2", "gpt2"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=EXPORTS, default=EXPORTS)
    args = parser.parse_args()
    for chosen in args.only:
        (args.folder / chosen).mkdir(parents=True, exist_ok=True)
        EXPORTS[chosen](args.folder / chosen)
