//! Copies the settings of a node's default runtime to tfgpu's, because the engines do not.
//!
//! Keys are matched in any letter case, as the engines match them.

use super::toml;
use toml_edit::{DocumentMut, Item, Table, TableLike};

/// This comment tells a copy, which is kept up to date, from a value that the admin has chosen.
const MARK: &str = " # follows the default runtime";

pub struct Inheritance {
    /// The keys that are tfgpu's own.
    pub never: &'static [&'static str],
    /// The keys that must agree with the default runtime's. For any other, the admin's value stays.
    pub always: &'static [&'static str],
}

impl Inheritance {
    /// Returns the keys that have changed in `own`.
    pub fn apply(&self, own: &mut dyn TableLike, model: &dyn TableLike) -> Vec<String> {
        let mut changed = remove_stale_copies(own, model);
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
                own.insert(&key, marked(item));
                changed.push(key);
            }
        }
        changed
    }

    fn replaces(&self, key: &str, own: Option<&Item>, model: &Item) -> bool {
        match own.filter(|own| !is_unset(own)) {
            None => !is_unset(model),
            Some(own) => (is_copy(own) || is_among(key, self.always)) && !is_same(own, model),
        }
    }

    /// The keys that `apply` would change.
    pub fn differences(&self, own: &Table, model: &Table) -> Vec<String> {
        self.apply(&mut own.clone(), model)
    }
}

/// Removes the copies of what `model` no longer has, and returns their keys.
fn remove_stale_copies(own: &mut dyn TableLike, model: &dyn TableLike) -> Vec<String> {
    let keys: Vec<String> = own.iter().map(|(key, _)| key.to_owned()).collect();
    let mut removed = Vec::new();
    for key in keys {
        if toml::lookup_in_any_case(model, &[&key]).is_some() {
            continue;
        }
        if let Some(inner) = own.get_mut(&key).and_then(Item::as_table_like_mut) {
            removed.extend(remove_stale_copies(inner, &Table::new()));
        } else if own.get(&key).is_some_and(is_copy) {
            own.remove(&key);
            removed.push(key);
        }
    }
    removed
}

fn marked(item: &Item) -> Item {
    let mut copy = item.clone();
    if let Some(value) = copy.as_value_mut() {
        value.decor_mut().set_prefix(" ");
        value.decor_mut().set_suffix(MARK);
    }
    copy
}

fn is_copy(item: &Item) -> bool {
    let comment = item
        .as_value()
        .and_then(|value| value.decor().suffix()?.as_str());
    comment.is_some_and(|comment| comment.trim() == MARK.trim())
}

/// The text of a document that `apply` has changed. An inline table cannot hold the marks.
pub fn render(mut document: DocumentMut) -> String {
    unmark_inline_values(document.as_item_mut(), false);
    document.to_string()
}

fn unmark_inline_values(item: &mut Item, is_inside_braces: bool) {
    if is_inside_braces
        && is_copy(item)
        && let Item::Value(value) = item
    {
        value.decor_mut().clear();
    }
    let is_inside_braces = is_inside_braces || item.is_inline_table();
    if let Some(table) = item.as_table_like_mut() {
        for (_, inner) in table.iter_mut() {
            unmark_inline_values(inner, is_inside_braces);
        }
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

/// Compares the kinds of value that a runtime's settings have, whatever their quotes and comments.
fn is_same(a: &Item, b: &Item) -> bool {
    a.as_str() == b.as_str()
        && a.as_bool() == b.as_bool()
        && a.as_integer() == b.as_integer()
        && toml::strings(Some(a)) == toml::strings(Some(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_follow_the_default_and_the_admins_values_stay_unless_they_must_agree() {
        let rules = Inheritance {
            never: &["Path"],
            always: &["Driver"],
        };
        // A star stands for the mark.
        for (own, model, expected) in [
            ("", "a = 1 # why", "a = 1*\n"),
            ("a = 2", "a = 1", "a = 2\n"),
            ("a = 2*", "a = 1", "a = 1*\n"),
            ("a = 2*\nb = 3\n[t]\nc = 4*", "", "b = 3\n[t]\n"),
            ("a = ''", "a = 'x'", "a = 'x'*\n"),
            ("", "a = ''\nb = false\nc = []\npath = '/x'", ""),
            ("", "driver = true\nDriver = false", "driver = true*\n"),
            ("Driver = true", "driver = false", "Driver = false*\n"),
            (
                "driver = 'x' # ours",
                "driver = \"x\"",
                "driver = 'x' # ours\n",
            ),
            ("", "t = { a = 1, PATH = '/x' }", "[t]\na = 1*\n"),
            ("t = {}", "t.a = 1", "t = { a = 1 }\n"),
        ] {
            let mut own = toml::parse(&own.replace('*', MARK)).unwrap();
            rules.apply(own.as_table_mut(), toml::parse(model).unwrap().as_table());
            assert_eq!(render(own).replace(MARK, "*"), expected, "{model}");
        }
    }
}
