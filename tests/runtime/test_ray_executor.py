"""Commands and `RayExecutor` on a real Ray cluster, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from mqcli import Extractor, Searcher
from tests.helpers.forked_cli import run_forked_mq
from tests.helpers.video_fixtures import read_clip, write_video

MQ = Path(sys.executable).with_name("mq")
QUERY = ("query", "videos", "-a", "a cartoon rabbit", "-a", "a bicycle")
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
START_CLUSTER_SCRIPT = """
from mqcli.runtime.ray_connection import connect_ray
print(connect_ray("local").get_runtime_context().gcs_address, flush=True)
input()
"""
CRASH_ON_ITEM_SCRIPT = """
import json, os, secrets, sys
from mqcli.runtime.ray_executor import RayExecutor
def square(state, number):
    return os._exit(1) if number == 3 else (number * number, state, os.getpid())
results = dict(RayExecutor(sys.argv[1], "cpu", secrets.token_hex).map(square, range(20)))
print(json.dumps([str(results.pop(3).to_error("three.mp4")), list(results.values())]))
"""


class Cluster(NamedTuple):
    address: str
    credentials: dict[str, str]  # the environment variables that a client needs
    root_process: psutil.Process


@pytest.fixture(autouse=True)
def use_one_thread(monkeypatch):
    """As a worker does. On some CPUs the last digits of a result depend on the thread count."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """videos/, with three valid videos and an invalid one."""
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "videos/nested").mkdir(parents=True)
    for name in ("bigbuckbunny", "carphone_pristine", "nested/bikes"):
        write_video(directory / f"videos/{name}.mp4", read_clip(Path(name).name)[:30])
    (directory / "videos/broken.mp4").write_text("not a video")
    return directory


@pytest.fixture(scope="module")
def cluster():
    credentials = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(16).hex()} | LOOPBACK_ONLY
    with subprocess.Popen(
        [sys.executable, "-c", START_CLUSTER_SCRIPT],
        env=os.environ | credentials,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        yield Cluster(process.stdout.readline().strip(), credentials, psutil.Process(process.pid))
        process.communicate("\n")


def start_mq(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([MQ, *arguments], text=True, **pipes, **options)


def kill_busy_worker(driver, root_process):
    """Kill the first descendant of `root_process` that runs a task, which its title shows."""
    while driver.poll() is None:
        for process in root_process.children(recursive=True):
            with suppress(psutil.Error):
                if "ray::_run_task" in " ".join(process.cmdline()):
                    process.kill()
                    return
        time.sleep(0.1)
    pytest.fail(f"mq exited before a worker was busy: {driver.communicate()}")


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_query_survives_killed_worker_and_stops_local_cluster(
    input_directory, cache_directory, monkeypatch
):
    monkeypatch.chdir(input_directory)
    expected = run_forked_mq(*QUERY)
    for directory in cache_directory.iterdir():
        if directory.name != "features":  # kept, so that the workers need not import torch
            shutil.rmtree(directory)
    with start_mq(*QUERY, "--ray", "local") as driver:
        root_process = psutil.Process(driver.pid)
        kill_busy_worker(driver, root_process)
        descendants = root_process.children(recursive=True)
        actual = (*driver.communicate(), driver.returncode)
    _, surviving_processes = psutil.wait_procs(descendants, timeout=20)
    assert not surviving_processes
    assert actual == (expected.stdout, expected.stderr, 1)
    assert len(expected.stdout.splitlines()) == 2


def test_extract_survives_killed_worker_and_resumes(
    run_mq, input_directory, cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(input_directory)
    ray_directory, local_directory = tmp_path / "ray", tmp_path / "local"
    command = ("extract", "videos", "--ray", cluster.address, "-o")
    environment = os.environ | cluster.credentials
    with start_mq(*command, ray_directory, env=environment) as driver:
        kill_busy_worker(driver, cluster.root_process)
        assert "3 written" in driver.communicate()[1]
    list(Extractor().extract("videos", local_directory))
    assert read_files(ray_directory) == read_files(local_directory)
    error, summary = run_mq(*command, local_directory, env=environment).stderr.splitlines()
    assert error.startswith("mq: videos/broken.mp4: ")
    assert summary.startswith(f"mq: 0 written to {local_directory}; 3 ")


def test_query_with_weights_writes_directory_that_local_run_resumes(
    trained_directory, cluster, tmp_path, monkeypatch
):
    monkeypatch.chdir(trained_directory)
    command = ("query", "features", "--weights", "w.safetensors", "-o", tmp_path / "ray")
    run_forked_mq(*command, "--ray", cluster.address, environment=os.environ | cluster.credentials)
    assert "mq: 0 written" in run_forked_mq(*command).stderr
    for result in Searcher("w.safetensors").query("features"):
        lines = (tmp_path / "ray" / f"{Path(result.input).stem}.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == [moment._asdict() for moment in result.moments] != []


def test_map_fails_only_item_that_crashes_every_worker(cluster):
    command = [sys.executable, "-c", CRASH_ON_ITEM_SCRIPT, cluster.address]
    output = subprocess.check_output(command, env=os.environ | cluster.credentials)
    error, results = json.loads(output)
    squares, states, pids = zip(*results, strict=True)
    assert error.startswith("three.mp4: its worker died")
    assert list(squares) == [number**2 for number in range(20) if number != 3]
    assert len(set(states)) == len(set(pids))  # each worker creates its state once


def test_query_with_closed_port_prints_one_error_line(run_mq, input_directory):
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        environment = os.environ | LOOPBACK_ONLY
        process = run_mq(*QUERY, "--ray", address, cwd=input_directory, env=environment, timeout=30)
    [line] = process.stderr.splitlines()
    assert process.returncode == 1
    assert f"--ray {address}: cannot connect" in line


def test_local_cluster_uses_only_loopback(cluster):
    hosts = set()
    for process in cluster.root_process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # The dashboard server would query cloud metadata addresses.
            assert not any(argument.endswith("dashboard.py") for argument in process.cmdline())
            hosts |= {connection.laddr.ip for connection in process.net_connections()}
    assert hosts
    assert all(ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
