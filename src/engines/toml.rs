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
            let mut new = Table::new();
            // It gets no header unless it has values of its own.
            new.set_implicit(true);
            table.insert(key, Item::Table(new));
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

pub fn remove_if_equal(table: &mut dyn TableLike, key: &str, value: &str) {
    if table.get(key).and_then(Item::as_str) == Some(value) {
        table.remove(key);
    }
}
