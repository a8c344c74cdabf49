//! Keeps other people's text as text, and formats small things for messages.

use std::time::Duration;

/// Escapes whatever could move a cursor, start a line or reorder one.
pub fn plain(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || changes_layout(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Unicode's line separators, and its marks for the direction of text.
fn changes_layout(c: char) -> bool {
    matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most `most` characters, ending in an ellipsis where some were cut.
pub fn clip(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_none() {
        return text.to_owned();
    }
    text.chars()
        .take(most.saturating_sub(1))
        .chain(['…'])
        .collect()
}

/// At most `most` characters, with an ellipsis for any that were cut from the middle.
pub fn clip_middle(text: &str, most: usize) -> String {
    let length = text.chars().count();
    if length <= most {
        return text.to_owned();
    }
    let kept_at_end = most / 2;
    let end = text.chars().skip(length - kept_at_end);
    clip(text, most - kept_at_end) + &String::from_iter(end)
}

/// Someone's text, short and safe, for the middle of a message.
pub fn excerpt(text: &str) -> String {
    plain(&clip(text, 64))
}

pub fn shell_quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Quoted only if a shell needs that.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,:/@%".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    shell_quote(text)
}

/// The known word that `typed` is closest to, if it is close to any.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_LIKENESS: f64 = 0.8;
    let typed = clip(typed, 64);
    let likeness = |word: &str| strsim::jaro_winkler(&typed, word);
    known
        .into_iter()
        .filter(|word| likeness(word) >= LEAST_LIKENESS)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    // The items are not collected first, because a spec's search path can have millions.
    let mut joined = String::new();
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            joined += separator;
        }
        joined += &item.to_string();
    }
    joined
}

/// The line, counted from 1, that holds byte `at`.
pub fn line_at(text: impl AsRef<[u8]>, at: usize) -> usize {
    let before = text.as_ref().iter().take(at);
    1 + before.filter(|byte| **byte == b'\n').count()
}

/// `1 GPU`, `2 GPUs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A duration in its largest whole unit.
pub fn age(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// A duration in its two largest units, such as `2h 5m`. It reads back as a duration.
pub fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    // What `age` leaves out, in whole units of the next size.
    let rest = match seconds {
        0..60 => 0,
        60..3600 => seconds % 60,
        3600..172_800 => seconds % 3600 / 60 * 60,
        _ => seconds % 86_400 / 3600 * 3600,
    };
    if rest == 0 {
        return age(seconds);
    }
    format!("{} {}", age(seconds), age(rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(
            plain("a\n\u{1b}[2J\u{202e}é\u{9b}"),
            r"a\n\u{1b}[2J\u{202e}é\u{9b}"
        );
    }

    #[test]
    fn a_span_has_at_most_two_units() {
        let spans = [0, 61, 3630, 7500, 180_000].map(|seconds| span(Duration::from_secs(seconds)));
        assert_eq!(spans, ["0s", "1m 1s", "1h", "2h 5m", "2d 2h"]);
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clip("éééé", 4), "éééé");
        assert_eq!(clip("ééééé", 4), "ééé…");
    }

    #[test]
    fn the_shell_reads_a_quoted_value_back() {
        let nasty = "it's $(true) `x` \"y\"\n\\";
        let script = format!("printf %s {}", shell_quote(nasty));
        let output = std::process::Command::new("sh")
            .args(["-c", &script])
            .output()
            .unwrap();
        assert_eq!(output.stdout, nasty.as_bytes());
    }
}
