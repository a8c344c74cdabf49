//! Every link between the pages leads to a file, and to a heading in it.

use crate::support::*;
use std::path::PathBuf;

fn pages() -> Vec<PathBuf> {
    let files = ["", "docs"].map(|folder| std::fs::read_dir(repo(folder)).unwrap());
    let mut pages = Vec::from_iter(files.into_iter().flatten().map(|file| file.unwrap().path()));
    pages.retain(|path| path.extension().is_some_and(|kind| kind == "md"));
    pages
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings
        .map(|heading| {
            let mut anchor = heading.trim_start_matches(['#', ' ']).to_lowercase();
            anchor.retain(|c| c.is_alphanumeric() || c == ' ' || c == '-');
            anchor.replace(' ', "-")
        })
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    for page in pages() {
        for rest in read(&page).split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let is_there = target.exists()
                && (anchor.is_empty() || anchors(&read(target)).contains(&anchor.into()));
            if !is_there {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = read(repo("README.md"));
    for page in pages().iter().filter(|page| !page.ends_with("README.md")) {
        let link = page.strip_prefix(repo("")).unwrap();
        assert_has(&readme, &format!("({})", link.display()));
    }
}
