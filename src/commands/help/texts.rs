//! What `--help` says below each command's options. A man page has the same text as its description.

use crate::ledger::jobs::KEPT_DAYS;

pub const TFGPU: &str = "\
A container asks for a GPU with an annotation, and any other program with tfgpu run.
tfgpu chooses a GPU that has room, and records the share as a lease until the work ends.

Examples:
  podman run --annotation tfgpu.fraction=0.25 IMAGE
  docker run --annotation tfgpu.memory=8GiB IMAGE
  tfgpu run --fraction 0.25 --wait 2h -- python train.py
  tfgpu submit --memory 8GiB --each seed=1..5 -- python train.py --seed {seed}
  tfgpu status

Exit codes:
  0  The command succeeded.
  1  The host is at fault: its driver, its ledger or its config file.
  2  The request or the command line is invalid.
  3  There is no room, on the GPUs or in your quota.

A package puts the manual in /usr/share/doc/tfgpu/docs. Start with researchers.md or admins.md.";

pub const STATUS: &str = "\
A lease is the record of a share that has been granted. The columns for a GPU are:
  CAPACITY  The memory that programs can use.
  PROMISED  The sum of the shares that leases hold.
  USED      The memory that is in use now, inside or outside tfgpu.
  ROOM      The memory that is neither promised nor used, which a new share can have.
  BUSY      The part of the time in which the GPU computes.

Examples:
  tfgpu status --mine
  tfgpu status --hosts gpu1,gpu2";

pub const TOP: &str = "\
The arrow keys scroll, and Tab goes to the outsiders, the queue and the GPUs.
Enter shows the details of a job, l shows its log, and x stops it once you have confirmed.
With s you sort, with m you see only your own work, and with q you quit.

Example:
  tfgpu top --hosts gpu1,gpu2";

pub const REPORT: &str = "\
The page needs no other file, and runs no script. tfgpu-report.timer can keep it up to date.

Example:
  tfgpu report --since 2027-01-01 --until 2027-01-31 --output january.html";

pub const RUN: &str = "\
tfgpu takes a share of a GPU, and then becomes the command, so the exit code is the command's.
The share is held until the command and all that it started have ended.
If there is no room, tfgpu exits with code 3, unless --wait lets the job queue.

Each request flag is also an annotation. For example, --memory 8GiB is tfgpu.memory=8GiB.

Examples:
  tfgpu run --fraction 0.25 -- python train.py
  tfgpu run --count 4 --wait 2h -- podman run --rm IMAGE python ddp.py";

pub const SHELL: &str = "\
With no request, the shell holds nothing. Each CUDA program in it takes a lease as it starts CUDA,
sees one GPU, and has a share that grows. TFGPU_REQUEST=count=4 in front of one asks for more.
With a request, the shell holds that share until it ends, and all its programs use it.

Examples:
  tfgpu shell
  tfgpu shell --memory 16GiB --wait 1h";

pub const EXEC: &str = "\
The command gets the job's GPUs, and its memory counts towards the job's share.
It keeps your directory and environment. For a container, use podman exec or docker exec.

Example:
  tfgpu exec train.py -- nvidia-smi";

pub const SUBMIT: &str = "\
A job waits for as long as it takes, through a logout or a reboot, and then runs in this directory
with this environment. With several --each, there is one job for each combination of their values.

The command of --notify gets a line that says how it went, on standard input and in $TFGPU_MESSAGE.

Examples:
  tfgpu submit --memory 8G --name sweep --each lr=0.1,0.01 --retry 2 -- python train.py --lr {lr}
  tfgpu submit --memory 4G --name eval --after sweep -- python eval.py";

pub fn jobs() -> String {
    format!(
        "\
A job's outcome is ok, failed, out-of-memory, timed-out, stopped, skipped or lost.
Its record and its output are kept for at least {KEPT_DAYS} days after it has ended.

Examples:
  tfgpu jobs sweep
  tfgpu jobs 215f"
    )
}

pub const RERUN: &str = "\
A job keeps its ID, command, directory and environment, and its output is added to its log.
The jobs that were skipped because it had failed are queued again too.

Example:
  tfgpu rerun --name 'sweep*' --failed --memory 16G";

pub const LOGS: &str = "\
The output is in ~/.local/state/tfgpu/jobs/ID/output. Its last line says how the job ended.

Example:
  tfgpu logs --follow 215f";

