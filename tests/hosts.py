"""Two hosts on one machine: network namespaces joined by a veth pair, with MPI over TCP.

Benchmarks import this too, so it does not import pytest.

    with two_hosts(rate="100mbit") as hosts:
        done = hosts.run("cp", "x.h5", "--rank", 8, "--json", processes_each=2)
        print(done.stdout, hosts.bytes_sent())
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import launching

ADDRESSES = ("10.0.0.1", "10.0.0.2")
LINK = "link0"  # the name of both ends
BURST_BYTES = 16 << 10  # what a throttled link lets through at once after a pause
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
TOOLS = {name: shutil.which(name, path=SEARCH_PATH) for name in ("ip", "tc", "nsenter", "unshare")}
UNSHARE = [TOOLS["unshare"], "--net", "--uts"]
MOUNT_SYS = "mount -t sysfs sysfs /sys"
# Left to itself, MPICH finds that the hosts share a kernel, and bypasses the link.
OVER_TCP = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": LINK, "FI_PROVIDER": "tcp"}


def why_unavailable():
    """What keeps `two_hosts` from working here, or None."""
    if os.geteuid():
        return "network namespaces need root"
    if not all(TOOLS.values()):
        return "iproute2 or util-linux is not installed"
    if not (launching.MPIEXEC and Path(launching.MPIEXEC).with_name("hydra_pmi_proxy").exists()):
        return "no MPICH launcher"
    probe = [*UNSHARE, "--mount", "sh", "-c", f"{MOUNT_SYS} && {TOOLS['ip']} link add type veth"]
    if subprocess.run(probe, capture_output=True).returncode:
        return "this machine does not allow network namespaces with veth"
    return None


@dataclass(frozen=True)
class Host:
    address: str
    holder: int  # the id of the process that keeps the namespaces alive

    @property
    def enter(self):
        """The prefix that runs a command on this host. MPI finds the link in a /sys of its own."""
        join = [TOOLS["nsenter"], f"--target={self.holder}", "--net", "--uts"]
        return [*join, TOOLS["unshare"], "--mount", "sh", "-c", f'{MOUNT_SYS} && exec "$@"', "sh"]

    def call(self, tool, arguments):
        command = [*self.enter, TOOLS[tool], *arguments.split()]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def link(self):
        return json.loads(self.call("ip", f"-json -stats link show {LINK}"))[0]


@dataclass(frozen=True)
class Hosts:
    hosts: list[Host]
    folder: Path

    def run(self, *args, processes_each=1, **options):
        """`hpctensor ARGS` across the hosts. The options are those of `launching.run`."""
        return launching.run(*args, **self._launch(processes_each, **options))

    def python(self, *args, processes_each=1, **options):
        """`python ARGS` across the hosts. The options are those of `launching.python`."""
        return launching.python(*args, **self._launch(processes_each, **options))

    def bytes_sent(self):
        """By each host over the link so far, headers included."""
        return [host.link()["stats64"]["tx"]["bytes"] for host in self.hosts]

    def _launch(self, each, env=None, **options):
        slots = ",".join(f"{host.address}:{each}" for host in self.hosts)
        mpiexec = [launching.MPIEXEC, "-launcher", "ssh", "-launcher-exec", str(self._ssh())]
        command = shlex.join([*self.hosts[0].enter, *mpiexec, "-iface", LINK, "-hosts", slots])
        processes, settings = each * len(self.hosts), dict(OVER_TCP)
        if processes > len(os.sched_getaffinity(0)):
            # Neither host can tell that the other uses the same cores.
            settings["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
        launcher = self._script("mpiexec", f'exec {command} "$@"')
        return {
            "processes": processes,
            "launcher": launcher,
            "env": settings | (env or {}),
        } | options

    def _ssh(self):
        """Stands in for ssh: `ssh [-options] ADDRESS COMMAND...`."""
        return self._script(
            "ssh",
            'while [ "${1#-}" != "$1" ]; do shift; done',
            'address=$1; shift; case "$address" in',
            *(f'{h.address}) exec {shlex.join(h.enter)} sh -c "exec $*";;' for h in self.hosts),
            "esac; exit 255",
        )

    def _script(self, name, *lines):
        path = self.folder / name
        path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        path.chmod(0o700)
        return path


@contextlib.contextmanager
def _host(name, address):
    """The namespaces have no names, and their holder ends when its stdin closes. So nothing is
    left behind, even if this process is killed."""
    script = f"hostname {name} && echo ready && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*UNSHARE, "sh", "-c", script], **pipes) as holder:
        if not holder.stdout.readline():
            raise RuntimeError(f"could not make the namespaces of {name}")
        yield Host(address, holder.pid)


def _await_link(host):
    """The kernel may take a second to report the link as running, and until then MPI shuns it."""
    deadline = time.monotonic() + 10
    while host.link()["operstate"] != "UP":
        if time.monotonic() > deadline:
            raise RuntimeError(f"the link of {host.address} did not come up")
        time.sleep(0.05)


@contextlib.contextmanager
def two_hosts(rate=None):
    """`rate` limits each direction of the link, in tc's units: "100mbit", or bits a second."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _host("host0", ADDRESSES[0]) as first,
        _host("host1", ADDRESSES[1]) as second,
    ):
        first.call("ip", f"link add {LINK} type veth peer name {LINK} netns {second.holder}")
        for host in (first, second):
            host.call("ip", f"address add {host.address}/24 dev {LINK}")
            host.call("ip", "link set lo up")
            host.call("ip", f"link set {LINK} up")
            if rate:
                # The queue is long, since a dropped packet would stall TCP.
                bucket = f"rate {rate} burst {BURST_BYTES} limit 64mb"
                host.call("tc", f"qdisc add dev {LINK} root tbf {bucket}")
        _await_link(first)
        _await_link(second)
        yield Hosts([first, second], Path(folder))
