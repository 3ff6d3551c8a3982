//! A review comment in Markdown. Whatever comes from a user is put in a code fence, so that it is not read as markup.

use super::printable::harmless;

/// GitHub takes 65,536 characters in a comment.
const MOST_BYTES: usize = 60_000;

#[derive(Default)]
pub struct Comment {
    text: String,
    lines_left_out: usize,
}

impl Comment {
    /// The sentence is not escaped, so it must hold nothing from a user.
    pub fn sentence(&mut self, sentence: &str) {
        self.text += &format!("{sentence}\n\n");
    }

    pub fn section(&mut self, title: &'static str, language: &'static str, lines: Vec<String>) {
        let mut body = String::new();
        let mut longest_run = 0;
        for line in lines {
            let line = harmless(&line);
            let runs = line.split(|letter| letter != '`').map(str::len);
            let run = runs.fold(longest_run, usize::max);
            let size = self.text.len() + body.len() + line.len() + 2 * run;
            if self.lines_left_out > 0 || size > MOST_BYTES {
                self.lines_left_out += 1;
                continue;
            }
            longest_run = run;
            body += &format!("{line}\n");
        }
        if !body.is_empty() {
            let fence = "`".repeat(longest_run.max(2) + 1);
            self.text += &format!("### {title}\n\n{fence}{language}\n{body}{fence}\n\n");
        }
    }

    pub fn finish(mut self) -> String {
        if self.lines_left_out > 0 {
            let count = self.lines_left_out;
            self.sentence(&format!(
                "{count} more lines do not fit in a comment: run the same `diff` without `--markdown`."
            ));
        }
        self.text
    }
}
