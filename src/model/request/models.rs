//! Names GPUs by their model.

use super::settings::unquote;
use crate::model::units::{Invalid, Parsed};

/// A GPU may be any of these.
#[derive(Clone, Debug, PartialEq)]
pub struct Models(Vec<Pattern>);

#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    text: String,
    /// Whether some GPU is known to have it as whole words, so that `A10` cannot mean an A100.
    is_whole_somewhere: bool,
}

impl Models {
    pub fn parse(text: &str) -> Parsed<Self> {
        let mut patterns = Vec::new();
        for item in text.split([',', ';', '|', '[', ']']) {
            let text = normal(unquote(item));
            if !text.is_empty() {
                patterns.push(Pattern {
                    text,
                    is_whole_somewhere: false,
                });
            }
        }
        if patterns.is_empty() {
            return Err(Invalid::new(
                "names no model",
                "write it like A100 or A100,H100",
            ));
        }
        Ok(Self(patterns))
    }

    /// `on_host` has the names of all the GPUs that this one is among.
    pub fn include(&self, name: &str, on_host: &[String]) -> bool {
        let is_mig_device = name.contains(" MIG ");
        self.0.iter().any(|pattern| {
            // A MIG device's name starts with its GPU's, but whoever asks for an A100 wants no seventh of one.
            if is_mig_device && !pattern.is_of_mig() {
                return false;
            }
            if pattern.is_whole_in(name) {
                return true;
            }
            let means_another = pattern.is_whole_somewhere || pattern.is_whole_in_any(on_host);
            !means_another && normal(name).contains(&pattern.text)
        })
    }

    pub fn may_be_mig(&self) -> bool {
        self.0.iter().any(Pattern::is_of_mig)
    }

    /// Takes account of the GPUs of other hosts too.
    #[cfg(feature = "cluster")]
    pub fn consider(&mut self, names: &[String]) {
        for pattern in &mut self.0 {
            pattern.is_whole_somewhere |= pattern.is_whole_in_any(names);
        }
    }
}

impl Pattern {
    /// Whether it has the word `MIG`, or a profile such as `1g.10gb`.
    fn is_of_mig(&self) -> bool {
        let mut words = self.text.split(' ');
        words.any(|word| word == "mig" || word.contains("g."))
    }

    fn is_whole_in(&self, name: &str) -> bool {
        format!(" {} ", normal(name)).contains(&format!(" {} ", self.text))
    }

    fn is_whole_in_any(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.is_whole_in(name))
    }
}

/// In lower case, with one space between words. People write a hyphen where a shell would split at a space.
fn normal(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c == '-' || c == '_');
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    words.join(" ").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_win_where_some_gpu_has_them() {
        let host = [
            "NVIDIA A10",
            "NVIDIA A100-SXM4-80GB",
            "NVIDIA RTX A6000",
            "NVIDIA H100 MIG 1g.10gb",
            "NVIDIA H100 MIG 1g.10gb+me",
        ]
        .map(String::from);
        let cases: [(&str, &[usize]); 10] = [
            ("A10", &[0]),
            ("a100", &[1]),
            ("A1", &[0, 1]),
            ("A100, rtx-a6000", &[1, 2]),
            (r#"["A10"|"6000"]"#, &[0, 2]),
            ("a100 sxm4", &[1]),
            ("1g.10gb", &[3]),
            ("h100-mig", &[3, 4]),
            ("H100", &[]),
            ("T4", &[]),
        ];
        for (text, expected) in cases {
            let models = Models::parse(text).unwrap();
            let found = (0..host.len()).filter(|at| models.include(&host[*at], &host));
            assert_eq!(Vec::from_iter(found), expected, "{text}");
        }
    }

    #[test]
    fn a_list_of_nothing_is_refused() {
        assert!(Models::parse(" , -").is_err());
    }
}
