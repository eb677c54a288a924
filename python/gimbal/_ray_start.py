"""Joins a Ray cluster, or starts one that contacts nothing outside the machine.

Ray has no setting for that. Left alone, it reaches out in four ways:

- It finds the node's address by connecting a socket to a public DNS server (`get_node_ip_address`),
  in the driver and in its agents, unless clusters of several machines are turned off.
- Its API server starts even without the dashboard, and asks three clouds' metadata servers where it
  is, even with usage statistics off (`UsageStatsHead.run`). Without the dashboard it does no more.
- It sends usage statistics from that server, and Ray Data queries Prometheus for them.
- It asks Google's metadata server about the machine's TPUs, unless told that there are none.

The patches below fail if Ray renames what they replace, rather than let it reach out.
"""

import os
import secrets
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services
from ray._private.authentication.authentication_token_setup import _get_default_token_path

RETRIES = 3  # Of a block whose process dies. Ray would never give up.


def join_or_start() -> None:
    if ray.is_initialized():
        return
    if services.get_ray_address_from_environment(None, None) in (None, "local"):  # type: ignore[arg-type]
        start_on_loopback()
    else:
        ray.init()


def start_on_loopback(**options: Any) -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # Stays set, as Ray Data reads it for each job.
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    has_token = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    if not has_token and not _get_default_token_path().exists():
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex()  # Else Ray writes one to the home folder.
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.object(services, "start_api_server", return_value=(None, None)),
    ):
        ray.init(
            "local",
            include_dashboard=False,
            resources={"TPU": 0},
            _system_config={"task_oom_retries": RETRIES},
            **options,
        )
