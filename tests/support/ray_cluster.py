"""A Ray cluster of two nodes with one CPU each, in a network namespace that has only loopback.

Ray queries cloud metadata servers when it starts, so it must never be started outside such a namespace.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

import pytest

_UNSHARE_COMMAND = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@dataclass(frozen=True)
class RayCluster:
    address: str
    #: The process that is the ancestor of all nodes and workers.
    pid: int
    #: The environment of a driver, with the cluster's token.
    environment: dict[str, str]

    def wrap_command(self, argv):
        """Return a command that runs `argv` inside the cluster's network namespace."""
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, argv)]


@contextmanager
def start_ray_cluster(node_environment):
    """Yield a `RayCluster` whose nodes also have `node_environment`. Skips without Ray or without a namespace."""
    if not find_spec("ray"):
        pytest.skip("needs the cluster extra")
    try:
        subprocess.run([*_UNSHARE_COMMAND, "nsenter", "--version"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs permission to create a network namespace")

    with tempfile.TemporaryDirectory(dir="/tmp") as temp_directory:  # The paths of Ray's sockets must be short.
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex(), "RAY_TMPDIR": temp_directory}
        argv = [*_UNSHARE_COMMAND, sys.executable, "-P", __file__]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(argv, env=environment | node_environment, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address, "Ray did not start"
            yield RayCluster(address, process.pid, environment)


def _run_cluster():
    """Print the cluster's address, and run it until stdin is closed."""
    interface_names = [name for _, name in socket.if_nameindex()]
    if interface_names != ["lo"]:
        sys.exit(f"Refusing to start Ray with the network interfaces {interface_names}.")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    from ray.cluster_utils import Cluster

    node_options = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 10**8, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node_options)
    try:
        cluster.add_node(**node_options)
        print(cluster.address, flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _run_cluster()
