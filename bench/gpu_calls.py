"""What one run asks of NVIDIA's driver, and how long its kernels take. Never run on a GPU."""

import ctypes
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

SLOWEST = 12
KINDS = {
    "graph launches": r"cuGraphLaunch",
    "launches": r"cuLaunch(Cooperative)?Kernel",
    "copies": r"cuMemcpy|cuMemset",
    "waits": r"cu(Ctx|Stream|Event)Synchronize",
    "allocations": r"cuMem(Host)?Alloc|cuMemCreate",
}

# From cupti_callbacks.h.
DRIVER_DOMAIN, ON_ENTRY = 1, 0


class CallStart(ctypes.Structure):
    """The first members of CUpti_CallbackData."""

    _fields_ = (("site", ctypes.c_int), ("function", ctypes.c_char_p))


Listener = ctypes.CFUNCTYPE(
    None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.POINTER(CallStart)
)


def count_calls(run: Callable[[], object]) -> Counter[str]:
    """PyTorch's profiler drops most of the driver's calls, so this asks the CUPTI that it loaded.

    CUPTI takes one listener at a time, so this must come before the profiler's first use.
    """
    mapped = re.findall(r"/.*/libcupti\S*", Path("/proc/self/maps").read_text())
    if not mapped:
        raise RuntimeError("PyTorch has not loaded CUPTI")
    cupti, subscriber = ctypes.CDLL(mapped[0]), ctypes.c_void_p()
    calls: Counter[str] = Counter()

    def hear(user: None, domain: int, number: int, call: Any) -> None:
        if call.contents.site == ON_ENTRY:
            calls[call.contents.function.decode()] += 1

    listener = Listener(hear)
    if status := cupti.cuptiSubscribe(ctypes.byref(subscriber), listener, None):
        raise RuntimeError(f"cuptiSubscribe gave error {status}")
    try:
        if status := cupti.cuptiEnableDomain(1, subscriber, DRIVER_DOMAIN):
            raise RuntimeError(f"cuptiEnableDomain gave error {status}")
        run()
    finally:
        cupti.cuptiUnsubscribe(subscriber)
    return calls


def describe_calls(calls: Counter[str]) -> str:
    totals = (
        f"{sum(count for name, count in calls.items() if re.match(pattern, name))} {kind}"
        for kind, pattern in KINDS.items()
    )
    each = (f"{name} {count}" for name, count in calls.most_common())
    return f"{', '.join(totals)}\n    {', '.join(each)}"


def trace_device(run: Callable[[], object]) -> list[dict[str, Any]]:
    """The kernels and copies of every library in the process, in the order in which they ran."""
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
        run()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
    on_device = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    return sorted(on_device, key=lambda event: event["ts"])


def identity(event: dict[str, Any]) -> str:
    """Kernels may share a name, so their sizes help to tell them apart."""
    sizes = (event["args"].get(key) for key in ("grid", "block", "registers per thread"))
    return "grid {} block {} registers {}  {:.110}".format(*sizes, event["name"])


def describe_timeline(events: list[dict[str, Any]]) -> str:
    return "\n".join(
        f"{place:4} at {event['ts'] - events[0]['ts']:9.1f} for {event['dur']:8.1f} us  "
        + identity(event)
        for place, event in enumerate(events)
    )


def describe_kernels(events: list[dict[str, Any]]) -> str:
    if not events:
        return "the profiler saw no kernel"
    places = defaultdict(list)
    for place, event in enumerate(events):
        places[identity(event)].append(place)
    times = {kernel: sum(events[place]["dur"] for place in at) for kernel, at in places.items()}
    busy, span = sum(times.values()), events[-1]["ts"] + events[-1]["dur"] - events[0]["ts"]
    lines = [f"{len(events)} kernels and copies, busy for {busy:.0f} of {span:.0f} microseconds"]
    for kernel in sorted(times, key=times.__getitem__, reverse=True)[:SLOWEST]:
        count, first = len(places[kernel]), places[kernel][0]
        lines.append(f"{times[kernel]:10.1f} us {count:4} times, first at {first:4}  {kernel}")
    return "\n".join(lines)
