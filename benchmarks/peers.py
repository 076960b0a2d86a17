"""Servers to measure, each on loopback with its telemetry off, and ended afterwards."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request

PATIENCE_SECONDS = 600
QUIET = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}
# Phoenix's gRPC port listens on every interface, whatever PHOENIX_HOST says, so it is left closed.
PHOENIX = """
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main

async def stay_closed(self): ...

GrpcServer.__aenter__ = stay_closed
main()
"""
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def wait_until(is_ready, what, pause=0.1):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if is_ready():
                return
        time.sleep(pause)
    sys.exit(f"Gave up waiting for {what}.")


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its workers


@contextlib.contextmanager
def server(command, health, folder, **environment):
    """Yields the process and its address once `health` answers. `{port}` in the command or environment is filled in."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [str(word).replace("{port}", port) for word in command]
    environment = QUIET | {name: str(value).replace("{port}", port) for name, value in environment.items()}
    url, log = f"http://127.0.0.1:{port}", folder / f"{port}.log"
    with (
        log.open("w") as output,
        running(*command, env=environment, cwd=folder, stdout=output, stderr=output) as process,
    ):

        def is_up():
            if process.poll() is not None:
                sys.exit(f"{command[0]} did not start:\n{log.read_text()}")
            return fetch(url + health)

        wait_until(is_up, f"{command[0]} to start")
        yield process, url


def phoenix(python, folder):
    place = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": "{port}", "PHOENIX_WORKING_DIR": folder / "phoenix"}
    return server([python, "-c", PHOENIX, "serve"], "/healthz", folder, **place)


def mlflow(python, folder):
    place = ["--host", "127.0.0.1", "--port", "{port}", "--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    return server([python, "-m", "mlflow", "server", "--workers", "1", *place], "/health", folder, PATH=python.parent)


def litellm(venv, folder, model, upstream, key):
    """With one Anthropic model, and no database or callback."""
    command = [venv / "bin/litellm", "--host", "127.0.0.1", "--port", "{port}", "--model", f"anthropic/{model}"]
    keys = {"ANTHROPIC_API_KEY": "none", "LITELLM_MASTER_KEY": key}
    return server(command, "/health/liveliness", folder, ANTHROPIC_API_BASE=upstream, HOME=folder, **keys)


def runback(store, folder):
    command = [os.path.join(os.path.dirname(sys.executable), "runback"), "serve", "--port", "{port}", "--store", store]
    return server(command, "/", folder)
