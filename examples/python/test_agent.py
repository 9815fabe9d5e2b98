"""Runs agent.py with a real gateway and sidecar. "make test-python" puts gateway on the path."""

import contextlib
import pathlib
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

AGENT = pathlib.Path(__file__).with_name("agent.py")
PATIENCE = 60


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class AgentTest(unittest.TestCase):
    def gateway(self, *args):
        return subprocess.run(["gateway", *args], cwd=self.dir, capture_output=True, encoding="utf-8", timeout=PATIENCE)

    def start(self, *command):
        process = self.enterContext(subprocess.Popen(command, cwd=self.dir))
        self.addCleanup(process.kill)
        return process

    def await_online(self, skill):
        deadline = time.monotonic() + PATIENCE
        while '"online":true' not in self.gateway("agents", "--profile", "hub/agents/alice", "--skill", skill, "--json").stdout:
            self.assertLess(time.monotonic(), deadline, f"no agent has the skill {skill}")
            time.sleep(0.05)

    def shout(self, text):
        return self.gateway("call", "--profile", "hub/agents/alice", "--to", "shouter", "--skill", "shout", text)

    def test_serves_a_skill_and_calls_another_agent(self):
        self.dir = self.enterContext(tempfile.TemporaryDirectory())
        *ports, port = free_ports(5)
        grpc, https, admin, http = (f"127.0.0.1:{port}" for port in ports)
        self.gateway("init", "hub", "--agent", "alice=9001,shouter=9002,canyon=9003", "--grpc", grpc, "--https", https, "--admin", admin).check_returncode()

        card = f"http://127.0.0.1:{port}/.well-known/agent-card.json"
        sidecar = self.start("gateway", "sidecar", "--profile", "hub/agents/shouter", "--http", http, "--upstream", card)
        agent = self.start(sys.executable, AGENT, "--port", str(port), "--sidecar", f"http://{http}")
        self.start("gateway", "serve", "--config", "hub/gateway.yaml", "--log-level", "warn")
        self.await_online("shout")

        alone = self.shout("anybody?")
        self.assertEqual(alone.returncode, 1)
        self.assertIn("none is online", alone.stdout + alone.stderr)

        self.start("gateway", "echo", "--profile", "hub/agents/canyon")
        self.await_online("echo")
        with ThreadPoolExecutor(8) as callers:
            for n, call in enumerate(callers.map(self.shout, (f"grüße {n}" for n in range(8)))):
                self.assertEqual((call.returncode, call.stdout.strip()), (0, f"canyon answers: GRÜSSE {n}"), call.stderr)

        for process in sidecar, agent:
            process.terminate()
        self.assertEqual([process.wait(PATIENCE) for process in (agent, sidecar)], [0, 0])


if __name__ == "__main__":
    unittest.main()
