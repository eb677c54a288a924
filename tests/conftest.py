import os
import re

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--only-gpus", action="store_true", help="the tests on a GPU provider alone")


def pytest_generate_tests(metafunc):
    """`provider` is each way of running on a GPU here, unless the test lists its own."""
    listed = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "provider" in metafunc.fixturenames and not any("provider" in names for names in listed):
        from provider_support import present_gpus

        gpus = present_gpus(with_tf32=bool(metafunc.definition.get_closest_marker("tf32")))
        metafunc.parametrize("provider", gpus, ids=[gpu.label for gpu in gpus])


def pytest_collection_modifyitems(config, items):
    """Sorted, so that no worker gets the longest test on every provider."""

    def label(item):
        provider = item.callspec.params.get("provider") if hasattr(item, "callspec") else None
        return getattr(provider, "label", "")

    if config.getoption("only_gpus"):
        items[:] = sorted(filter(label, items), key=label)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A kernel's fault, with an error from 700, spoils CUDA for the rest of the process. So once
    the failure has been reported the worker ends, and pytest-xdist starts another."""
    report = yield
    if call.when == "teardown" and getattr(item, "has_spoiled_cuda", False):
        os._exit(1)
    if report.failed and hasattr(item.config, "workerinput"):
        item.has_spoiled_cuda = bool(re.search(r"CUDA error 7\d\d", report.longreprtext))
    return report


def pytest_unconfigure(config):
    """End with one plain line of counts. An expected failure counts as skipped."""
    if hasattr(config, "workerinput"):
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats

    def count(*outcomes):
        return sum(len(stats.get(outcome, ())) for outcome in outcomes)

    passed, failed, skipped = count("passed"), count("failed", "error"), count("skipped", "xfailed")
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
