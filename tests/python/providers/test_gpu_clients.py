"""What programs that were written for ONNX Runtime's GPU builds ask before and around a run."""

import ctypes
import gc
import os
import shutil
import subprocess
import sys
import weakref

import gimbal
import numpy as np
import pytest
from cuda_stand_in import BUILT, build, on_stand_in, recorded, run_command
from gimbal import OrtValue
from support import assert_same, make_model, node

pytestmark = pytest.mark.slow
CUDA = "CUDAExecutionProvider"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
ADD = make_model([node("Add", "a b")], {"a": X, "b": X}).SerializeToString()
WAIT = "cuCtxSynchronize"


def run_python(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", f"import gimbal, sys\n{script}"]
    done = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@on_stand_in
def test_a_gpu_is_reported_with_its_number():
    assert gimbal.get_device() == "GPU"
    assert (CUDA, "NVIDIA") in [(d.ep_name, d.device.vendor) for d in gimbal.get_ep_devices()]
    session = gimbal.InferenceSession(ADD, providers=[(CUDA, {"gpu_mem_limit": 4096})])
    options = session.get_provider_options()[CUDA]
    assert options == {"device_id": "0", "gpu_mem_limit": "4096"}
    session.set_providers([CUDA], [options])
    assert_same(session.run(None, {"a": X, "b": X}), [2 * X])


def test_cuda_means_amds_gpu_where_that_is_the_only_one(fake_folder, tmp_path):
    shutil.copy(fake_folder / "libgimbal_provider_fake.so", tmp_path / "libgimbal_provider_rocm.so")
    (tmp_path / "libcuda.so.1").touch()
    script = """
value = gimbal.OrtValue.ortvalue_from_shape_and_type([2], "float32", "cuda", 1)
back = gimbal.OrtValue.from_dlpack(value)
print(gimbal.get_device(), back.device_name(), *back.__dlpack_device__(), *back.numpy())
"""
    printed = run_python(script, GIMBAL_PROVIDER_PATH=tmp_path, LD_LIBRARY_PATH=tmp_path)
    assert printed == "GPU rocm 10 1 0.0 0.0\n"


# ---- preload_dlls

FILES = {
    "cuda 13": "nvidia/cu13/lib/libcublas.so.13 nvidia/cu13/lib/libcublasLt.so.13"
    " nvidia/cu13/lib/libnvrtc.so.13 nvidia/cu13/lib/libnvrtc-builtins.so.13.0"
    " nvidia/cudnn/lib/libcudnn.so.9",
    "cuda 12": "nvidia/cublas/lib/libcublas.so.12 nvidia/cublas/lib/libcublasLt.so.12"
    " nvidia/cuda_nvrtc/lib/libnvrtc.so.12 nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.8"
    " nvidia/cudnn/lib/libcudnn.so.9",
    "pytorch": "torch/lib/libcublas.so.12 torch/lib/libnvrtc.so.12 torch/lib/libcudnn.so.9",
}
LIST_LOADED = """
mapped = {line.split()[-1] for line in open("/proc/self/maps")}
print(*(path[len(sys.path[0]) + 1 :] for path in mapped if path.startswith(sys.path[0])))
"""


def loaded_by(statements, folder, files, has_driver=True):
    """Which of some empty libraries get loaded, when their folder is all that Python searches."""
    packages = folder / "packages"
    for path in [folder / "libcuda.so.1", *(packages / file for file in files.split())]:
        path.parent.mkdir(parents=True, exist_ok=True)
        command = ["cc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{path.name}", "-o", path]
        subprocess.run(command, check=True)
    if not has_driver:
        (folder / "libcuda.so.1").write_bytes(b"")
    script = f"sys.path[:] = [{str(packages)!r}]\n{statements}{LIST_LOADED}"
    return sorted(run_python(script, LD_LIBRARY_PATH=folder).split())


@pytest.mark.parametrize("layout", FILES)
def test_the_libraries_of_packages_are_preloaded(tmp_path, layout):
    files = FILES[layout]
    assert loaded_by("gimbal.preload_dlls()", tmp_path, files) == sorted(files.split())


def test_a_directory_comes_before_packages_and_only_what_is_asked_for_is_loaded(tmp_path):
    call = "gimbal.preload_dlls(False, True, False, sys.path[0] + '/own')\n"
    call += "gimbal.preload_dlls(cuda=False)"  # A second copy would only take memory.
    files = f"{FILES['cuda 13']} own/libcudnn.so.9"
    assert loaded_by(call, tmp_path, files) == ["own/libcudnn.so.9"]
    with pytest.raises(AssertionError, match=r"RuntimeError: .*/absent does not exist"):
        loaded_by("gimbal.preload_dlls(directory='absent')", tmp_path, "")


def test_nothing_is_preloaded_without_a_driver(tmp_path):
    assert loaded_by("gimbal.preload_dlls()", tmp_path, FILES["pytorch"], has_driver=False) == []


def test_listing_the_providers_loads_what_the_system_lacks(tmp_path):
    call = "gimbal._nvidia._TOOLKIT[:] = [('librare.so.2', 'librare.so.1'), ('libcuda.so.1',)]\n"
    call += "gimbal.get_available_providers()"
    files = "nvidia/a/lib/librare.so.1 nvidia/a/lib/libcuda.so.1"
    assert loaded_by(call, tmp_path, files) == ["nvidia/a/lib/librare.so.1"]


def test_cuda_appears_once_its_libraries_are_preloaded():
    build()
    script = f"""
import gimbal
for _ in range(2):
    print(gimbal.get_device(), {CUDA!r} in gimbal.get_available_providers())
    gimbal.preload_dlls(cudnn=False, directory={str(BUILT)!r})
"""
    done, _ = run_command([sys.executable, "-c", script], missing="nvrtc cublas")
    assert done.stdout == "CPU False\nGPU True\n", done.stderr


# ---- Memory that another library has


class Description(ctypes.Structure):
    """The start of DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank_and_type", ctypes.c_int32 * 2),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def description_in(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(Description), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


class Foreign:
    """A tensor on a device, in a capsule that NumPy made and so frees."""

    def __init__(self, like, address, offset=0, device=(2, 0)):
        self.capsule = like.__dlpack__()
        described = description_in(self.capsule)
        described.data, described.offset, described.device[:] = address, offset, device

    def __dlpack__(self):
        return self.capsule


@on_stand_in(devices=2)
def test_a_foreign_tensor_is_used_where_it_lies_once_its_producer_has_finished():
    memory, like = OrtValue.ortvalue_from_numpy(X, "cuda", 1), np.empty(3, np.float32)
    with recorded() as calls:
        row = OrtValue.from_dlpack(Foreign(like, memory.data_ptr(), 12, device=(2, 1)))
    assert len(calls.named(WAIT)) == 1
    assert (row.data_ptr(), row.__dlpack_device__()) == (memory.data_ptr() + 12, (2, 1))
    assert_same(row.numpy(), X[1])
    owner = weakref.ref(like)
    del like
    assert owner() is not None
    del row
    assert owner() is None


@on_stand_in
def test_foreign_tensors_that_a_kernel_cannot_read_are_refused():
    memory = OrtValue.ortvalue_from_numpy(X, "cuda")
    for like, offset, words in ((X.T, 0, "contiguous"), (X[0], 2, "multiple of 4 bytes")):
        with pytest.raises(BufferError, match=words):
            OrtValue.from_dlpack(Foreign(like, memory.data_ptr(), offset))
    with pytest.raises(RuntimeError, match="no CUDA device 3"):
        OrtValue.from_dlpack(Foreign(X, memory.data_ptr(), device=(2, 3)))


@on_stand_in
def test_a_lent_value_outlives_its_handle_and_the_borrowers_queued_work():
    value = OrtValue.ortvalue_from_numpy(X, "cuda")
    for stream, waits in ((None, 1), (1, 1), (0x7000, 1), (-1, 0)):
        with recorded() as calls:
            value.__dlpack__(stream=stream)
        assert len(calls.named(WAIT)) == waits
    capsule = value._ortvalue.to_dlpack()
    described = description_in(capsule)
    assert (described.data + described.offset, *described.device) == (value.data_ptr(), 2, 0)
    assert (described.shape[:2], described.strides[:2]) == ([2, 3], [3, 1])
    del value
    borrower = OrtValue.from_dlpack(capsule)
    assert_same(borrower.numpy(), X)
    with recorded() as calls:
        del borrower
        gc.collect()
    assert len(calls.named(WAIT)) == 1


@on_stand_in
def test_pinned_memory_is_shared_as_the_hosts():
    value = OrtValue.ortvalue_from_numpy(X, "cuda_pinned")
    assert np.from_dlpack(value).ctypes.data == value.data_ptr()
    back = OrtValue.from_dlpack(Foreign(X, value.data_ptr(), device=(3, 0)))
    assert (back.device_name(), back.data_ptr()) == ("cpu", value.data_ptr())


@pytest.mark.parametrize("fast_path", [0, 1])
@on_stand_in(devices=2)
def test_pointers_are_bound_and_each_device_is_waited_for_once(fast_path):
    session = gimbal.InferenceSession(ADD, providers=[(CUDA, {"fast_path": fast_path})])
    first, second = (OrtValue.ortvalue_from_numpy(np.stack([X, -X, X]), "cuda", n) for n in (0, 1))
    binding = session.io_binding()
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, first.data_ptr() + X.nbytes)
    binding.bind_input("a", "cuda", 0, np.float32, X.shape, first.data_ptr())
    for device, memory in enumerate((first, second)):
        binding.bind_input("b", "cuda", device, np.float32, X.shape, memory.data_ptr() + 48)
        with recorded() as calls:
            binding.synchronize_inputs()
            binding.synchronize_outputs()
        assert len(calls.named(WAIT)) == 2 + device
        session.run_with_iobinding(binding)
        assert_same(first.numpy(), np.stack([X, 2 * X, X]))
