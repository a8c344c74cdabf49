//! The README's picture of `tfgpu status`. `tests/draw-status` draws it again.

use crate::support::engines::{add_user, as_user, isolated, tfgpu_as};
use crate::support::manual::assert_shows;
use crate::support::*;
use anstyle::RgbColor;

const PICTURE: &str = "docs/status.svg";
/// The bars' dark blue is unreadable on black.
const PAPER: RgbColor = RgbColor(246, 248, 250);
const INK: RgbColor = RgbColor(31, 35, 40);

/// Starts a user's job that sleeps, and returns its PID.
fn submit(host: &Host, user: &str, flags: &str) -> u32 {
    let id = tfgpu_as(user, &format!("run --detach {flags} sleep 600")).ok();
    let record = json(&read(host.path(&format!("state/{}.lease", id.trim()))));
    record["pid"].as_u64().unwrap().try_into().unwrap()
}

/// The output of `tfgpu status` on a busy host, in colour.
fn status() -> String {
    let mut host = Host::installed(4).playing_cuda();
    host.configure("enforce = 'library'\nquota.default = 2");
    host.open_ledger_to_all();
    host.tfgpu("cordon 3 --reason").arg("fan is failing").ok();
    host.doctor().run();

    command("cp /bin/sleep /opt/python3").ok();
    let eve = as_user(&add_user("eve"), "/opt/python3")
        .arg("600")
        .start("");
    let jupyter = submit(&host, "alice", "--name jupyter --fraction 0.25 --devices 0");
    let eval = submit(&host, "bob", "--name eval --memory 16GiB --devices 0");
    let ddp = submit(&host, "bob", "--name ddp --devices 1");
    host.set_processes(0, &[(jupyter, 9000), (eval, 14_000)]);
    host.set_work(0, &[(eval, 35)]);
    host.set_processes(1, &[(ddp, 61_000)]);
    host.set_work(1, &[(ddp, 98)]);
    host.set_processes(2, &[(eve.pid(), 30 * 1024)]);
    host.set_work(2, &[(eve.pid(), 60)]);
    submit(&host, "alice", "--name train --memory 60GiB --wait 2h");

    host.tfgpu("status")
        .env("CLICOLOR_FORCE", "1")
        .env_remove("NO_COLOR")
        .ok()
}

/// The text of a picture, without its markup.
fn text_of(svg: &str) -> String {
    let (_, drawing) = svg.split_once("</style>").unwrap();
    let between_tags = drawing.split('<').filter_map(|tag| tag.split_once('>'));
    between_tags.map(|(_tag, text)| text).collect()
}

#[test]
#[ignore = "needs root"]
fn the_picture_shows_what_status_prints() {
    isolated(|| {
        let shown = format!("$ tfgpu status\n{}", status());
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
