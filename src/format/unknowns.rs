//! MiniJinja's strict mode refuses an unknown value only where it is printed, compared or iterated. In a
//! list, a filter or a call it becomes `null` or nothing. So a check is written into the source at each such place.

use std::ops::Range;

use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, Filter, Macro, Stmt};
use minijinja::machinery::parse;
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// A template's source with its checks.
pub struct Guarded {
    pub text: String,
    /// The inserted checks, in the order of the source.
    checks: Vec<Check>,
}

struct Check {
    /// Where the check is inserted into the user's source.
    offset: usize,
    text: String,
    /// The expression in the user's source that is checked.
    subject: Range<usize>,
}

impl Guarded {
    pub fn new(source: &str, syntax: &SyntaxConfig) -> Result<Self, Error> {
        let mut finder = Finder(Vec::new());
        finder.statement(&parse(source, "template", syntax.clone())?);
        let mut checks = finder.0;
        checks.retain(|check| source.is_char_boundary(check.offset));
        checks.sort_by_key(|check| check.offset);
        let (mut text, mut copied) = (String::new(), 0);
        for check in &checks {
            text.extend([&source[copied..check.offset], &check.text]);
            copied = check.offset;
        }
        text.push_str(&source[copied..]);
        Ok(Self { text, checks })
    }

    /// Maps a range of [`Self::text`] back to the user's source.
    pub fn in_source(&self, range: Range<usize>) -> Range<usize> {
        let (mut before_start, mut before_end, mut added) = (0, 0, 0);
        for check in &self.checks {
            let start = check.offset + added;
            added += check.text.len();
            if (start..start + check.text.len()).contains(&range.start) {
                return check.subject.clone();
            }
            if start < range.start {
                before_start = added;
            }
            if start < range.end {
                before_end = added;
            }
        }
        range.start.saturating_sub(before_start)..range.end.saturating_sub(before_end)
    }
}

pub fn add_checks(environment: &mut Environment<'_>) {
    environment.add_filter("_known", |state: &mut State, value: Value| {
        // An `if` without `else` gives an undefined value too, which is no mistake and prints as nothing.
        if value.is_undefined() {
            state.format(value.clone())?;
        }
        Ok::<_, Error>(value)
    });
    environment.add_filter("_all_have", |state: &State, list: Value, path: &str| {
        let (having, all) = count_having(state, &list, path)?;
        require(having == all, list)
    });
    environment.add_filter("_any_has", |state: &State, list: Value, path: &str| {
        let (having, all) = count_having(state, &list, path)?;
        require(having > 0 || all == 0, list)
    });
}

fn require(holds: bool, value: Value) -> Result<Value, Error> {
    holds
        .then_some(value)
        .ok_or_else(|| ErrorKind::UndefinedError.into())
}

/// Counts the items that have the dotted path, and all items. An empty path means the item itself.
fn count_having(state: &State, list: &Value, path: &str) -> Result<(usize, usize), Error> {
    let step = |value: Value, name: &str| match name.parse() {
        Ok(index) => value.get_item_by_index(index),
        Err(_) => value.get_attr(name),
    };
    let (mut having, mut all) = (0, 0);
    for item in list.try_iter()? {
        state.consume_fuel(1)?;
        let found = path.split_terminator('.').try_fold(item, step);
        having += usize::from(found.is_ok_and(|value| !value.is_undefined()));
        all += 1;
    }
    Ok((having, all))
}

/// How an expression's value is used, which decides whether it needs a check.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// MiniJinja itself refuses an unknown value here, or the value is only stored or tested for being defined.
    Safe,
    /// An unknown value would pass unnoticed.
    Unchecked,
    /// The value's items are tested for being defined, as by `select("defined")`.
    ItemsMayBeUnknown,
}

struct Finder(Vec<Check>);

