"""A real SLURM cluster of two nodes, in a network namespace that has only a loopback device."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from launching import BIN, ENVIRONMENT

PATH = os.pathsep.join([str(BIN), ENVIRONMENT["PATH"], "/usr/sbin", "/sbin"])
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter")
NODES = ("node1", "node2")
CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
MailProg=/bin/true
ReturnToService=2
KillWait=20
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=16
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=16
PartitionName=test Nodes=ALL Default=YES State=UP
"""
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")


def obstacle():
    """Why no cluster can run here, or None."""
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
        return f"SLURM's tests need {', '.join(missing)}"
    if os.geteuid():
        return "SLURM's daemons need root"
    if subprocess.run(["unshare", "--net", "true"], env={"PATH": PATH}).returncode:
        return "network namespaces are not allowed here"
    return None


def poll(condition, describe=str, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(describe())
        time.sleep(0.1)
    return value


class Cluster:
    def __init__(self, folder, namespace):
        self.folder = folder
        self.enter = ["nsenter", f"--net={namespace}"]
        # The settings of a real cluster, or of a job that runs these tests, must not reach it.
        foreign = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_", "SCONTROL_")
        self.environment = {
            **{name: value for name, value in ENVIRONMENT.items() if not name.startswith(foreign)},
            "PATH": PATH,
            "SLURM_CONF": str(folder / "slurm.conf"),
            # The nodes claim more cores than there are.
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }

    def run(self, *command, check=True, env=None, cwd=None):
        done = subprocess.run(
            [*self.enter, *map(str, command)],
            env=self.environment | (env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def submit(self, *args, **options):
        return self.run("sbatch", "--parsable", *args, **options).stdout.strip()

    def show(self, job, field):
        """A field of squeue, for the job or for each of an array's."""
        listing = "squeue", "--noheader", "--states=all", "--array", f"--jobs={job}"
        return self.run(*listing, f"--Format={field}:100").stdout.split()

    def wait(self, job, states=ENDED):
        def reached():
            found = self.show(job, "State")
            return all(state in (*states, *ENDED) for state in found) and found

        return poll(reached, self.logs)

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()}" for log in self.folder.glob("*.log"))

    @contextlib.contextmanager
    def daemon(self, name, *command):
        with open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen(
                [*self.enter, *command],
                env=self.environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
            process.wait()

    def cancel_jobs(self):
        if jobs := self.run("squeue", "--noheader", "--format=%i").stdout.split():
            self.run("scancel", *jobs, check=False)
            poll(lambda: not self.run("squeue", "--noheader").stdout, self.logs)


@contextlib.contextmanager
def network_namespace():
    """The path of a new namespace. It has no name, so it goes with its last process."""
    holder = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(holder, env={"PATH": PATH}, **pipes) as process:
        assert process.stdout.readline()
        path = f"/proc/{process.pid}/ns/net"
        identity = os.readlink(path)
        assert identity != os.readlink("/proc/self/ns/net")
        try:
            yield path
        finally:
            # Job steps detach from slurmd. Whatever is in this namespace was started here.
            for link in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError):
                    if os.readlink(link / "ns/net") == identity:
                        os.kill(int(link.name), signal.SIGKILL)


@contextlib.contextmanager
def running_cluster():
    with contextlib.ExitStack() as stack:
        # Not pytest's folder: a socket's path must be short, and munge wants it open to all.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        folder.chmod(0o755)
        for name in ("state", *NODES):
            (folder / name).mkdir()
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 needs systemd

        cluster = Cluster(folder, stack.enter_context(network_namespace()))
        cluster.run("ip", "link", "set", "lo", "up")
        # getaddrinfo finds nothing on a host whose only address is 127.0.0.1.
        cluster.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")

        cluster.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = "munged", "--foreground", f"--socket={folder}/munge.socket", *files
        stack.enter_context(cluster.daemon("munged", *munged))
        poll((folder / "munge.socket").exists, cluster.logs, 20)

        stack.enter_context(cluster.daemon("slurmctld", "slurmctld", "-D", "-c"))
        for node in NODES:
            stack.enter_context(cluster.daemon(node, "slurmd", "-D", "-N", node))
        states = "sinfo", "--noheader", "--Node", "--format=%T"
        idle = ["idle"] * len(NODES)
        poll(lambda: cluster.run(*states, check=False).stdout.split() == idle, cluster.logs, 30)
        yield cluster
