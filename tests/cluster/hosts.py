"""Three hosts on this machine, each with its own name, network, and caches of the shared folders.

    .tools/bin/python tests/cluster/hosts.py COMMAND...

That runs the command on host1, in $SHARED. There `mpirun -n 3 ...` starts a rank on each host, `on host2 ...`
runs a command on another host, and `on server ...` runs one past every cache.

A folder has the same path everywhere. The process that makes the cluster is the file server, and sees what is
really in the folder. A host sees the folder through a mount of its own.

$SHARED       Locks reach all hosts. But bindfs drops a host's record locks when any process there closes
              the file, so only NFS tests a job that relies on them.
$LOCAL_LOCKS  Locks reach one host only, as with Lustre's `localflock` or NFS's `nolock`.
$UNSHARED     Each host has a different folder under this path.

It needs root, Open MPI, and what setup.sh installs. The mounts are bindfs, unless GPUWRITE_NFS names a
version of NFS; nfs.sh sets that, in a virtual machine that has a server.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

HOSTS = ("host1", "host2", "host3")
NFS_VERSION = os.environ.get("GPUWRITE_NFS")
# NFS's defaults let a host trust a name, a missing name or a size for this long.
CACHE_SECONDS = 60
# These addresses exist only in the cluster's own network namespaces.
ADDRESSES = {"server": "10.0.0.254", **{host: f"10.0.0.{n}" for n, host in enumerate(HOSTS, 1)}}


def require(*tools):
    if os.geteuid() != 0:
        raise RuntimeError("making hosts needs root, for namespaces and mounts")
    for tool in tools:
        if not shutil.which(tool):
            raise RuntimeError(f"{tool} is missing: run tests/cluster/setup.sh")


def uts_namespace(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/uts")


class Machine:
    """A set of namespaces. A shell keeps them alive until its input closes, so they end with this process."""

    def __init__(self, name):
        namespaces = ["--net", "--uts", "--ipc", "--mount"]
        self.shell = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-e"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.enter = ["nsenter", f"--target={self.shell.pid}", *namespaces]
        self.configure(f"hostname {name}", "ip link set lo up")
        self.namespace = uts_namespace(self.shell.pid)

    def configure(self, *lines):
        print(*lines, "echo done", sep="\n", file=self.shell.stdin, flush=True)
        if self.shell.stdout.readline() != "done\n":
            raise RuntimeError(f"setting up a host failed in: {'; '.join(lines)}")

    def stop(self):
        """Kills what is still running in these namespaces, all of which we have started."""
        for pid in filter(str.isdigit, os.listdir("/proc")):
            if uts_namespace(pid) == self.namespace:
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
        self.shell.communicate()


class Cluster(ExitStack):
    def __init__(self):
        super().__init__()
        require("ip", "unshare", "nsenter", "mpirun", "mount.nfs" if NFS_VERSION else "bindfs")
        with ExitStack() as undo:
            self.base = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="gpuwrite-hosts-")))
            self.shared = self.base / "shared"
            self.local_locks = self.base / "local-locks"
            self.unshared = self.base / "unshared"
            for folder in self.shared, self.local_locks, self.unshared, self.base / "bin":
                folder.mkdir()
            self.machines = {}
            for name in ADDRESSES:
                self.machines[name] = Machine(name)
                undo.callback(self.machines[name].stop)
            self.connect()
            self.share()
            self.write_commands()
            self.push(undo.pop_all())

    def connect(self):
        names = self.base / "hosts"
        lines = ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in ADDRESSES.items())]
        names.write_text("\n".join(lines) + "\n")
        server = self.machines["server"]
        server.configure("ip link add eth0 type bridge")
        for host in HOSTS:
            server.configure(
                f"ip link add {host} type veth peer name eth0 netns {self.machines[host].shell.pid}",
                f"ip link set {host} master eth0 up",
            )
        for name, machine in self.machines.items():
            machine.configure(
                f"ip address add {ADDRESSES[name]}/24 dev eth0",
                "ip link set eth0 up",
                f"mount --bind {names} /etc/hosts",
                "mount -t tmpfs tmpfs /dev/shm",
            )

    def share(self):
        for host in HOSTS:
            self.own_folder(host).mkdir()
            self.machines[host].configure(f"mount --bind {self.own_folder(host)} {self.unshared}")
        if NFS_VERSION:
            self.share_by_nfs()
        else:
            self.share_by_bindfs()

    def share_by_bindfs(self):
        caches = ",".join(f"{cache}_timeout={CACHE_SECONDS}" for cache in ("attr", "entry", "negative"))
        for host in HOSTS:
            for folder, forwarding in (self.shared, "enable"), (self.local_locks, "disable"):
                bindfs = f"bindfs -f --multithreaded --{forwarding}-lock-forwarding -o {caches}"
                self.machines[host].configure(
                    f"setpriv --pdeathsig KILL {bindfs} {folder} {folder} &",
                    f"until findmnt {folder} >/dev/null; do kill -0 $!; sleep 0.02; done",
                )

    def share_by_nfs(self):
        """Shares the folders by NFS. The mounts have the default options, except for the reach of locks."""
        for machine in self.machines.values():
            machine.configure(
                "mount -t tmpfs tmpfs /run",
                "mount -t tmpfs tmpfs /var/lib/nfs",
                "mkdir /run/rpcbind /var/lib/nfs/sm /var/lib/nfs/sm.bak",
                "touch /var/lib/nfs/etab",
                "rpcbind",
                "rpc.statd --no-notify",
            )
        exports = "rw,no_root_squash,no_subtree_check"
        self.machines["server"].configure(
            "mount -t nfsd nfsd /proc/fs/nfsd",
            # Version 4 reaches an export only from an exported root.
            f"exportfs -i -o {exports},fsid=0 10.0.0.0/24:{self.base}",
            "rpc.mountd",
            # A new server grants no locks during its grace period, which cannot be shorter than this.
            "rpc.nfsd --grace-time 10 4",
            "until grep -q Y /proc/fs/nfsd/v4_end_grace; do sleep 0.5; done",
            "echo Y >/proc/fs/lockd/nlm_end_grace",
        )
        # Version 4 ignores `local_lock`, so that folder is always mounted with version 3.
        for folder, version, local in (self.shared, NFS_VERSION, "none"), (self.local_locks, "3", "all"):
            exported = folder if version == "3" else f"/{folder.name}"
            options = f"vers={version},local_lock={local},nosharecache"
            for host in HOSTS:
                self.machines[host].configure(f"mount -t nfs -o {options} server:{exported} {folder}")

    def own_folder(self, host):
        """Returns the path at which the server sees the contents of `host`'s unshared folder."""
        return self.base / f"disk-of-{host}"

    def write_commands(self):
        cases = [f"{name}) enter='{shlex.join(machine.enter)}' ;;" for name, machine in self.machines.items()]
        scripts = {
            # The working folder is looked up again, so that it is seen through the host's mounts.
            "on": ["case $1 in", *cases, "*) exit 2 ;;", "esac", "shift", 'exec $enter env -C "$PWD" "$@"'],
            # Open MPI starts its daemons with this, in place of ssh.
            "remote-shell": ["host=$1", "shift", 'cd / && exec "${0%/*}/on" "$host" sh -c "$*"'],
        }
        for name, lines in scripts.items():
            script = self.base / "bin" / name
            script.write_text("\n".join(["#!/bin/sh", *lines, ""]))
            script.chmod(0o755)
        (self.base / "hostfile").write_text("".join(f"{host} slots=8\n" for host in HOSTS))

    @property
    def environment(self):
        """Returns the environment variables that commands on the hosts need."""
        open_mpi = {
            "plm_rsh_agent": self.base / "bin/remote-shell",
            "plm_rsh_no_tree_spawn": 1,
            "orte_default_hostfile": self.base / "hostfile",
            "orte_tmpdir_base": "/dev/shm",
            "rmaps_base_mapping_policy": "node",
            "pml": "ob1",
            "btl": "self,vader,tcp",
            # Each host believes that it has all cores to itself.
            "hwloc_base_binding_policy": "none",
            "mpi_yield_when_idle": 1,
            # This component shares the topology through a mapping that only one daemon of a machine can have.
            "rtc": "^hwloc",
        }
        return {
            **{f"OMPI_MCA_{name}": str(value) for name, value in open_mpi.items()},
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "PATH": f"{self.base / 'bin'}:{os.environ['PATH']}",
            "SHARED": str(self.shared),
            "LOCAL_LOCKS": str(self.local_locks),
            "UNSHARED": str(self.unshared),
        }

    def on(self, host):
        """Returns the start of a command line that runs on `host`."""
        return [str(self.base / "bin/on"), host]

    def mpirun(self, hosts=HOSTS):
        """Returns a launcher that deals the ranks out to `hosts` in turn."""
        return [*self.on(hosts[0]), "mpirun", "--host", ",".join(f"{host}:8" for host in hosts)]


def main(command):
    if not command:
        return __doc__
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with Cluster() as cluster:
        environment = {**os.environ, **cluster.environment}
        return subprocess.call([*cluster.on(HOSTS[0]), *command], cwd=cluster.shared, env=environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