impl Finder {
    fn statements(&mut self, all: &[Stmt<'_>]) {
        all.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Stmt<'_>) {
        match statement {
            Stmt::Template(template) => self.statements(&template.children),
            Stmt::EmitExpr(emit) => self.visit(&emit.expr, Use::Safe),
            Stmt::ForLoop(each) => {
                self.visit(&each.iter, Use::Safe);
                self.visit_all(&each.filter_expr, Use::Safe);
                self.statements(&each.body);
                self.statements(&each.else_body);
            }
            Stmt::IfCond(branch) => {
                self.visit(&branch.expr, Use::Safe);
                self.statements(&branch.true_body);
                self.statements(&branch.false_body);
            }
            Stmt::WithBlock(with) => {
                self.visit_all(with.assignments.iter().map(|(_, value)| value), Use::Safe);
                self.statements(&with.body);
            }
            // A value that goes into a namespace needs a check, since the namespace can be printed whole.
            Stmt::Set(set) if matches!(set.target, Expr::GetAttr(_)) => {
                self.visit(&set.expr, Use::Unchecked);
            }
            Stmt::Set(set) => self.visit(&set.expr, Use::Safe),
            Stmt::SetBlock(set) => {
                self.visit_all(&set.filter, Use::Safe);
                self.statements(&set.body);
            }
            Stmt::AutoEscape(block) => {
                self.visit(&block.enabled, Use::Unchecked);
                self.statements(&block.body);
            }
            Stmt::FilterBlock(block) => {
                self.visit(&block.filter, Use::Safe);
                self.statements(&block.body);
            }
            Stmt::Block(block) => self.statements(&block.body),
            Stmt::Macro(definition) => self.definition(definition),
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.definition(&block.macro_decl);
            }
            Stmt::Do(action) => self.call(&action.call),
            // The remaining statements load other templates, and there are none to load.
            _ => {}
        }
    }

    fn definition(&mut self, definition: &Macro<'_>) {
        self.visit_all(&definition.defaults, Use::Safe);
        self.statements(&definition.body);
    }

    fn call(&mut self, call: &Call<'_>) {
        self.visit(&call.expr, Use::Safe);
        self.visit_all(call.args.iter().map(value_of), Use::Unchecked);
    }

    fn visit_all<'a, 's: 'a>(&mut self, all: impl IntoIterator<Item = &'a Expr<'s>>, usage: Use) {
        all.into_iter().for_each(|expr| self.visit(expr, usage));
    }

    fn visit(&mut self, expr: &Expr<'_>, usage: Use) {
        let of_items = match usage {
            Use::ItemsMayBeUnknown => Use::Safe,
            _ => Use::Unchecked,
        };
        match expr {
            Expr::Var(_) | Expr::Const(_) => {}
            Expr::GetAttr(get) => self.visit(&get.expr, Use::Safe),
            Expr::GetItem(get) => {
                self.visit(&get.expr, Use::Safe);
                self.visit(&get.subscript_expr, Use::Safe);
            }
            Expr::Slice(slice) => {
                self.visit(&slice.expr, Use::Safe);
                let bounds = [&slice.start, &slice.stop, &slice.step];
                self.visit_all(bounds.into_iter().flatten(), Use::Unchecked);
            }
            Expr::UnaryOp(operation) => self.visit(&operation.expr, Use::Safe),
            Expr::BinOp(operation) => {
                let is_result = matches!(operation.op, BinOpKind::ScAnd | BinOpKind::ScOr);
                self.visit(&operation.left, Use::Safe);
                self.visit(&operation.right, if is_result { usage } else { Use::Safe });
            }
            Expr::Compare(chain) => {
                self.visit(&chain.expr, Use::Safe);
                self.visit_all(chain.ops.iter().map(|link| &link.expr), Use::Safe);
            }
            Expr::IfExpr(choice) => {
                self.visit(&choice.test_expr, Use::Safe);
                self.visit(&choice.true_expr, usage);
                self.visit_all(&choice.false_expr, usage);
            }
            Expr::Filter(filter) => self.filter(expr, filter, usage),
            Expr::Test(test) => {
                let asks = asks_if_known(test.name);
                self.visit(&test.expr, if asks { Use::Safe } else { Use::Unchecked });
                for argument in test.args.iter().map(value_of) {
                    self.test_argument(argument);
                }
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.visit_all(&list.items, of_items),
            Expr::Tuple(tuple) => self.visit_all(&tuple.items, of_items),
            Expr::Map(map) => self.visit_all(map.keys.iter().chain(&map.values), Use::Unchecked),
        }
        let may_be_unknown = matches!(
            expr,
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Filter(_)
        );
        if may_be_unknown && usage != Use::Safe {
            self.insert(extent(expr).end, "|_known", expr);
        }
    }

    /// Puts a test's argument in parentheses. In `a is eq b`, a filter after `b` would otherwise apply to the test's
    /// result.
    fn test_argument(&mut self, argument: &Expr<'_>) {
        let is_lookup = matches!(leftmost(argument), Expr::Var(_));
        let Range { start, end } = extent(argument);
        if is_lookup {
            self.insert(start, " (", argument);
        }
        self.visit(argument, Use::Unchecked);
        if is_lookup {
            self.insert(end, ")", argument);
        }
    }

    fn filter(&mut self, expr: &Expr<'_>, filter: &Filter<'_>, usage: Use) {
        let first = text_argument(filter, 0);
        let of_subject = match (filter.name, first.unwrap_or_default()) {
            ("default" | "d", _) => Use::Safe,
            ("select" | "reject", test) if asks_if_known(test) => Use::ItemsMayBeUnknown,
            ("map", "default" | "d") => Use::ItemsMayBeUnknown,
            ("list", _) if usage == Use::ItemsMayBeUnknown => usage,
            _ => Use::Unchecked,
        };
        self.visit_all(&filter.expr, of_subject);
        // A default that is unknown too becomes the result, which is checked where it is used.
        let of_arguments = match of_subject {
            Use::Safe => Use::Safe,
            _ => Use::Unchecked,
        };
        self.visit_all(filter.args.iter().map(value_of), of_arguments);

        if filter.name == "map" && usage != Use::ItemsMayBeUnknown {
            self.insert(extent(expr).end, "|_all_have('')", expr);
        }
        if let Some((check, paths)) = attributes_read_by(filter) {
            let is_plain = |path: &&str| !path.contains(['\'', '\\', '\n']);
            for path in paths.split(',').map(str::trim).filter(is_plain) {
                let name = expr.span().start_offset as usize;
                self.insert(name, &format!("{check}('{path}')|"), expr);
            }
        }
    }

    fn insert(&mut self, offset: usize, text: &str, subject: &Expr<'_>) {
        self.0.push(Check {
            offset,
            text: text.to_owned(),
            subject: extent(subject),
        });
    }
}

