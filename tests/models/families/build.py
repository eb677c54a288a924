"""Makes tiny models of today's families, with random weights, by onnxruntime-genai's builder."""

import argparse
import contextlib
import io
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

# The builder imports its own modules by their bare names.
sys.path.insert(0, str(distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models")))
import builder

VOCABULARY = 320
# The builder's precision and options. Its int4 lets a runtime round the activations to 8 bits.
FORMS = {"fp32": ["fp32"], "int4": ["int4"], "int4_exact": ["int4", "accuracy_level=1"]}
SHARED = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# The window is shorter than a prompt with its 20 tokens.
WINDOW = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
MULTIMODAL_ROTARY = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [6, 5, 5]}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "rope_parameters": MULTIMODAL_ROTARY
    | {"mrope_section": [3, 3, 2], "mrope_interleaved": True, "partial_rotary_factor": 0.5},
}
CONVOLUTIONS = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
GEMMA4 = {"global_head_dim": 64, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
LONG_ROPE = {
    "type": "longrope",
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 16,
    "long_factor": [1 + i / 4 for i in range(16)],
}
VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}

# The class in transformers, and what its configuration adds to SHARED.
FAMILIES = {
    "llama": ("LlamaForCausalLM", {"tie_word_embeddings": True}),
    "mistral": ("MistralForCausalLM", {"sliding_window": 8}),
    "phi3": (
        "Phi3ForCausalLM",
        {"original_max_position_embeddings": 24, "rope_parameters": LONG_ROPE},
    ),
    "qwen3": ("Qwen3ForCausalLM", {}),
    "gemma2": ("Gemma2ForCausalLM", WINDOW),
    "gemma3": ("Gemma3ForCausalLM", WINDOW),
    "gemma4": ("Gemma4UnifiedForConditionalGeneration", WINDOW | GEMMA4),
    "gpt_oss": ("GptOssForCausalLM", WINDOW | {"num_local_experts": 8, "num_experts_per_tok": 2}),
    "lfm2": ("Lfm2ForCausalLM", CONVOLUTIONS),
    "lfm2_moe": (
        "Lfm2MoeForCausalLM",
        CONVOLUTIONS | EXPERTS | {"num_experts": 8, "num_dense_layers": 0},
    ),
    "qwen3_vl": ("Qwen3VLForConditionalGeneration", {"rope_parameters": MULTIMODAL_ROTARY}),
    "qwen3_5": ("Qwen3_5ForConditionalGeneration", LINEAR),
    "qwen3_5_moe": (
        "Qwen3_5MoeForConditionalGeneration",
        LINEAR | EXPERTS | {"num_experts": 8, "shared_expert_intermediate_size": 64},
    ),
}
# With its windowed cache, the Mistral that the builder writes fails on ONNX Runtime too.
OPTIONS = {"mistral": ["windowed_kv_cache=false"]}


def add_mxfp4_experts(path):
    """The builder quantizes gpt-oss's experts from the format in which they are published."""
    tensors = load_file(path)
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, depth, columns = tensors[name].shape
        shape = experts, columns, depth // 32
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 123, shape, dtype=torch.uint8)
    save_file(tensors, path, {"format": "pt"})


def save_checkpoint(family, folder):
    name, settings = FAMILIES[family]
    kind, settings = getattr(transformers, name), SHARED | settings
    if name.endswith("ForConditionalGeneration"):
        settings = {"text_config": settings} | ({"vision_config": VISION} if "Qwen" in name else {})
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings))
    with torch.no_grad():  # Biases and scales start as zeros and ones, which would hide mistakes
        for weight in model.parameters():
            if weight.min() == weight.max():
                weight += torch.randn_like(weight) / 8
    model.save_pretrained(folder)
    if family == "gpt_oss":
        add_mxfp4_experts(f"{folder}/model.safetensors")

    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w3"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    special = {"pad_token": "w0", "bos_token": "w1", "eos_token": "w2", "unk_token": "w3"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)


def adapt(config):
    """The builder reads Gemma's settings as earlier releases of transformers gave them."""
    if config.model_type == "gemma3_text":
        config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
        config.rope_parameters = config.rope_parameters["full_attention"]
    elif config.model_type.startswith("gemma4"):
        config.allow_global_per_layer_attribute_access = True
        config.text_config.allow_global_per_layer_attribute_access = True
        config.update(GEMMA4)


def convert(checkpoint, folder, precision, *extra):
    arguments = None, checkpoint, str(folder), precision, "cpu", f"{checkpoint}/cache"
    extra = ["hf_token=false", "exclude_embeds=false", *extra]
    with contextlib.redirect_stdout(io.StringIO()):
        options = builder.parse_extra_options(*arguments, extra)
        adapt(options["hf_details"]["hf_config"])
        builder.create_model(*arguments, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("families", nargs="*", default=FAMILIES)
    arguments = parser.parse_args()
    for family in arguments.families:
        folders = {form: arguments.folder / f"{family}_{form}" for form in FORMS}
        if all((folder / "genai_config.json").exists() for folder in folders.values()):
            continue
        with tempfile.TemporaryDirectory() as checkpoint:
            save_checkpoint(family, checkpoint)
            for form, folder in folders.items():
                convert(checkpoint, folder, *FORMS[form], *OPTIONS.get(family, ()))


if __name__ == "__main__":
    main()
