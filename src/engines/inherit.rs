//! Copies the settings of a node's default runtime to tfgpu's, because no engine does.
//!
//! Keys are matched in any letter case, as the engines match them.

use super::toml;
use toml_edit::{Item, Table, TableLike};

pub struct Inheritance {
    /// The keys that are tfgpu's own.
    pub never: &'static [&'static str],
    /// The keys that must agree with the default runtime's. For any other, the admin's value stays.
    pub always: &'static [&'static str],
}

impl Inheritance {
    /// Returns the keys that it has changed in `own`.
    pub fn apply(&self, own: &mut dyn TableLike, model: &dyn TableLike) -> Vec<String> {
        let mut changed = Vec::new();
        for (key, item) in model.iter() {
            if is_among(key, self.never) || toml::spelling_in(model, key) != key {
                continue;
            }
            let key = toml::spelling_in(own, key);
            if let Some(inner_model) = item.as_table_like() {
                let inner = own
                    .entry(&key)
                    .or_insert(Item::Table(toml::implicit_table()));
                if let Some(inner) = inner.as_table_like_mut() {
                    changed.extend(self.apply(inner, inner_model));
                }
            } else if self.replaces(&key, own.get(&key), item) {
                own.insert(&key, toml::undecorated(item));
                changed.push(key);
            }
        }
        changed
    }

    fn replaces(&self, key: &str, own: Option<&Item>, model: &Item) -> bool {
        match own.filter(|own| !is_unset(own)) {
            None => !is_unset(model),
            Some(own) => is_among(key, self.always) && !is_same(own, model),
        }
    }

    /// The keys that `apply` would change.
    pub fn differences(&self, own: &Table, model: &Table) -> Vec<String> {
        self.apply(&mut own.clone(), model)
    }
}

fn is_among(key: &str, keys: &[&str]) -> bool {
    keys.iter().any(|known| known.eq_ignore_ascii_case(key))
}

/// Go reads each of these like a missing key, and a dump of the defaults is full of them.
fn is_unset(item: &Item) -> bool {
    item.as_str() == Some("")
        || item.as_bool() == Some(false)
        || item.as_integer() == Some(0)
        || item.as_array().is_some_and(|array| array.is_empty())
}

/// It compares the kinds of value that the `always` keys have, whatever their quotes and comments.
fn is_same(a: &Item, b: &Item) -> bool {
    a.as_str() == b.as_str()
        && a.as_bool() == b.as_bool()
        && toml::strings(Some(a)) == toml::strings(Some(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_admins_values_stay_unless_they_must_agree() {
        let rules = Inheritance {
            never: &["Path"],
            always: &["Driver"],
        };
        for (own, model, expected) in [
            ("", "a = 1 # why", "a = 1\n"),
            ("a = 2", "a = 1", "a = 2\n"),
            ("", "driver = true\nDriver = false", "driver = true\n"),
            ("a = ''", "a = 'x'", "a = 'x'\n"),
            ("", "a = ''\nb = false\nc = []\npath = '/x'", ""),
            ("Driver = true", "driver = false", "Driver = false\n"),
            (
                "driver = 'x' # ours",
                "driver = \"x\"",
                "driver = 'x' # ours\n",
            ),
            ("", "inner = { a = 1, PATH = '/x' }", "[inner]\na = 1\n"),
        ] {
            let mut own = toml::parse(own).unwrap();
            rules.apply(own.as_table_mut(), toml::parse(model).unwrap().as_table());
            assert_eq!(own.to_string(), expected, "{model}");
        }
    }
}