fn asks_if_known(test: &str) -> bool {
    ["defined", "undefined"].contains(&test)
}

/// Returns the check that a filter's list needs, and the attributes that the filter reads from each item.
fn attributes_read_by<'a>(filter: &'a Filter<'_>) -> Option<(&'static str, &'a str)> {
    let named = |wanted: &str| {
        filter.args.iter().find_map(|argument| match argument {
            CallArg::Kwarg(name, value) if *name == wanted => Some(value),
            _ => None,
        })
    };
    let attribute = named("attribute").and_then(constant_text);
    let paths = match filter.name {
        "selectattr" | "rejectattr" if !text_argument(filter, 1).is_some_and(asks_if_known) => {
            return Some(("_any_has", text_argument(filter, 0)?));
        }
        "sort" | "unique" | "min" | "max" => attribute,
        "join" => attribute.or(text_argument(filter, 1)),
        "sum" | "groupby" if named("default").is_none() => attribute.or(text_argument(filter, 0)),
        _ => None,
    };
    Some(("_all_have", paths?))
}

fn text_argument<'a>(filter: &'a Filter<'_>, position: usize) -> Option<&'a str> {
    match filter.args.get(position)? {
        CallArg::Pos(value) => constant_text(value),
        _ => None,
    }
}

fn constant_text<'a>(expr: &'a Expr<'_>) -> Option<&'a str> {
    match expr {
        Expr::Const(constant) => constant.value.as_str(),
        _ => None,
    }
}

fn value_of<'a, 's>(argument: &'a CallArg<'s>) -> &'a Expr<'s> {
    match argument {
        CallArg::Pos(value)
        | CallArg::Kwarg(_, value)
        | CallArg::PosSplat(value)
        | CallArg::KwargSplat(value) => value,
    }
}

/// Returns the start of a chain of lookups, such as `node` in `node.vars["a"]`.
fn leftmost<'a, 's>(mut expr: &'a Expr<'s>) -> &'a Expr<'s> {
    loop {
        expr = match expr {
            Expr::GetAttr(get) => &get.expr,
            Expr::GetItem(get) => &get.expr,
            _ => return expr,
        };
    }
}

/// Returns the range of a whole expression. MiniJinja's span of a lookup covers only its last links.
fn extent(expr: &Expr<'_>) -> Range<usize> {
    leftmost(expr).span().start_offset as usize..expr.span().end_offset as usize
}
