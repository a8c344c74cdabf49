//! The README's picture of `tfgpu top`. `tests/draw-top` draws it again.

use crate::support::engines::{add_user, as_user, isolated, tfgpu_as};
use crate::support::manual::assert_shows;
use crate::support::tmux::Tmux;
use crate::support::*;
use anstyle::RgbColor;

const PICTURE: &str = "docs/top.svg";
/// The bars' dark blue is unreadable on black.
const PAPER: RgbColor = RgbColor(246, 248, 250);
const INK: RgbColor = RgbColor(31, 35, 40);

/// Starts a user's job, and returns its PID.
fn submit(host: &Host, user: &str, flags: &str) -> u32 {
    let id = tfgpu_as(user, &format!("run --detach {flags}")).ok();
    let record = json(&read(host.path(&format!("state/{}.lease", id.trim()))));
    record["pid"].as_u64().unwrap().try_into().unwrap()
}

/// The screen of `tfgpu top` on a busy host, in colour.
fn screen() -> String {
    let mut host = Host::installed(4).playing_cuda();
    host.configure_monitor("enforce = 'library'\nreclaim.max_time = '3d'");
    host.open_ledger_to_all();
    host.tfgpu("cordon 3 --reason").arg("fan is failing").ok();
    host.doctor().run();

    let _monitor = host.monitor();
    command("cp /bin/sleep /opt/python3").ok();
    // It stands in for any command, and keeps its command line.
    command("cc -x c -o /usr/bin/python -")
        .feed("int pause(void); int main(void) { return pause(); }")
        .ok();
    let eve = as_user(&add_user("eve"), "/opt/python3")
        .arg("600")
        .start("");
    let jupyter = submit(
        &host,
        "alice",
        "--name jupyter --fraction 0.25 --devices 0 python -m jupyterlab",
    );
    let eval = submit(
        &host,
        "bob",
        "--name eval --memory 16GiB --devices 0 --time 8h python eval.py",
    );
    let ddp = submit(
        &host,
        "bob",
        "--name big --devices 1 python train.py --lr 3e-4",
    );
    host.set_processes(0, &[(jupyter, 9000), (eval, 14_000)]);
    host.set_work(0, &[(eval, 35)]);
    host.set_processes(1, &[(ddp, 61_000)]);
    host.set_work(1, &[(ddp, 98)]);
    host.set_processes(2, &[(eve.pid(), 30 * 1024)]);
    host.set_work(2, &[(eve.pid(), 60)]);
    submit(
        &host,
        "alice",
        "--name train --memory 60GiB --wait 2h python train.py",
    );

    let tmux = Tmux::open(&host);
    tmux.resize(100, 18);
    tmux.enter("unshare --uts sh -c 'hostname gpu1; exec tfgpu top --interval 100ms'");
    tmux.wait_for("train");
    until("the plots are full", || {
        tmux.text().contains(&format!("98% {}", "█".repeat(11)))
            && tmux.text().matches("98%").count() == 2
    });
    tmux.wait_for("q quit");
    // The outsider's PID differs from run to run.
    let pid = format!("{:<8} ", eve.pid());
    tmux.text_with_styles().replace(&pid, "89       ")
}

/// The text of a picture, without its markup.
fn text_of(svg: &str) -> String {
    let (_, drawing) = svg.split_once("</style>").unwrap();
    let between_tags = drawing.split('<').filter_map(|tag| tag.split_once('>'));
    between_tags.map(|(_tag, text)| text).collect()
}

#[test]
#[ignore = "needs root and tmux"]
fn the_picture_shows_what_top_draws() {
    isolated(|| {
        let shown = screen();
        let drawn = anstyle_svg::Term::new()
            .bg_color(PAPER.into())
            .fg_color(INK.into())
            .render_svg(&shown);
        if std::env::var_os("REDRAW").is_some() {
            write(repo(PICTURE), &drawn);
        }
        let drawn = text_of(&drawn);
        let committed = text_of(&read(repo(PICTURE)));
        assert_shows(&drawn, &committed);
        assert_shows(&committed, &drawn);
    });
}
