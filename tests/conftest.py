import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_unconfigure(config):
    """End with one plain line of counts. An expected failure counts as skipped."""
    if hasattr(config, "workerinput"):
        return
    stats = config.pluginmanager.get_plugin("terminalreporter").stats

    def count(*outcomes):
        return sum(len(stats.get(outcome, ())) for outcome in outcomes)

    passed, failed, skipped = count("passed"), count("failed", "error"), count("skipped", "xfailed")
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
