//! The screen's styles. Whatever colour shows, the text shows too.

use crate::commands::output::RED;
use ratatui::style::{Color, Style};

pub const HEADING: Style = Style::new().bold();
pub const SELECTED: Style = Style::new().reversed();
pub const FAINT: Style = Style::new().dim();
pub const ALARM: Style = Style::new().red();
pub const CAUTION: Style = Style::new().yellow();
pub const GOOD: Style = Style::new().green();

/// Red and yellow are left out, because they mean trouble.
const OWNERS: [Color; 8] = [
    Color::Green,
    Color::Blue,
    Color::Magenta,
    Color::Cyan,
    Color::Indexed(166),
    Color::Indexed(99),
    Color::Indexed(30),
    Color::Indexed(132),
];

/// A user keeps their colour from one reading to the next.
pub fn of_owner(uid: u32) -> Style {
    Style::new().fg(OWNERS[uid as usize % OWNERS.len()])
}

/// For the notes that `status` paints too.
pub fn of_note(style: anstyle::Style) -> Style {
    if style == RED { ALARM } else { CAUTION }
}
