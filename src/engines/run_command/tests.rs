use super::*;
use crate::testing::{lease_id, request};

fn words(line: &str) -> Vec<OsString> {
    line.split(' ').map(Into::into).collect()
}

/// The command with a `^` where tfgpu's flags go, or else what kind of job it is, or the refusal.
fn outcome(line: &str) -> String {
    let words = words(line);
    let command = match examine(&words) {
        Ok(Work::Container(command)) => command,
        Ok(Work::Job) => return "job".into(),
        Ok(Work::JobWithEngine) => return "warning".into(),
        Err(error) => return error.to_string(),
    };
    let changed = command.handing_over(&request("count=1"), &lease_id(), "ann");
    let ours = format!(
        "--annotation=tfgpu.count=1 --annotation=tfgpu.user=ann --annotation=tfgpu.lease={}",
        lease_id()
    );
    let line = changed.join(OsStr::new(" ")).into_string().unwrap();
    line.replace(&ours, "^").replace(" --runtime=tfgpu", "")
}

#[test]
fn an_engines_run_gets_the_request_behind_any_known_launcher() {
    for line in [
        "podman run ^ x",
        "/bin/docker -D --context run container run ^ x",
        "sudo -E podman --hooks-dir /h --log-level=debug --remote run ^ x",
        "sudo -u nobody -g docker env A=b timeout 2h docker run ^ x",
        "stdbuf -oL taskset -c 0-3 ionice -c 3 docker run ^ x",
        "taskset f podman-remote run ^ x",
        "env -u nobody sudo -u root podman run ^ x",
        "podman run ^ --name --gpus x prog --gpus 2 --runtime nvidia",
    ] {
        assert_eq!(outcome(&line.replace(" ^", "")), line);
    }
}

#[test]
fn other_commands_are_jobs() {
    for (line, expected) in [
        ("podman", "job"),
        ("podman images run", "job"),
        ("python docker run", "job"),
        ("python train.py --backend docker run x", "warning"),
        ("flock /lock docker start x", "warning"),
        ("sh -c true;docker-compose up", "warning"),
        ("sh -c (docker\tcontainer\trun\tx)", "warning"),
        ("sh -c docker\tps", "job"),
    ] {
        assert_eq!(outcome(line), expected, "{line}");
    }
}

#[test]
fn what_could_not_take_the_share_over_is_refused_with_the_form_that_works() {
    for (line, expected) in [
        ("docker compose up", "\"0.25\"}`, and leave tfgpu run out"),
        ("docker -D compose run x", "docker compose cannot hand"),
        ("docker-compose -f x.yaml up", "give the service"),
        (
            "nice docker container start x",
            "create the container with --annotation",
        ),
        (
            "podman exec x run",
            "create the container with --annotation",
        ),
        ("podman kube play x", "give the pod"),
        ("nerdctl -n x run x", "--runtime tfgpu-runtime"),
        ("nerdctl start x", "--runtime tfgpu-runtime"),
        ("ctr task start x", "--runc-binary tfgpu-runtime"),
        ("docker service create x", "give the service"),
        ("strace -f docker run --gpus all x", "write strace … tfgpu"),
        (
            "flock /lock docker run x",
            "write flock … tfgpu run … -- docker run …",
        ),
        ("tfgpu run -- podman run x", "cannot tell what tfgpu does"),
        ("setsid podman run x", "write setsid tfgpu run"),
        (
            "sudo -iu daemon podman run x",
            "write sudo -u daemon tfgpu run",
        ),
        ("sudo --user=#1 podman run x", "cannot take over"),
        ("docker run --runtime=runc x", "would get no share"),
        ("docker run --gpus 0 x", "cannot read --gpus 0"),
    ] {
        assert!(
            outcome(line).contains(expected),
            "{line}: {}",
            outcome(line)
        );
    }
}

#[test]
fn the_toolkits_flags_are_removed_and_read_as_part_of_the_request() {
    for (flags, settings, kept) in [
        ("--runtime nvidia --gpus all", "", ""),
        ("-itp 80:80 --gpus=2", "count=2", " -itp 80:80"),
        ("--gpus device=2 --rm", "devices=2", " --rm"),
        (
            r#"--gpus "device=0,GPU-ab""#,
            "devices=0 GPU-ab,count=2",
            "",
        ),
        (
            "--device nvidia.com/gpu=3 --device /dev/fuse",
            "devices=3",
            " --device /dev/fuse",
        ),
        ("--device=nvidia.com/gpu=mig0:1", "devices=0:1", ""),
        ("--gpus driver=nvidia,2", "count=2", ""),
        ("--gpus driver=amd", "", " --gpus driver=amd"),
        (
            r#"--gpus all,"capabilities=gpu,compute,video""#,
            "",
            " --env=NVIDIA_DRIVER_CAPABILITIES=compute,video",
        ),
    ] {
        let line = format!("docker run {flags} x");
        assert_eq!(outcome(&line), format!("docker run ^{kept} x"));
        let words = words(&line);
        let Ok(Work::Container(command)) = examine(&words) else {
            panic!("{line} is not a run");
        };
        let read = command.gpus.settings().into_iter();
        let read = read.map(|(key, value)| format!("{}={value}", key.name()));
        assert_eq!(crate::text::join(read, ","), settings);
    }
}

#[test]
fn annotations_after_the_image_are_the_containers_own() {
    let words = words(
        "podman run -e A --annotation a=1 -dv/a:/b --annotation=b=2 x prog --annotation tfgpu.count=2",
    );
    let Ok(Work::Container(command)) = examine(&words) else {
        panic!("it is not a run");
    };
    assert_eq!(command.annotations(), [("a", "1"), ("b", "2")]);
}

#[test]
fn a_script_is_podman_only_if_it_calls_that() {
    for (line, expected) in [
        (r#"exec /usr/bin/podman "$@""#, true),
        (r#"  "podman" "$@""#, true),
        ("# real Docker, not podman", false),
        ("echo podman", false),
    ] {
        assert_eq!(is_call_of_podman(line), expected, "{line}");
    }
}

#[test]
fn a_container_outlasts_its_client_if_it_is_detached_or_restarts() {
    for (flags, expected) in [
        ("-d x", true),
        ("-itd x", true),
        ("-dp 80:80 x", true),
        ("--detach=true x", true),
        ("--restart on-failure:3 x", true),
        ("--detach=false x", false),
        ("--restart=no x", false),
        ("-vdata:/d x", false),
        ("--device /dev/fuse x", false),
        ("x train -d", false),
    ] {
        let words = words(&format!("podman run {flags}"));
        let Ok(Work::Container(command)) = examine(&words) else {
            panic!("{flags} starts no container");
        };
        assert_eq!(command.outlasts_client(), expected, "{flags}");
    }
}
