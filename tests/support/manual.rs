//! Reads the pages of the manual.

use super::{read, repo};

/// A fenced block of code.
#[derive(Clone, Debug)]
pub struct Block {
    /// The heading that it stands under.
    pub section: String,
    pub language: String,
    pub text: String,
}

fn page(name: &str) -> String {
    read(repo("docs").join(name))
}

pub fn blocks(name: &str) -> Vec<Block> {
    let page = page(name);
    let mut blocks = Vec::new();
    let mut section = "";
    let mut lines = page.lines();
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            section = line.trim_start_matches(['#', ' ']);
        } else if let Some(language) = line.strip_prefix("```") {
            let text = lines.by_ref().take_while(|line| *line != "```");
            blocks.push(Block {
                section: section.into(),
                language: language.into(),
                text: text.map(|line| format!("{line}\n")).collect(),
            });
        }
    }
    blocks
}

/// The text of each block under a heading.
pub fn blocks_under(name: &str, heading: &str) -> Vec<String> {
    let mut blocks = blocks(name);
    blocks.retain(|block| block.section == heading);
    blocks.into_iter().map(|block| block.text).collect()
}

/// The cells of each row of the first table under a heading.
pub fn table(name: &str, heading: &str) -> Vec<Vec<String>> {
    let page = page(name);
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let from_rule = section.lines().skip_while(|line| !line.starts_with("|-"));
    let rows = from_rule.skip(1).take_while(|line| line.starts_with('|'));
    rows.map(cells).collect()
}

fn cells(row: &str) -> Vec<String> {
    let cells = row.split('|').skip(1);
    cells.map(|cell| cell.trim().to_owned()).collect()
}

/// The parts of a text that are in backticks.
pub fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// Checks that each line which the manual shows is in the real output.
#[track_caller]
pub fn assert_shows(real: &str, shown: &str) {
    let real_lines: Vec<String> = real.lines().map(lasting_words).collect();
    for line in shown.lines().filter(|line| !line.is_empty()) {
        assert!(
            real_lines.contains(&lasting_words(line)),
            "the manual shows\n{line}\nbut the output is\n{real}"
        );
    }
}

/// The line without its IDs, PIDs, ages and dates, which differ from run to run.
fn lasting_words(line: &str) -> String {
    let mut lasting = Vec::new();
    let mut previous = "";
    for word in line.split_whitespace() {
        if !is_id(word) && !is_age(word) && !is_date_or_time(word) && previous != "(pid" {
            lasting.push(word);
        }
        previous = word;
    }
    lasting.join(" ")
}

fn is_id(word: &str) -> bool {
    word.len() >= 8 && word.bytes().all(|c| c.is_ascii_hexdigit())
}

fn is_age(word: &str) -> bool {
    let number = word.strip_suffix(['s', 'm', 'h']);
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Such as `01-15` or `09:30`.
fn is_date_or_time(word: &str) -> bool {
    let parts = word.split_once(['-', ':']);
    parts.is_some_and(|(first, second)| {
        [first, second]
            .iter()
            .all(|part| part.len() == 2 && part.parse::<u8>().is_ok())
    })
}
