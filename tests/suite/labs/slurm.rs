//! `tfgpu install slurm`, under a real Slurm with one node.

use crate::support::cap::client;
use crate::support::engines::*;
use crate::support::*;
use std::process::Command;

const CONFIG: &str = "ClusterName=lab
SlurmctldHost=localhost(127.0.0.2)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu,shard
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
TaskProlog=/opt/site-prolog
NodeName=node1 NodeAddr=127.0.0.2 NodeHostname=localhost CPUs=8 Gres=gpu:2,shard:16
PartitionName=all Nodes=ALL Default=YES
";
const SITES_PROLOG: &str = "#!/bin/sh
[ -z \"$REFUSE\" ] || exit 7
echo export SITE=yes
echo export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/opt/site/lib
";

struct Node {
    host: Host,
    _daemons: [Background; 2],
}

/// `shards` is the line of `gres.conf`, in which `DEV` stands for the directory of the device nodes.
fn node(shards: &str) -> Node {
    let host = Host::installed(2).playing_cuda();
    host.configure_monitor(
        "enforce = 'library'\nquota.default = 0.1\nreclaim.max_time = '1s'\nreclaim.notice = 0",
    );
    host.open_ledger_to_all();
    host.doctor().run();
    systemd::install_tool("slurm");
    for program in ["slurmctld", "slurmd", "slurmstepd"] {
        std::os::unix::fs::symlink(format!("{program}-wlm"), format!("/usr/sbin/{program}"))
            .unwrap();
    }
    // With only 127.0.0.1, Slurm can resolve no address.
    command("ip addr add 127.0.0.2/8 dev lo").ok();
    command("mkdir /run/slurmctld /run/slurmd").ok();
    write("/etc/slurm/slurm.conf", CONFIG);
    let gres = format!("Name=gpu File=DEV/nvidia[0-1]\n{shards}\n");
    write(
        "/etc/slurm/gres.conf",
        gres.replace("DEV", host.path("driver/dev").to_str().unwrap()),
    );
    write_program("/opt/site-prolog", SITES_PROLOG);
    command("install").arg(client()).arg("/usr/bin/client").ok();
    assert_has(
        &command("/usr/bin/tfgpu install slurm").ok(),
        "scontrol reconfigure",
    );

    let daemons = ["/usr/sbin/slurmctld -D", "/usr/sbin/slurmd -D -N node1"]
        .map(|words| command(words).start(""));
    until("the node is idle", is_idle);
    Node {
        host,
        _daemons: daemons,
    }
}

fn is_idle() -> bool {
    command("sinfo -h -o %t").run().stdout == "idle\n"
}

impl Node {
    fn ann(&self, program: &str, words: &str) -> Command {
        let ann = add_user("ann");
        let mut command = as_user(&ann, program);
        command
            .words(words)
            .current_dir(ann.dir)
            .env("LD_LIBRARY_PATH", &self.host.nvml_folder);
        command
    }

    fn srun(&self, flags: &str, script: &str) -> Command {
        let mut srun = self.ann("srun", flags);
        srun.args(["sh", "-c", script]);
        srun
    }
}

#[test]
#[ignore = "needs root and Slurm"]
fn two_shards_of_eight_are_a_quarter_for_all_of_a_jobs_tasks_together() {
    isolated(|| {
        let node = node("Name=shard Count=16");
        let host = &node.host;
        // That keeps tfgpu's own users off Slurm's GPUs.
        host.tfgpu("cordon --all").ok();
        let _monitor = host.monitor();
        let steps = "srun -n2 client gpu=0 take=12000 'until [ -e done ]; do sleep .1; done'";
        let mut sbatch = node.ann("sbatch", "--parsable -n2 --gres=shard:2 -o log --wrap");
        let job = sbatch
            .arg(format!("printenv SITE LD_LIBRARY_PATH; {steps}"))
            .ok();
        let name = format!("slurm-{}", job.trim());

        let log = || std::fs::read_to_string(scratch("ann/log")).unwrap_or_default();
        until("both have asked", || log().matches("12000: ").count() == 2);
        assert_has(&log(), "12000: granted");
        assert_has(&log(), "12000: refused");
        assert!(log().starts_with("yes\n"), "{}", log());
        assert_has(&log(), ":/opt/site/lib\n");
        let [lease] = &host.leases()[..] else {
            panic!("{:?}", host.leases())
        };
        assert_eq!(
            [&lease["name"], &lease["user"], &lease["limit"]],
            [name.as_str(), "ann", "capped"]
        );
        assert_eq!(lease["gpus"][0]["share_bytes"], QUARTER_MIB * MIB);
        assert_has(
            &tfgpu_as("ann", &format!("change {name} --memory 40G"))
                .run()
                .fails(),
            "Slurm has set the size",
        );

        // The host's time limit does not end it.
        host.await_samples(20);
        assert_eq!(host.lease_names(), [name.as_str()]);
        write(scratch("ann/done"), "");
        assert_eq!(host.await_end(&name, "finished")["user"], "ann");
        assert_eq!(host.history().len(), 1);
        assert!(host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and Slurm"]
fn the_tasks_of_a_bare_srun_share_one_lease_which_ends_when_it_is_cancelled() {
    isolated(|| {
        let node = node(
            "NodeName=node[1-9] Name=shard Count=16 File=DEV/nvidia[0-1]\nNodeName=other Name=shard Count=64 File=/dev/null",
        );
        let script = "echo $TFGPU_LEASE $TFGPU_MEMORY_MIB; exec sleep 600";
        let tasks = node.srun("-n4 --gres=shard:4", script).start("");
        until("all have started", || tasks.stdout().lines().count() == 4);
        let [lease] = &node.host.leases()[..] else {
            panic!("{}", tasks.stdout())
        };
        let line = format!("{} {}\n", lease["id"].as_str().unwrap(), 2 * QUARTER_MIB);
        assert_eq!(tasks.stdout(), line.repeat(4));
        node.ann("scancel", "--me").ok();
        until("the lease has ended", || node.host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and Slurm"]
fn other_jobs_are_left_as_they_are_and_a_fault_drains_no_node() {
    isolated(|| {
        let node = node("Name=shard Count=16");
        let host = &node.host;
        let look = "echo $SITE ${TFGPU_LEASE-none}; tfgpu status | grep slurm- || true";
        assert_eq!(node.srun("", look).ok(), "yes none\n");
        let whole = node.srun("--gres=gpu:1", look).ok();
        assert!(
            whole.starts_with("yes none\n") && whole.contains(" whole "),
            "{whole}"
        );

        // From release 26.11 Slurm sets this itself.
        let mut limited = node.srun("--gres=shard:2", look);
        let limited = limited
            .env("SLURM_SHARD_MEM_PER_GPU", "0000:10:00.0=20000M")
            .ok();
        assert!(
            limited.starts_with("yes none\n") && limited.contains(" hard "),
            "{limited}"
        );

        // A whole GPU is the job's to divide, and a share is not.
        host.configure("enforce = 'library'");
        let divide = "tfgpu run --fraction 0.25 printenv TFGPU_MEMORY_MIB";
        assert_eq!(
            node.srun("--gres=gpu:1", divide).ok(),
            format!("{QUARTER_MIB}\n")
        );
        assert_has(
            &node.srun("--gres=shard:1", divide).run().fails(),
            "has its share already",
        );

        let too_much = format!("tfgpu run --memory 900G true; {look}");
        let said = node.srun("--gres=gpu:1", &too_much).run().stdout;
        assert_has(&said, " whole ");

        // A job that a share submits does not inherit the share's limit.
        let given = node.srun("--gres=shard:1", "env").ok();
        let inherited = given.lines().flat_map(|line| line.split_once('='));
        let mut child = node.srun("--gres=gpu:1", "env | grep ^TFGPU_ || true");
        child.envs(inherited.filter(|(name, _)| name.starts_with("TFGPU_")));
        assert_eq!(child.ok(), "");

        let refused = node
            .srun("--gres=shard:1", "echo ran")
            .env("REFUSE", "1")
            .run();
        assert!(!refused.fails().contains("ran\n"));
        host.configure("policy = 'bogus'");
        let said = node.srun("--gres=shard:1", "echo ran").ok();
        assert_has(&said, "no lease and no limit, because of a fault");
        assert!(said.ends_with("ran\n"), "{said}");
        host.configure("enforce = 'require'");
        assert_has(
            &node.srun("--gres=shard:1", "true").run().fails(),
            "as this host requires",
        );
        std::fs::remove_file("/usr/bin/tfgpu").unwrap();
        assert_eq!(node.srun("--gres=shard:1", "echo $SITE").ok(), "yes\n");
        until("the node is idle", is_idle);
    });
}
