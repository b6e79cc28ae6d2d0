#!/bin/bash
# A private SLURM cluster of two nodes, both on this machine, to rehearse on and to test with.
#
#   eval "$(bash loopback.sh start /tmp/cluster)"    # sets SLURM_CONF
#   asc-dist cv lcnn --slurm local
#   bash loopback.sh stop /tmp/cluster
#
# Needs: apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
# The daemons listen on loopback, on PORT (default 16817) and the two ports after it. Exits 77 where it can't work.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit "${2:-1}"
}

[[ $# == 2 && $1 =~ ^(start|stop)$ ]] || fail "Usage: $0 start|stop FOLDER" 2
home=$(realpath -m "$2")
[[ $home =~ ^[[:alnum:]/._-]{1,90}$ ]] || fail "SLURM's own folder needs a short, plain path, such as /tmp/cluster."
port=${PORT:-16817}
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin

# Prints a daemon's process id, unless that number has passed to another program.
pid_of() {
    local pid
    pid=$(cat "$home/$1.pid" 2>/dev/null) && grep -qsaF "$home/" "/proc/$pid/cmdline" && echo "$pid"
}

# Tries a command ten times a second, for up to 30 s.
eventually() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.1
    done
    return 1
}

gone() { ! pid_of "$1" >/dev/null; }
both_idle() { [[ $(sinfo --noheader --partition=main --states=idle --format=%D 2>/dev/null) == 2 ]]; }
no_jobs() { [[ -z $(squeue --noheader) ]]; }

configure() {
    local host=$1 address=$2
    cat >"$SLURM_CONF" <<END
ClusterName=loopback
SlurmctldHost=$host($address)
SlurmctldPort=$port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits for its old credential to expire, which is two minutes by default.
AuthInfo=socket=$home/munge.socket,cred_expire=5

StateSaveLocation=$home/state
SlurmdSpoolDir=$home/%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/%n.log
MailProg=/bin/true
TaskProlog=$home/use-cpu

# No cgroups and no accounting, and the nodes may claim more than the machine has.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2

SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu

NodeName=DEFAULT CPUs=16 RealMemory=128000 Gres=gpu:4
NodeName=node1 NodeHostname=$host NodeAddr=$address Port=$((port + 1))
NodeName=node2 NodeHostname=$host NodeAddr=$address Port=$((port + 2))

# A job in "urgent" preempts the others. SLURM requeues those of "main" and ends those of "spot".
PartitionName=DEFAULT Nodes=node1,node2 MaxTime=INFINITE
PartitionName=main Default=YES
PartitionName=spot PreemptMode=CANCEL
PartitionName=urgent PriorityTier=2 PreemptMode=OFF
END
    # Empty files stand in for GPUs, so that a profile that asks for some is accepted. Training uses the CPU.
    touch "$home"/gpu{0..3}
    echo "Name=gpu File=$home/gpu[0-3]" >"$home/gres.conf"
    printf '#!/bin/sh\necho export ACCELERATE_USE_CPU=true\n' >"$home/use-cpu"
    chmod +x "$home/use-cpu"
}

start() {
    local program address
    for program in munged mungekey slurmctld slurmd sbatch; do
        command -v $program >/dev/null || fail "$program is not installed." 77
    done
    # SLURM can be told to listen on the host name's address only, but not on one of our choice.
    address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') || true
    [[ $address == 127.* ]] || fail "The name $(hostname) must resolve to a loopback address in /etc/hosts." 77
    gone slurmctld || fail "The cluster in $home is already running."

    mkdir -p "$home"/{state,node1,node2}
    configure "$(hostname -s)" "$address"
    [[ -f $home/munge.key ]] || mungekey --create --keyfile="$home/munge.key"
    trap 'echo "The cluster did not start. Its logs are in $home." >&2; stop' EXIT
    # --force, because munged otherwise insists that every user can reach its socket.
    munged --force --origin="$address" --socket="$home/munge.socket" --key-file="$home/munge.key" \
        --pid-file="$home/munged.pid" --log-file="$home/munged.log" --seed-file="$home/munged.seed"
    slurmctld -c -f "$SLURM_CONF"
    slurmd -f "$SLURM_CONF" -N node1
    slurmd -f "$SLURM_CONF" -N node2
    eventually both_idle
    trap - EXIT
    echo "export SLURM_CONF=$SLURM_CONF"
}

stop() {
    local daemon pid
    if ! gone slurmctld; then # jobs first, or their processes would outlive the daemons
        scancel --user="$(id -un)" && eventually no_jobs || true
    fi
    for daemon in node1 node2 slurmctld munged; do
        if pid=$(pid_of $daemon); then
            kill "$pid"
            eventually gone $daemon || kill -KILL "$pid"
        fi
    done
}

"$1"
