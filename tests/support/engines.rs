//! Real engines, each test in a throwaway copy of the machine.

use super::driver::{TRIPLET, compile};
use super::host::MAJOR;
use super::{Host, Run, assert_has, command, repo, tool, write};
use nix::unistd::{User, geteuid};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

pub const IMAGE: &str = "localhost/test:latest";

pub fn is_isolated() -> bool {
    std::env::var_os("ISOLATE_SCRATCH").is_some()
}

/// Runs the calling test again under `isolate`, where `body` runs.
pub fn isolated(body: impl FnOnce()) {
    isolated_on("native", body);
}

/// Like `isolated`, on the machine's own kind of cgroups (`native`) or on cgroup `v2`.
pub fn isolated_on<F: FnOnce()>(cgroups: &str, body: F) {
    if is_isolated() {
        body();
        return;
    }
    assert!(geteuid().is_root(), "this test needs root");
    // The closure's type is named like `suite::module::test::{{closure}}`.
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_crate, test) = path.split_once("::").unwrap();
    let said = this_program_isolated(cgroups)
        .words("--ignored --nocapture --exact")
        .arg(test)
        .ok();
    assert_has(&said, "1 passed");
    println!("{said}");
}

fn this_program_isolated(cgroups: &str) -> Command {
    let mut command = Command::new(repo("tests/support/isolate"));
    command.arg(cgroups).arg(std::env::current_exe().unwrap());
    command
}

/// Makes the calling benchmark start again under `isolate`.
#[allow(dead_code)]
pub fn isolate_bench() {
    if is_isolated() {
        return;
    }
    assert!(geteuid().is_root(), "this benchmark needs root");
    let error = this_program_isolated("native")
        .args(std::env::args().skip(1))
        .exec();
    panic!("cannot run isolate: {error}");
}

/// A path in the isolated test's own temporary directory.
pub fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

/// A root file system of busybox, glibc, `load` and a CUDA `client`.
pub fn rootfs(name: &str) -> PathBuf {
    let root = scratch(name);
    if root.exists() {
        return root;
    }
    for folder in [
        "bin",
        "etc",
        "tmp",
        "usr/bin",
        &format!("usr/lib/{TRIPLET}"),
    ] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    fs::copy("/bin/busybox", root.join("bin/busybox")).unwrap();
    command("chroot")
        .arg(&root)
        .words("/bin/busybox --install -s /bin")
        .ok();
    fs::copy(compile("stand-in/load.c", ""), root.join("bin/load")).unwrap();
    fs::copy(super::cap::client(), root.join("bin/client")).unwrap();
    copy_dependencies(&root.join("bin/load"), &root);
    root
}

/// Gives a root file system the libraries of this machine that `program` links.
pub fn copy_dependencies(program: &Path, root: &Path) {
    let needed = command("ldd").arg(program).ok();
    for library in needed
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
    {
        command("cp -L --parents").arg(library).arg(root).ok();
    }
}

pub fn image_tar() -> PathBuf {
    let tar = scratch("image.tar");
    if !tar.exists() {
        command("tar -C")
            .arg(rootfs("rootfs"))
            .arg("-cf")
            .arg(&tar)
            .arg(".")
            .ok();
    }
    tar
}

/// A shell script that says whether each card's node, and the shared ones, pass the device cgroup.
pub fn device_probe(host: &Host) -> String {
    let minors = host
        .scenario
        .cards
        .iter()
        .map(|card| card.minor.to_string())
        .collect::<Vec<_>>()
        .join(" ");
    format!(
        "for m in {minors}; do n=/dev/nvidia$m; [ -e $n ] || {{ n=/dev/made$m; [ -e $n ] || mknod $n c {MAJOR} $m; }}; cat $n; done 2>&1; \
         cat /dev/nvidiactl /dev/nvidia-uvm /dev/nvidia-uvm-tools 2>&1; true"
    )
}

/// Checks that `device_probe` reached the granted GPU and the shared nodes, and no other GPU.
#[track_caller]
pub fn assert_reaches_only(host: &Host, said: &str, granted: usize) {
    for node in [
        &host.node(granted),
        "/dev/nvidiactl",
        "/dev/nvidia-uvm",
        "/dev/nvidia-uvm-tools",
    ] {
        assert_has(said, &format!("'{node}': No such device or address"));
    }
    for (_, card) in host
        .scenario
        .cards
        .iter()
        .enumerate()
        .filter(|(index, _)| *index != granted)
    {
        assert_has(
            said,
            &format!("'/dev/made{}': Operation not permitted", card.minor),
        );
    }
}

