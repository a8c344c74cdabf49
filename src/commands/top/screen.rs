//! What the screen is showing, and what each key does to that.

use super::feed::Feed;
use super::work_rows::{self, Key, Order, Row};
use crate::model::lease::LeaseId;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(PartialEq)]
pub enum Flow {
    GoOn,
    Quit,
}

/// The work that a log or a question is about. It stays the same however the list changes meanwhile.
#[derive(Clone)]
pub struct Subject {
    at: usize,
    id: LeaseId,
    pub label: String,
}

pub enum Mode {
    Work,
    Gpus,
    Details(Key),
    Log {
        subject: Subject,
        /// `None` until they have come.
        lines: Option<Vec<String>>,
        /// How many of the last lines are scrolled out of view.
        hidden: usize,
    },
    Confirming(Subject),
}

pub struct Screen {
    pub feeds: Vec<Feed>,
    pub mode: Mode,
    pub order: Order,
    pub is_only_mine: bool,
    /// What has come of the last action. It stays until the next key.
    pub message: Option<String>,
    /// The first of the GPUs' lines, and of the work's, that is in view.
    pub first_gpu_line: usize,
    pub first_row: usize,
    /// How many lines a page has, as of the last drawing.
    pub page: usize,
    selected: Option<Key>,
    position: usize,
}

impl Screen {
    pub fn new(feeds: Vec<Feed>, is_only_mine: bool) -> Self {
        Self {
            feeds,
            mode: Mode::Work,
            order: Order::Gpu,
            is_only_mine,
            message: None,
            first_gpu_line: 0,
            first_row: 0,
            page: 1,
            selected: None,
            position: 0,
        }
    }

    pub fn rows(&self) -> Vec<Row<'_>> {
        work_rows::all(&self.feeds, self.order, self.is_only_mine)
    }

    /// The selection follows its work. Once that has ended, it stays where it was.
    pub fn position_in(&self, rows: &[Row]) -> usize {
        let found = self
            .selected
            .as_ref()
            .and_then(|key| rows.iter().position(|row| row.key() == *key));
        found
            .unwrap_or(self.position)
            .min(rows.len().saturating_sub(1))
    }

    fn select(&mut self, choose: impl FnOnce(usize, &[Row]) -> usize) {
        let rows = self.rows();
        let position = choose(self.position_in(&rows), &rows).min(rows.len().saturating_sub(1));
        self.selected = rows.get(position).map(Row::key);
        self.position = position;
    }

    pub fn show_log(&mut self, id: &LeaseId, fetched: Vec<String>) {
        if let Mode::Log { subject, lines, .. } = &mut self.mode
            && subject.id == *id
        {
            *lines = Some(fetched);
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Flow {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return if key.code == KeyCode::Char('c') {
                Flow::Quit
            } else {
                Flow::GoOn
            };
        }
        self.message = None;
        match (&self.mode, key.code) {
            (Mode::Confirming(subject), code) => self.answer(&subject.clone(), code),
            (Mode::Work | Mode::Gpus, KeyCode::Char('q')) => return Flow::Quit,
            (_, KeyCode::Char('q') | KeyCode::Esc)
            | (Mode::Gpus, KeyCode::Tab)
            | (Mode::Details(_), KeyCode::Enter) => self.mode = Mode::Work,
            (Mode::Work, KeyCode::Tab) => self.go_to_next_section(),
            (Mode::Work, KeyCode::Enter) => self.open_details(),
            (Mode::Work | Mode::Details(_) | Mode::Log { .. }, KeyCode::Char('l')) => {
                self.open_log()
            }
            (Mode::Work | Mode::Details(_) | Mode::Log { .. }, KeyCode::Char('x')) => {
                if let Some(subject) = self.subject() {
                    self.mode = Mode::Confirming(subject);
                }
            }
            (Mode::Work | Mode::Gpus, KeyCode::Char('s')) => {
                self.rearrange(self.order.next(), self.is_only_mine)
            }
            (Mode::Work | Mode::Gpus, KeyCode::Char('m')) => {
                self.rearrange(self.order, !self.is_only_mine)
            }
            (_, code) => self.scroll(code),
        }
        Flow::GoOn
    }

    fn rearrange(&mut self, order: Order, is_only_mine: bool) {
        self.order = order;
        self.is_only_mine = is_only_mine;
        self.selected = None;
        self.position = 0;
    }

    fn scroll(&mut self, code: KeyCode) {
        let page = self.page.cast_signed();
        let down = match code {
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::PageDown | KeyCode::Char(' ') => page,
            KeyCode::PageUp => -page,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            KeyCode::Home | KeyCode::Char('g') => -isize::MAX,
            _ => return,
        };
        match &mut self.mode {
            Mode::Work => self.select(|position, _| position.saturating_add_signed(down)),
            Mode::Gpus => self.first_gpu_line = self.first_gpu_line.saturating_add_signed(down),
            Mode::Log { hidden, .. } => *hidden = hidden.saturating_add_signed(-down),
            Mode::Details(_) | Mode::Confirming(_) => {}
        }
    }

    /// After the last section come the GPUs, and then the first again.
    fn go_to_next_section(&mut self) {
        let rows = self.rows();
        let present = rows
            .get(self.position_in(&rows))
            .map(|row| row.work.section());
        let next = rows
            .iter()
            .position(|row| Some(row.work.section()) > present);
        if next.is_none() {
            self.mode = Mode::Gpus;
        }
        self.select(|_, _| next.unwrap_or(0));
    }

    fn open_details(&mut self) {
        self.select(|position, _| position);
        if let Some(key) = &self.selected {
            self.mode = Mode::Details(key.clone());
        }
    }

    fn open_log(&mut self) {
        if let Some(subject) = self.subject() {
            self.feeds[subject.at].fetch_log(&subject.id);
            self.mode = Mode::Log {
                subject,
                lines: None,
                hidden: 0,
            };
        }
    }

    fn subject(&mut self) -> Option<Subject> {
        let rows = self.rows();
        let row = match &self.mode {
            Mode::Log { subject, .. } => return Some(subject.clone()),
            Mode::Details(key) => rows.iter().find(|row| row.key() == *key)?,
            _ => rows.get(self.position_in(&rows))?,
        };
        let Some(id) = row.work.id() else {
            self.message =
                Some("It has no lease, so tfgpu has no log of it and cannot stop it.".into());
            return None;
        };
        Some(Subject {
            at: row.at,
            id: id.clone(),
            label: row.label(),
        })
    }

    fn answer(&mut self, subject: &Subject, code: KeyCode) {
        self.mode = Mode::Work;
        if !matches!(code, KeyCode::Char('y' | 'Y')) {
            self.message = Some("Nothing was stopped.".into());
            return;
        }
        self.feeds[subject.at].stop(&subject.id);
        self.message = Some(format!("Stopping {}…", subject.label));
    }
}
