"""Feeds a prompt and then 20 tokens to a model through onnxruntime-genai, and saves the logits."""

import argparse
import importlib
import json
import re
from pathlib import Path

import gimbal
import numpy as np

PROMPT, TOKENS = 13, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("batch", type=int)
    parser.add_argument("result")
    parser.add_argument("--gimbal", action="store_true", help="in place of ONNX Runtime")
    arguments = parser.parse_args()
    if arguments.gimbal:
        gimbal.replace_onnxruntime()
    genai = importlib.import_module("onnxruntime_genai")
    config = genai.Config(arguments.model)
    config.overlay(
        json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 2}}}})
    )
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    length = PROMPT + TOKENS + 1
    settings.set_search_options(max_length=length + 6, batch_size=arguments.batch)
    generator = genai.Generator(model, settings)

    # Each token is forced, so that a near tie cannot send the runtimes different ways.
    tokens = np.random.default_rng(0).integers(4, 300, (arguments.batch, length), np.int32)
    generator.append_tokens(tokens[:, :PROMPT].copy())
    logits = []
    for token in tokens[:, PROMPT:].T:
        logits.append(generator.get_logits().copy())
        generator.set_logits(np.float32(np.arange(logits[-1].shape[2]) == token[:, None, None]))
        generator.generate_next_token()
    libraries = set(re.findall(r"\S+/libonnxruntime\.so\S*", Path("/proc/self/maps").read_text()))
    np.savez(arguments.result, logits=np.concatenate(logits, 1), libraries=sorted(libraries))


if __name__ == "__main__":
    main()
