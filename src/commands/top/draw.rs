//! Lays the screen out, at whatever size the terminal has.

use super::gpu_rows::{self, Columns};
use super::look::{ALARM, FAINT, HEADING, SELECTED};
use super::screen::{Mode, Screen};
use super::work_rows::{self, Key, Row, Work};
use crate::commands::output::labelled;
use crate::text::counted;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Color;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

type Lines = Vec<Line<'static>>;

pub fn screen(frame: &mut Frame, screen: &mut Screen) {
    let area = frame.area();
    let footer = footer(screen);
    let footer_height = footer
        .width()
        .div_ceil(usize::from(area.width.max(1)))
        .clamp(1, 3);
    let footer_height = Constraint::Length(u16::try_from(footer_height).unwrap_or(1));
    let [body, below] = Layout::vertical([Constraint::Fill(1), footer_height]).areas(area);
    let height = usize::from(body.height);
    let lines = match &mut screen.mode {
        Mode::Work | Mode::Gpus | Mode::Confirming(_) => overview(screen, body),
        Mode::Details(key) => details(&key.clone(), screen),
        Mode::Log {
            subject,
            lines,
            hidden,
        } => {
            screen.page = height.saturating_sub(1).max(1);
            log(&subject.label, lines.as_deref(), hidden, screen.page)
        }
    };
    frame.render_widget(Paragraph::new(lines), body);
    frame.render_widget(Paragraph::new(footer).wrap(Wrap { trim: true }), below);
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        for cell in &mut frame.buffer_mut().content {
            cell.fg = Color::Reset;
        }
    }
}

fn footer(screen: &Screen) -> Line<'static> {
    let keys = match (&screen.mode, &screen.message) {
        (Mode::Confirming(subject), _) => {
            return Line::styled(format!("Stop {}? [y/N]", subject.label), ALARM.bold());
        }
        (_, Some(message)) => return Line::styled(message.clone(), HEADING),
        (Mode::Work, None) => {
            let whose = if screen.is_only_mine { "all" } else { "mine" };
            format!(
                "Tab next  Enter details  l log  x stop  m {whose}  s sort: {}  q quit",
                screen.order
            )
        }
        (Mode::Gpus, None) => "Up and Down scroll the GPUs  Tab next  q quit".into(),
        (Mode::Details(_), None) => "l log  x stop  q back".into(),
        (Mode::Log { .. }, None) => "Up and Down scroll  l reload  x stop  q back".into(),
    };
    Line::styled(keys, FAINT)
}

fn overview(screen: &mut Screen, area: Rect) -> Lines {
    let height = usize::from(area.height);
    let width = usize::from(area.width);
    let columns = Columns::within(width, &screen.feeds);
    // The GPUs get all that the work leaves, and otherwise half.
    let wanted_by_work = screen.rows().len() + 4;
    let most = match screen.mode {
        Mode::Gpus => height.saturating_sub(2),
        _ => height.saturating_sub(wanted_by_work).max(height / 2),
    };
    let mut lines = gpus(screen, columns, most);
    lines.push(Line::styled(counts(screen), FAINT));
    screen.page = height.saturating_sub(lines.len() + 1).max(1);
    lines.extend(work(screen, columns, width));
    lines
}

fn gpus(screen: &mut Screen, columns: Columns, height: usize) -> Lines {
    let mut all = Vec::from_iter(screen.feeds.iter().map(gpu_rows::summary));
    let style = if matches!(screen.mode, Mode::Gpus) {
        SELECTED
    } else {
        HEADING
    };
    all.push(Line::styled(gpu_rows::heading(columns), style));
    all.extend(
        screen
            .feeds
            .iter()
            .flat_map(|feed| gpu_rows::rows(feed, columns)),
    );
    let hidden = all.len().saturating_sub(height);
    if hidden == 0 {
        screen.first_gpu_line = 0;
        return all;
    }
    // The last line says that there are more.
    screen.first_gpu_line = screen.first_gpu_line.min(hidden + 1);
    let mut lines = Vec::from_iter(
        all.into_iter()
            .skip(screen.first_gpu_line)
            .take(height.saturating_sub(1)),
    );
    lines.push(Line::styled(
        format!(
            "… and {}, which Tab leads to",
            counted(hidden + 1, "more line")
        ),
        FAINT,
    ));
    lines
}

fn counts(screen: &Screen) -> String {
    let mut leases = 0;
    let mut outsiders = 0;
    let mut waiting: usize = 0;
    for row in screen.rows() {
        match row.work {
            Work::Lease(_) => leases += 1,
            Work::Outsider(_) => outsiders += 1,
            Work::Waiter(waiter) => waiting = waiting.saturating_add(waiter.jobs),
        }
    }
    let whose = if screen.is_only_mine { "Yours: " } else { "" };
    format!(
        "{whose}{}, {}, {waiting} waiting",
        counted(leases, "lease"),
        counted(outsiders, "outsider")
    )
}

/// The rows that are in view, under the heading of each section.
fn work(screen: &mut Screen, columns: Columns, width: usize) -> Lines {
    let rows = screen.rows();
    let selected = screen.position_in(&rows);
    let lines_for = |rows: &[Row]| {
        rows.len()
            + rows
                .chunk_by(|a, b| a.work.section() == b.work.section())
                .count()
    };
    let height = screen.page + 1;
    let mut first = screen
        .first_row
        .clamp(selected.saturating_sub(screen.page), selected);
    while first < selected && lines_for(&rows[first..=selected]) > height {
        first += 1;
    }
    while first > 0 && lines_for(&rows[first - 1..]) <= height {
        first -= 1;
    }

    let mut lines = Lines::new();
    let mut section = None;
    for (position, row) in rows.iter().enumerate().skip(first).take(height) {
        if section.replace(row.work.section()) != section {
            lines.push(Line::styled(
                work_rows::heading(row.work.section(), columns, width),
                HEADING,
            ));
        }
        let mut line = row.line(columns, width);
        if position == selected && !matches!(screen.mode, Mode::Gpus) {
            line.push_span(" ".repeat(width.saturating_sub(line.width())));
            line = Line::styled(line.to_string(), SELECTED);
        }
        lines.push(line);
    }
    screen.first_row = first;
    lines
}

fn details(key: &Key, screen: &Screen) -> Lines {
    let rows = screen.rows();
    let Some(row) = rows.iter().find(|row| row.key() == *key) else {
        return vec![Line::raw("It has ended, or its host does not answer.")];
    };
    let mut lines = vec![Line::styled(row.label(), HEADING), Line::default()];
    lines.extend(
        labelled(&row.details())
            .lines()
            .map(|line| Line::raw(line.to_owned())),
    );
    lines
}

fn log(label: &str, lines: Option<&[String]>, hidden: &mut usize, height: usize) -> Lines {
    let mut shown = vec![Line::styled(
        format!("The end of the log of {label}"),
        HEADING,
    )];
    let Some(lines) = lines else {
        shown.push(Line::styled("Reading…", FAINT));
        return shown;
    };
    *hidden = (*hidden).min(lines.len().saturating_sub(height));
    let end = lines.len() - *hidden;
    shown.extend(
        lines[end.saturating_sub(height)..end]
            .iter()
            .cloned()
            .map(Line::raw),
    );
    shown
}
