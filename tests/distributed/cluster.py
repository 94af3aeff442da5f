"""Two Slurm nodes of four GPUs each, on one machine and in a network that has only loopback. Needs root.

python -m tests.distributed.cluster COMMAND...     # runs a command, such as sbatch --wait, on a new cluster
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.toy import CHECKOUT

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=7001 CPUs=32 Gres=gpu:4
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=7002 CPUs=32 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
"""
# Slurm wants a device file for each GPU, and a second address, as glibc resolves no names with 127.0.0.1 alone.
START = """
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount --bind hosts /etc/hosts
mkdir state node1 node2
for number in 0 1 2 3; do mknod gpu$number c 195 $number; done
slurmctld
slurmd -N node1
slurmd -N node2
echo started
while sleep 1000; do :; done
"""


def can_start():
    return os.geteuid() == 0 and all(map(shutil.which, PROGRAMS))


class Cluster:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        folder, host = Path(self._folder.name), os.uname().nodename
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, host=host))
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
        (folder / "hosts").write_text(f"127.0.0.1 {host} localhost node1 node2\n")
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._namespaces = subprocess.Popen(
            ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", START],
            cwd=folder,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
        )
        assert self._namespaces.stdout.readline() == b"started\n"
        self.wait_for(lambda: self.run("sinfo", "--noheader", "--format=%D %t") == "2 idle\n")

    def command(self, *words):
        """The words that run a command inside the cluster, in the checkout."""
        spaces = f"/proc/{self._namespaces.pid}/ns"
        inside = [f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        return ["nsenter", *inside, "env", f"--chdir={CHECKOUT}", *variables, *map(str, words)]

    def run(self, *words, status=0):
        done = subprocess.run(
            self.command(*words), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=280
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def wait_for(self, condition, seconds=200):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, Path(self._folder.name, "controller.log").read_text()
            time.sleep(0.1)

    def close(self):
        self._namespaces.kill()
        self._namespaces.wait()
        self._folder.cleanup()


if __name__ == "__main__":
    with closing(Cluster()) as cluster:
        sys.exit(subprocess.call(cluster.command(*sys.argv[1:])))
