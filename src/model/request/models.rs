//! Names GPUs by their model.

use super::key::unquote;
use crate::model::units::{Invalid, Parsed};

/// A GPU may be any of these.
#[derive(Clone, Debug, PartialEq)]
pub struct Models(Vec<Pattern>);

/// Whole words of a name. A part of a word is nearly always another model, as the A10 is of the A100.
#[derive(Clone, Debug, PartialEq)]
struct Pattern(String);

impl Models {
    pub fn parse(text: &str) -> Parsed<Self> {
        let items = text.split([',', ';', '|', '[', ']']);
        let mut patterns = Vec::from_iter(items.map(|item| Pattern(normal(unquote(item)))));
        patterns.retain(|pattern| !pattern.0.is_empty());
        if patterns.is_empty() {
            return Err(Invalid::new(
                "names no model",
                "write it like A100 or A100,H100",
            ));
        }
        Ok(Self(patterns))
    }

    pub fn include(&self, name: &str) -> bool {
        // A MIG device's name starts with its GPU's, but whoever asks for an A100 wants no seventh of one.
        let is_mig_device = name.contains(" MIG ");
        let mut patterns = self.0.iter();
        patterns.any(|pattern| pattern.is_in(name) && (!is_mig_device || pattern.is_of_mig()))
    }

    pub fn may_be_mig(&self) -> bool {
        self.0.iter().any(Pattern::is_of_mig)
    }
}

impl Pattern {
    /// Whether it has the word `MIG`, or a profile such as `1g.10gb`.
    fn is_of_mig(&self) -> bool {
        let mut words = self.0.split(' ');
        words.any(|word| word == "mig" || word.contains("g."))
    }

    fn is_in(&self, name: &str) -> bool {
        let mut rest = words(name);
        loop {
            let mut ahead = rest.clone();
            let comes_next = |word: &str| {
                ahead
                    .next()
                    .is_some_and(|next| next.eq_ignore_ascii_case(word))
            };
            if words(&self.0).all(comes_next) {
                return true;
            }
            if rest.next().is_none() {
                return false;
            }
        }
    }
}

/// People write a hyphen where a shell would split at a space.
fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    let parts = text.split(|c: char| c.is_whitespace() || c == '-' || c == '_');
    parts.filter(|word| !word.is_empty())
}

/// In lower case, with one space between words.
fn normal(text: &str) -> String {
    Vec::from_iter(words(text)).join(" ").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_name_a_model() {
        let host = [
            "NVIDIA H200",
            "NVIDIA A100-SXM4-80GB",
            "NVIDIA RTX A6000",
            "NVIDIA H100 MIG 1g.10gb",
            "NVIDIA H100 MIG 1g.10gb+me",
            "NVIDIA L40S",
        ];
        let cases: [(&str, &[usize]); 10] = [
            ("A10, H20, L4, L40, A600, 100", &[]),
            ("a100", &[1]),
            ("80gb", &[1]),
            ("A100, rtx-a6000", &[1, 2]),
            (r#"["H200"|"A6000"]"#, &[0, 2]),
            ("a100 sxm4", &[1]),
            ("1g.10gb", &[3]),
            ("h100-mig", &[3, 4]),
            ("H100", &[]),
            ("T4", &[]),
        ];
        for (text, expected) in cases {
            let models = Models::parse(text).unwrap();
            let found = (0..host.len()).filter(|at| models.include(host[*at]));
            assert_eq!(Vec::from_iter(found), expected, "{text}");
        }
    }

    #[test]
    fn a_list_of_nothing_is_refused() {
        assert!(Models::parse(" , -").is_err());
    }
}