/// These let Podman run with no systemd, no network and no right to raise a limit.
const PODMAN_SETTINGS: &str = r#"[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
pids_limit = 0
netns = "none"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"#;

pub struct Podman {
    prefix: PathBuf,
    pub runtime: PathBuf,
    /// Flags that come before every command.
    pub flags: String,
    user: Option<User>,
}

impl Podman {
    /// Root's Podman 4 or 5, with the repository's hook file and the test image.
    pub fn new(version: u8, runtime: &str) -> Self {
        Self::of_user(version, runtime, None)
    }

    /// Like `new`, but rootless if a user is named.
    pub fn of_user(version: u8, runtime: &str, user: Option<&str>) -> Self {
        let prefix = if version == 5 {
            tool("podman5")
        } else {
            "/usr".into()
        };
        let runtime = ["bin", "sbin"]
            .iter()
            .map(|at| prefix.join(at).join(runtime))
            .find(|path| path.exists())
            .unwrap();
        write("/etc/containers/containers.conf", PODMAN_SETTINGS);
        write(
            scratch("hooks/tfgpu.json"),
            fs::read(repo("hooks/podman/tfgpu.json")).unwrap(),
        );
        let flags = format!("--hooks-dir {}", scratch("hooks").display());
        let podman = Self {
            prefix,
            runtime,
            flags,
            user: user.map(add_user),
        };
        assert_has(
            &podman.command("--version").ok(),
            &format!("version {version}."),
        );
        podman
            .command("import -q --change CMD=[\"/bin/sleep\",\"inf\"]")
            .arg(image_tar())
            .arg(IMAGE)
            .ok();
        podman
    }

    /// For a test that runs Podman with no `--runtime`.
    pub fn set_default_runtime(name: &str) {
        write(
            "/etc/containers/containers.conf",
            format!("{PODMAN_SETTINGS}runtime = '{name}'\n"),
        );
    }

    /// Gives pods the tests' image for their infra container, so that Podman need not build or pull one.
    pub fn set_infra_image() {
        write(
            "/etc/containers/containers.conf.d/infra.conf",
            format!("[engine]\ninfra_image = '{IMAGE}'"),
        );
    }

    pub fn command(&self, words: &str) -> Command {
        let podman = self.prefix.join("bin/podman");
        let mut command = match &self.user {
            Some(user) => as_user(user, &podman),
            None => Command::new(&podman),
        };
        command
            .arg("--conmon")
            .arg(self.prefix.join("bin/conmon"))
            .arg("--runtime")
            .arg(&self.runtime);
        command.words(&self.flags).words(words);
        command
    }

    /// `podman run --rm FLAGS IMAGE sh -c SCRIPT`
    pub fn shell(&self, flags: &str, script: &str) -> Command {
        let mut command = self.command(&format!("run --rm --network none {flags} {IMAGE} sh -c"));
        command.arg(script);
        command
    }

    /// Starts a container that sleeps.
    pub fn detached(&self, name: &str, flags: &str) -> Command {
        self.command(&format!(
            "run -d --network none --stop-timeout 0 --name {name} {flags} {IMAGE}"
        ))
    }
}

/// Finds a user, or adds them to the isolated machine.
pub fn add_user(name: &str) -> User {
    if let Some(user) = User::from_name(name).unwrap() {
        return user;
    }
    command("useradd -m -d").arg(scratch(name)).arg(name).ok();
    let user = User::from_name(name).unwrap().unwrap();
    command(&format!(
        "install -d -m 700 -o {name} /run/user/{}",
        user.uid
    ))
    .ok();
    user
}

/// The installed tfgpu, run by a user who is added if need be.
pub fn tfgpu_as(user: &str, words: &str) -> Command {
    let mut command = as_user(&add_user(user), "/usr/bin/tfgpu");
    command.words(words);
    command
}

/// A command that runs as `user`, with the env of that user's login.
pub fn as_user(user: &User, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .uid(user.uid.as_raw())
        .gid(user.gid.as_raw())
        .current_dir("/")
        .env_clear();
    command
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("HOME", &user.dir)
        .env("USER", &user.name);
    command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", user.uid));
    command
}
