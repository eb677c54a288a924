"""Builds the stand-in, and the provider against it: `build.py TENSORRT_ROOT CUDA_ROOT FOLDER`."""

import json
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
INTERFACES = {
    "apiv": "VBuilder VBuilderConfig VCudaEngine VElementWiseLayer VExecutionContext VHostMemory "
    "VLayer VNetworkDefinition VOptimizationProfile VRuntime VTensor VTimingCache",
    "nvonnxparser": "IParser IParserError",
}
PURE_METHOD = re.compile(r"virtual ([^~;(]+?)(\w+)\(([^;]*)\)([\w\s]*)= 0;")


def without_comments(*headers: Path) -> str:
    text = "".join(header.read_text() for header in headers)
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL)


def forwarding(result: str, name: str, parameters: str, qualifiers: str, target: str) -> str:
    """A function with this signature, which passes its arguments on."""
    declared = [part.split("=")[0].strip() for part in parameters.split(",")]
    types = [re.sub(r"(?<=[\s*&])\w+$", "", part) for part in declared if part not in ("", "void")]
    named = ", ".join(f"{type_} a{index}" for index, type_ in enumerate(types))
    passed = "".join(f", a{index}" for index in range(len(types)))
    body = f'return forward<{result}>("{name}", {target}{passed});'
    return f"{result} {name}({named}) {qualifiers} {{ {body} }}\n"


def forwarding_methods(headers: str) -> str:
    text = ""
    for namespace, names in INTERFACES.items():
        for name in names.split():
            body = re.findall(rf"^class {name}\b[^;{{]*{{(.*?)^}};", headers, re.DOTALL | re.M)[0]
            text += f"template <> struct Forwarding<{namespace}::{name}> : {namespace}::{name} {{\n"
            text += "using ErrorCode = nvonnxparser::ErrorCode;\n" * (name == "IParserError")
            text += "const void *object;\n"
            text += "".join(forwarding(*method, "object") for method in PURE_METHOD.findall(body))
            text += "};\n"
    return text


def forwarding_driver(header: str) -> str:
    """The functions that libraries.py has. cuda.h renames them to their latest versions."""
    text = ""
    for name in re.findall(r"def (cu[A-Z]\w+)", (HERE / "libraries.py").read_text()):
        parameters = re.findall(rf"CUresult CUDAAPI {name}\((.*?)\);", header, re.DOTALL)[0]
        text += forwarding("CUresult", name, parameters, "", "nullptr")
    return text


def enumerations(headers: str) -> dict[str, dict[str, int]]:
    """Their numbers differ among TensorRT's versions."""
    return {
        name: {member: int(value) for member, value in re.findall(r"(k\w+)[\w ]* = (\d+)", body)}
        for name, body in re.findall(r"enum class (\w+)[^;{]*{(.*?)}", headers, re.DOTALL)
    }


def build(tensorrt: Path, cuda: Path, folder: Path) -> None:
    include = next(tensorrt.glob("include/**/NvInfer.h")).parent
    headers = without_comments(*include.glob("NvInfer*.h"), include / "NvOnnxParser.h")
    (folder / "methods.inc").write_text(forwarding_methods(headers))
    (folder / "driver.inc").write_text(forwarding_driver(without_comments(cuda / "include/cuda.h")))
    (folder / "enumerations.json").write_text(json.dumps(enumerations(headers)))

    library = folder / "libcuda.so.1"  # The name under which the provider looks for the driver
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-Wl,-soname,{library.name}"]
    folders = [f"-I{path}" for path in (include, cuda / "include", folder)]
    subprocess.run(["c++", *flags, *folders, HERE / "forwarder.cpp", "-o", library], check=True)
    settings = [
        f"-DTensorRT_INCLUDE_DIR={include}",
        f"-DTensorRT_LIBRARY={library}",
        f"-DTensorRT_PARSER_LIBRARY={library}",
        f"-DCUDAToolkit_ROOT={cuda}",
        "-DGIMBAL_OPTIONAL_LIBRARIES=OFF",
        "-DGIMBAL_WERROR=ON",
        "-DCMAKE_BUILD_TYPE=None",
    ]
    subprocess.run(["cmake", "-S", HERE.parents[2], "-B", folder, *settings], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "gimbal_provider_tensorrt"], check=True)


if __name__ == "__main__":
    build(*(Path(argument).resolve() for argument in sys.argv[1:]))
