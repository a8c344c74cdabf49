//! The docs' examples, which load `config.pb` without the loader.

use super::loader::{host, python};
use crate::support::*;

fn example(language: &str) -> String {
    let mut blocks = manual::blocks("workloads.md").into_iter();
    blocks
        .find(|block| block.language == language)
        .unwrap()
        .text
}

#[test]
#[ignore = "needs TensorFlow"]
fn the_docs_python_example_loads_the_file() {
    let host = host(1);
    let script = example("python");
    python(&host, "--fraction 0.25 --autoload no", "tensorflow")
        .args(["-c", &script])
        .ok();
}

#[test]
#[ignore = "needs libtensorflow"]
fn the_docs_c_example_loads_the_file() {
    let host = host(1);
    let library = tool("libtensorflow");
    write(host.path("example.c"), example("c"));
    let flags = format!(
        "-I{0}/include -L{0}/lib -Wl,-rpath,{0}/lib -ltensorflow",
        library.display()
    );
    command("cc -Wall -Werror example.c -o example")
        .words(&flags)
        .current_dir(host.path(""))
        .ok();
    host.tfgpu("run --fraction 0.25")
        .arg(host.path("example"))
        .ok();
    let garbage = host
        .program(host.path("example"), "")
        .env("TFGPU_CONFIG_PROTO", host.config_path())
        .run();
    assert_has(
        &garbage.exits(nix::libc::EXIT_FAILURE),
        "Unparseable ConfigProto",
    );
}
