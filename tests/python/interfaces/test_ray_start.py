"""The Ray that `score` starts stays on the machine.

No Ray is started here. The steps of its start that would reach out are run on their own, and their
ways out are mocks.
"""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

pytestmark = pytest.mark.slow
# In a process of its own, as Ray remembers both its token and this setting.
CHILD = """
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.ray_constants import ENABLE_RAY_CLUSTER
ensure_token_if_auth_enabled(create_token_if_missing=True)
print(ENABLE_RAY_CLUSTER)
"""


@pytest.fixture
def attempts(monkeypatch, tmp_path):
    """What `ray.init` would have reached for, on a machine with TPUs."""
    from ray._common.usage import usage_lib
    from ray._private import services
    from ray._private.accelerators import tpu
    from ray._private.node import Node
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    found = set()

    def note(what, result):
        return lambda *_, **__: found.add(what) or result

    def init(address=None, include_dashboard=None, resources=None, **_):
        spec = ResourceAndLabelSpec(resources=resources)
        spec.resolve(is_head=True, node_ip_address=services.get_node_ip_address())
        node = mock.MagicMock(all_processes={})
        node.get_log_file_names.return_value = None, None
        Node.start_api_server(node, include_dashboard=include_dashboard, raise_on_failure=False)
        if usage_lib.usage_stats_enabled():
            found.add("statistics")
        if subprocess.check_output([sys.executable, "-c", CHILD], text=True).strip() != "False":
            found.add("DNS server, from an agent")
        if os.listdir(tmp_path):
            found.add("home folder")

    monkeypatch.setattr("ray.init", init)
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray._private.worker._global_node", None)
    monkeypatch.setattr(
        "requests.get", note("TPU metadata", SimpleNamespace(status_code=404, text=""))
    )
    monkeypatch.setattr(
        services, "node_ip_address_from_perspective", note("DNS server", "10.0.0.1")
    )
    monkeypatch.setattr(services, "start_api_server", note("API server", (None, None)))
    monkeypatch.setattr(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setattr(
        "ray._private.accelerators.get_all_accelerator_resource_names", lambda: {"TPU"}
    )
    kept = {
        name: text for name, text in os.environ.items() if not name.startswith(("RAY_", "TPU_"))
    }
    own = {"HOME": str(tmp_path), "RAY_TMPDIR": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "1"}
    with mock.patch.dict(os.environ, kept | own, clear=True):
        yield found


def test_its_own_ray_reaches_for_nothing(attempts):
    from gimbal._ray_start import join_or_start
    from ray._private import ray_constants

    join_or_start()
    assert not attempts
    assert ray_constants.ENABLE_RAY_CLUSTER
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR not in os.environ


def test_a_plain_start_would(attempts):
    import ray

    ray.init(include_dashboard=False)
    assert attempts == {
        "DNS server",
        "DNS server, from an agent",
        "API server",
        "TPU metadata",
        "statistics",
        "home folder",
    }


@pytest.mark.usefixtures("attempts")
def test_a_cluster_that_the_user_names_is_joined_as_it_is():
    from gimbal._ray_start import join_or_start

    os.environ["RAY_ADDRESS"] = "127.0.0.1:6379"
    with mock.patch("ray.init") as init:
        join_or_start()
    init.assert_called_once_with()
