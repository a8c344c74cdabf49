//! What `tfgpu install slurm` does to `slurm.conf`.

use crate::support::*;

const CONFIG: &str = "root/etc/slurm/slurm.conf";
const SCRIPT: &str = "root/etc/slurm/tfgpu-task-prolog";
const OURS: &str = "TaskProlog=/etc/slurm/tfgpu-task-prolog\n";

fn change(host: &Host, verb: &str) -> Outcome {
    host.tfgpu(verb)
        .words("slurm --root")
        .arg(host.path("root"))
        .env_remove("SLURM_CONF")
        .run()
}

#[test]
fn the_sites_prolog_is_kept_however_it_is_written_and_comes_back() {
    for (text, sites_own) in [
        ("ClusterName=a\n#TaskProlog=/old\n", None),
        ("TaskProlog=/opt/site\nClusterName=a\n", Some("'/opt/site'")),
        (
            "ClusterName=a\r\n  taskprolog = \"/opt/it's here\" # ours\r\n",
            Some(r"'/opt/it'\''s here'"),
        ),
    ] {
        let host = Host::new(1);
        write(host.path(CONFIG), text);
        change(&host, "install").ok();
        let [config, script] = [CONFIG, SCRIPT].map(|file| read(host.path(file)));
        assert!(config.ends_with(OURS), "{config}");
        let last = sites_own.map_or("fi".into(), |path| format!("exec {path}"));
        assert_eq!(script.lines().last().unwrap(), last);

        // The next node has been given the same slurm.conf.
        std::fs::remove_file(host.path(SCRIPT)).unwrap();
        change(&host, "install").ok();
        assert_eq!(
            [CONFIG, SCRIPT].map(|file| read(host.path(file))),
            [config, script]
        );

        change(&host, "uninstall").ok();
        assert_eq!(read(host.path(CONFIG)), text);
        assert!(!read(host.path(SCRIPT)).contains("task-prolog"));
    }
}

#[test]
fn a_prolog_is_found_in_an_included_file() {
    let host = Host::new(1);
    write(host.path(CONFIG), "Include scripts.conf\n");
    assert_has(
        &change(&host, "install").exits(exit::HOST_FAULT),
        "cannot find /etc/slurm/scripts.conf",
    );
    let included = host.path("root/etc/slurm/scripts.conf");
    write(&included, "TaskEpilog=/a TaskProlog=/opt/site\n");
    assert_has(
        &change(&host, "install").exits(exit::HOST_FAULT),
        "a line of its own",
    );
    assert!(!host.path(SCRIPT).exists());

    write(&included, "TaskProlog=/opt/site");
    change(&host, "install").ok();
    assert_eq!(read(host.path(CONFIG)), "Include scripts.conf\n");
    assert_eq!(
        read(included),
        format!("#Run by tfgpu-task-prolog: TaskProlog=/opt/site\n{OURS}")
    );
}
