//! The manual's pages, for the tests that run their examples.

use super::ROOT;

/// The Markdown of a page, or of one section of it.
#[derive(Clone)]
pub struct Page {
    /// The page's path from the root of the repository.
    pub path: String,
    pub text: String,
}

/// A heading outside the fenced blocks.
pub struct Heading<'a> {
    pub title: &'a str,
    pub level: usize,
    /// The index of its line.
    line: usize,
}

/// Reads the page at a path from the root of the repository.
#[track_caller]
pub fn page(path: &str) -> Page {
    let text = std::fs::read_to_string(format!("{ROOT}/{path}")).expect(path);
    let path = path.to_owned();
    Page { path, text }
}

/// Reads the README and every page below `docs`.
pub fn pages() -> Vec<Page> {
    let files = glob::glob(&format!("{ROOT}/docs/**/*.md")).unwrap();
    let docs = files.map(|file| {
        let file = file.unwrap();
        page(file.strip_prefix(ROOT).unwrap().to_str().unwrap())
    });
    std::iter::once(page("README.md")).chain(docs).collect()
}

impl Page {
    /// The lines outside the fenced blocks, each with its index.
    pub fn prose(&self) -> impl Iterator<Item = (usize, &str)> {
        let mut is_fenced = false;
        self.text.lines().enumerate().filter(move |(_, line)| {
            let is_fence = line.trim_start().starts_with("```");
            is_fenced ^= is_fence;
            !is_fenced && !is_fence
        })
    }

    pub fn headings(&self) -> impl Iterator<Item = Heading<'_>> {
        self.prose().filter_map(|(line, text)| {
            let title = text.trim_start_matches('#');
            let level = text.len() - title.len();
            let title = title.strip_prefix(' ').filter(|_| level > 0)?;
            Some(Heading { title, level, line })
        })
    }

    /// The first section with this title, together with its subsections.
    #[track_caller]
    pub fn section(&self, title: &str) -> Self {
        let mut headings = self.headings();
        let Some(start) = headings.find(|heading| heading.title == title) else {
            panic!("{} has no heading {title:?}", self.path);
        };
        let next = headings.find(|heading| heading.level <= start.level);
        let end = next.map_or(usize::MAX, |heading| heading.line);
        let lines = self.text.split_inclusive('\n').take(end).skip(start.line);
        Self {
            path: self.path.clone(),
            text: lines.collect(),
        }
    }

    /// The content of each fenced block of a language, in the page's order.
    pub fn blocks(&self, language: &str) -> Vec<String> {
        let opening = format!("{language}\n");
        let fenced = self.text.split("```").skip(1).step_by(2);
        let contents = fenced.filter_map(|block| block.strip_prefix(&opening));
        contents.map(str::to_owned).collect()
    }

    /// All `sh` blocks as one script. There must be one, or a test of it could not fail.
    #[track_caller]
    pub fn script(&self) -> String {
        let script = self.blocks("sh").concat();
        assert!(!script.is_empty(), "no commands here in {}", self.path);
        script
    }
}
