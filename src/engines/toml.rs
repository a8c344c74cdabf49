//! Helpers for the engines' TOML files, which are edited with their comments and layout kept.

use crate::text::line_at;
use toml_edit::{DocumentMut, Item, Table, TableLike, TomlError};

pub fn parse(text: &str) -> Result<DocumentMut, String> {
    text.parse().map_err(|error: TomlError| {
        let line = line_at(text, error.span().map_or(0, |span| span.start));
        format!("line {line}: {}", error.message().trim())
    })
}

pub fn lookup<'a>(document: &'a DocumentMut, path: &[&str]) -> Option<&'a Item> {
    path.iter()
        .try_fold(document.as_item(), |item, key| item.get(key))
}

pub fn string(item: Option<&Item>) -> Option<String> {
    Some(item?.as_str()?.to_owned())
}

/// The strings in an array. Anything else has none.
pub fn strings(item: Option<&Item>) -> Vec<String> {
    let values = item.and_then(Item::as_array).into_iter().flatten();
    values
        .filter_map(|value| value.as_str())
        .map(String::from)
        .collect()
}

/// The table at `path`, if it is there.
pub fn existing_table<'a>(
    document: &'a mut DocumentMut,
    path: &[&str],
) -> Option<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in path {
        table = table.get_mut(key)?.as_table_like_mut()?;
    }
    Some(table)
}

/// The table at `path`, which is made if it is absent.
pub fn table<'a>(
    document: &'a mut DocumentMut,
    path: &[&str],
) -> Result<&'a mut dyn TableLike, String> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in path {
        if !table.contains_key(key) {
            table.insert(key, Item::Table(implicit_table()));
        }
        let inner = table.get_mut(key).and_then(Item::as_table_like_mut);
        table = inner.ok_or_else(|| format!("{key} is not a table"))?;
    }
    Ok(table)
}

/// Leaves a setting that already has the value untouched, along with its quotes and its comment.
pub fn set_string(table: &mut dyn TableLike, key: &str, value: &str) {
    if table.get(key).and_then(Item::as_str) != Some(value) {
        table.insert(key, toml_edit::value(value));
    }
}

/// Removes the setting at `path` if it has this value, and returns whether it did.
pub fn remove_if_equal(document: &mut DocumentMut, path: &[&str], value: &str) -> bool {
    let Some((key, above)) = path.split_last() else {
        return false;
    };
    lookup(document, path).and_then(Item::as_str) == Some(value)
        && existing_table(document, above).is_some_and(|table| table.remove(key).is_some())
}

/// A table that gets no header unless it has values of its own.
pub fn implicit_table() -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    table
}

/// `key` in the letter case that the table has it in, if it has it. Of two, containerd heeds the one that
/// sorts last.
pub fn spelling_in(table: &dyn TableLike, key: &str) -> String {
    let keys = table.iter().map(|(known, _)| known);
    let found = keys.filter(|known| known.eq_ignore_ascii_case(key)).max();
    found.unwrap_or(key).to_owned()
}

/// The item at `path`, whose keys may be in any letter case.
pub fn lookup_in_any_case<'a>(table: &'a dyn TableLike, path: &[&str]) -> Option<&'a Item> {
    let (first, rest) = path.split_first()?;
    let item = table.get(&spelling_in(table, first))?;
    if rest.is_empty() {
        return Some(item);
    }
    lookup_in_any_case(item.as_table_like()?, rest)
}

/// Sets each value of `from` in `into`, at any depth.
pub fn merge(into: &mut Table, from: &dyn TableLike) {
    for (key, item) in from.iter() {
        let Some(inner_from) = item.as_table_like() else {
            into.insert(key, item.clone());
            continue;
        };
        if let Item::Table(inner) = into.entry(key).or_insert(Item::Table(implicit_table())) {
            merge(inner, inner_from);
        }
    }
}

/// A copy of a table in either of TOML's forms. `None` for anything else.
pub fn to_table(item: Option<&Item>) -> Option<Table> {
    let mut table = implicit_table();
    merge(&mut table, item?.as_table_like()?);
    Some(table)
}
