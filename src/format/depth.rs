//! MiniJinja recurses without a limit for each open `elif`, each link of a chain like `a + b + c`, and
//! each level of a value. A template's tokens tell how far that can go.

use minijinja::machinery::{Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use crate::model::limits;

/// A template with fewer tokens, and no `namespace`, can build nothing deep.
const FEW_TOKENS: usize = 200;

/// Tells whether a template needs a large stack. A template that would overflow even that is refused.
pub fn may_go_deep(text: &str, syntax: &SyntaxConfig) -> Result<bool, String> {
    let mut count = 0;
    let mut has_namespace = false;
    let mut depth = Depth::default();
    let mut tag = Vec::new();
    // Tokenizing stops at a syntax error, which the parser reports later.
    for (token, span) in tokenize(text, false, syntax.clone()).map_while(Result::ok) {
        let refuse = |problem: &str| {
            Err(format!(
                "line {} of the template {problem}",
                span.start_line
            ))
        };
        count += 1;
        has_namespace |= matches!(token, Token::Ident("namespace"));
        depth.follow(&token, matches!(tag[..], [Token::BlockStart]));
        if depth.branches + depth.links > limits::TEMPLATE_DEPTH {
            return refuse(&format!(
                "passes the limit of {} `elif` branches or parts of one expression",
                limits::TEMPLATE_DEPTH
            ));
        }
        match token {
            Token::BlockEnd if stores_itself(&tag) => {
                return refuse("puts a namespace into itself");
            }
            Token::BlockStart | Token::VariableStart => tag = vec![token],
            Token::Comma => {}
            _ => tag.push(token),
        }
    }
    Ok(has_namespace || count >= FEW_TOKENS)
}

#[derive(Default)]
struct Depth {
    branches: usize,
    /// For each open `if`, the number of `elif` branches that were open around it.
    outer_branches: Vec<usize>,
    links: usize,
    brackets: Vec<Bracket>,
}

struct Bracket {
    links_before: usize,
    longest_item: usize,
}

impl Depth {
    fn follow(&mut self, token: &Token<'_>, starts_block: bool) {
        match token {
            Token::BlockStart | Token::VariableStart => self.links = 0,
            Token::Ident("if") if starts_block => self.outer_branches.push(self.branches),
            Token::Ident("elif") if starts_block => self.branches += 1,
            Token::Ident("endif") if starts_block => {
                self.branches = self.outer_branches.pop().unwrap_or(self.branches);
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                self.links += 1;
                self.brackets.push(Bracket {
                    links_before: self.links,
                    longest_item: self.links,
                });
            }
            // The items of a list are not nested, so only the longest one counts.
            Token::Comma => {
                if let Some(bracket) = self.brackets.last_mut() {
                    bracket.longest_item = bracket.longest_item.max(self.links);
                    self.links = bracket.links_before;
                }
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                if let Some(bracket) = self.brackets.pop() {
                    self.links = self.links.max(bracket.longest_item);
                }
            }
            Token::Colon | Token::Str(_) | Token::String(_) | Token::Int(_) => {}
            _ => self.links += 1,
        }
    }
}

/// Whether a tag puts a namespace into itself, as `{% set n.a = [n] %}` does. Such a value is infinitely deep.
fn stores_itself(tag: &[Token<'_>]) -> bool {
    use Token::{Assign, BracketOpen, Dot, Ident, ParenOpen, Pipe};
    let [_, Ident("set"), Ident(target), Dot, _, Assign, value @ ..] = tag else {
        return false;
    };
    // The arguments of a call are skipped, since it is not known whether the result holds them.
    let mut outside_calls = value
        .iter()
        .take_while(|token| !matches!(token, ParenOpen))
        .enumerate();
    outside_calls.any(|(place, token)| {
        let is_attribute = matches!(value[..place], [.., Dot]);
        let is_read_from = matches!(value.get(place + 1), Some(Dot | BracketOpen | Pipe));
        matches!(token, Ident(name) if name == target) && !is_attribute && !is_read_from
    })
}