pub const WAIT: &str = "\
Only your own jobs from submit or run --detach record an exit code.
For any other work, this command exits with code 1 when the work ends.

Example:
  tfgpu wait sweep f1c4";

pub const STOP: &str = "\
You can stop your own work, and root can stop anyone's. A job's main processes get SIGTERM,
and whatever outlasts the grace period is killed. A container is stopped through Docker or Podman.

Examples:
  tfgpu stop 215f
  tfgpu stop sweep --reason 'wrong data set'
  sudo tfgpu stop --user alice --name 'test*' --dry-run";

pub const CHANGE: &str = "\
A running share grows only if there is room, and never shrinks below what it uses.
A waiting job keeps its place, unless it asks for more while other users wait behind it.

Examples:
  tfgpu change train.py --memory 24GiB
  tfgpu change 215f --memory 4GiB --up-to all";

pub const EXTEND: &str = "\
You can extend your own work, up to the host's reclaim.max_time. Root can extend anyone's beyond that.
With forever, root frees the work of its time limit and of the host's rules, as a model server needs.

Examples:
  tfgpu extend 215f 2h
  sudo tfgpu extend 215f forever";

pub const HISTORY: &str = "\
History is recorded by the monitor, so this command fails on a host where that has never run.

Examples:
  tfgpu history --user alice --since 30d
  tfgpu history 215f";

pub const USAGE: &str = "\
A GPU-hour is a whole GPU for one hour, or a quarter of one for four hours.
The figures are recorded by the monitor.

Examples:
  tfgpu usage --since 90d --by user --csv
  tfgpu usage --since 2026-11-01 --until 2026-11-30 --by group --hosts gpu1,gpu2";

pub const EXPLAIN: &str = "\
It reserves nothing, and exits with code 3 if the request would be refused for lack of room.

Example:
  tfgpu explain --memory 40GiB";

pub const INSTALL: &str = "\
It keeps your other settings, changes all files or none, and can be run again at any time.
It starts the monitor, reloads Docker, and runs the self-test that turns the capping library on.
It restarts no engine, but prints any command that is left for you.

With logins, each CUDA program that a user starts gets a lease by itself.
With slurm, each of Slurm's jobs is held to its shards. These two are done only if you name them.

Examples:
  tfgpu install --dry-run
  sudo tfgpu install logins
  sudo tfgpu install podman docker";

pub const UNINSTALL: &str = "\
It restores the files that tfgpu install changed. While running containers depend on tfgpu,
it changes nothing, because their engine could no longer stop them.";

pub const PREPARE: &str = "\
Rootless containers cannot create these for themselves. tfgpu-nodes.service runs this command
at boot. Run it as root after you upgrade the driver or create MIG devices.";

pub const DOCTOR: &str = "\
Each check is reported as ok, warn or FAIL, with a remedy. The exit code is 1 if one fails.
Run it as root to check the engines' daemons, and as a user to check that user's access.";

pub const SELFTEST: &str = "\
It takes one ordinary lease at a time, of about 2.5GiB, so it is safe on a busy host.
The exit code is 0 only if CUDA really ran and no step failed.
With --renew, which tfgpu install and the boot run for you, it is 1 if a proof is still missing.

Examples:
  sudo tfgpu selftest --save
  tfgpu selftest -- ~/venv/bin/python";

pub const MONITOR: &str = "\
tfgpu-monitor.service normally runs it. It stops work only if the
request has a time limit, or the config file has reclaim settings.

Example:
  sudo tfgpu monitor --once --dry-run";

pub const CORDON: &str = "\
Work that is already running continues. The cordon lasts across reboots, until tfgpu uncordon.
Until the time that --at gives, work still starts if its time limit ends before that.

Examples:
  sudo tfgpu cordon 3 --reason 'fan is failing'
  sudo tfgpu cordon --all --at 3d --reason 'new driver'";

pub const UNCORDON: &str = "\
It also makes tfgpu try a GPU again that has hung NVML, or on which a hard limit has failed.";

pub const RESERVE: &str = "\
Other users' work on these GPUs continues, but they get no new share there.
The GPUs do not count towards their holder's quota.

Examples:
  sudo tfgpu reserve 0-3 --for @vision --until 3d
  sudo tfgpu reserve 4 --for alice --from 7d --until 10d";

pub const RELEASE: &str = "\
It only removes the record, and signals no process. To end running work, use tfgpu stop.
You can release your own jobs and rootless containers, and root can release anything.";
