import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_generate_tests(metafunc):
    """`provider` is each way of running on a GPU here, unless the test lists its own."""
    listed = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if "provider" in metafunc.fixturenames and not any("provider" in names for names in listed):
        from provider_support import present_gpus

        gpus = present_gpus(with_tf32=bool(metafunc.definition.get_closest_marker("tf32")))
        metafunc.parametrize("provider", gpus, ids=[gpu.label for gpu in gpus])


def pytest_unconfigure(config):
    """End with one plain line of counts. An expected failure counts as skipped."""
    if hasattr(config, "workerinput"):
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats

    def count(*outcomes):
        return sum(len(stats.get(outcome, ())) for outcome in outcomes)

    passed, failed, skipped = count("passed"), count("failed", "error"), count("skipped", "xfailed")
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
