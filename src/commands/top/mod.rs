//! `tfgpu top`: a live screen of the GPUs, the leases and the queue.
//!
//! Other processes read the hosts and act on them, so that nothing here ever waits for a driver or for a
//! network. Their news, the keys and the signals all come through one channel.

mod draw;
mod feed;
mod gpu_rows;
mod look;
mod screen;
mod work_rows;

use super::hosts::HostsFlag;
use super::output::Exit;
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::remote::Host;
use crate::model::units;
use feed::{Feed, News};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use screen::{Flow, Screen};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// How soon a host that has fallen silent is marked.
const TICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Start with only your own leases and waiting jobs
    #[arg(long)]
    mine: bool,
    /// Read the GPUs at this interval
    #[arg(long, value_name = "TIME", value_parser = units::typed_duration, default_value = "2s")]
    interval: Duration,
    #[command(flatten)]
    hosts: HostsFlag,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Error::request("top needs a terminal")
            .with_remedy("use ssh -t, or tfgpu status --watch"));
    }
    show(&args.hosts, args.mine, args.interval, config)
}

pub fn show(
    hosts: &HostsFlag,
    is_only_mine: bool,
    interval: Duration,
    config: &Config,
) -> Result<Exit> {
    let hosts = hosts
        .chosen(config)?
        .unwrap_or_else(|| vec![Host::here(config.file.clone())]);
    let (sender, news) = mpsc::channel();
    let feeds = hosts
        .into_iter()
        .enumerate()
        .map(|(at, host)| Feed::new(at, host, interval, sender.clone()));
    let mut screen = Screen::new(feeds.collect(), is_only_mine);
    pass_on_signals(sender.clone()).context("handle signals")?;

    let shown = ratatui::try_init().and_then(|mut terminal| {
        pass_on_keys(sender);
        let shown = keep_showing(&mut terminal, &mut screen, &news);
        terminal.show_cursor().or_log("show the cursor");
        // Dropping it would complain on a terminal that has gone.
        std::mem::forget(terminal);
        shown
    });
    ratatui::try_restore().or_log("restore the terminal");
    shown.context("draw the screen")
}

fn keep_showing(
    terminal: &mut DefaultTerminal,
    screen: &mut Screen,
    news: &Receiver<News>,
) -> io::Result<Exit> {
    loop {
        screen.feeds.iter_mut().for_each(Feed::keep_running);
        terminal.draw(|frame| draw::screen(frame, screen))?;
        let first = news.recv_timeout(TICK).ok();
        for news in first.into_iter().chain(news.try_iter()) {
            match news {
                News::Signal(number) => {
                    return Ok(Exit::Code(u8::try_from(128 + number).unwrap_or(1)));
                }
                News::Key(key) if screen.press(key) == Flow::Quit => return Ok(Exit::Success),
                News::Key(_) | News::Resized => {}
                News::Reading(at, reading) => screen.feeds[at].take(reading),
                News::Log(work, lines) => screen.show_log(&work, lines),
                News::Stopped(outcome) => screen.message = Some(outcome),
            }
        }
    }
}

fn pass_on_signals(sender: Sender<News>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    thread::spawn(move || {
        signals
            .forever()
            .try_for_each(|number| sender.send(News::Signal(number)).ok())
    });
    Ok(())
}

fn pass_on_keys(sender: Sender<News>) {
    thread::spawn(move || {
        while let Ok(event) = event::read() {
            let news = match event {
                Event::Key(key) => News::Key(key),
                _ => News::Resized,
            };
            sender.send(news).or_log("pass a key on");
        }
        sender
            .send(News::Signal(SIGHUP))
            .or_log("say that the terminal has gone");
    });
}
