//! Checks the imports in `src`: they follow the layers of docs/architecture.md, and form no cycle in any module.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use crate::common::*;

/// Each source file's text, by its path below `src`.
type Files = BTreeMap<String, String>;
/// Each module, with the modules beside it that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn sources() -> Files {
    let paths = glob::glob(&format!("{ROOT}/src/**/*.rs"))
        .unwrap()
        .map(Result::unwrap);
    let name = |path: &std::path::Path| {
        path.strip_prefix(format!("{ROOT}/src"))
            .unwrap()
            .display()
            .to_string()
    };
    paths
        .map(|path| (name(&path), std::fs::read_to_string(path).unwrap()))
        .collect()
}

/// Reads each top-level module's layer from the table in the manual.
fn layers() -> BTreeMap<String, u8> {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let row = Regex::new(r"(?m)^\| (\d) \| `(\w+)` \|").unwrap();
    row.captures_iter(&page)
        .map(|row| (row[2].to_owned(), row[1].parse().unwrap()))
        .collect()
}

/// The paths at the start of a text: `a::{b, c::{d}}` gives `a::b` and `a::c::d`.
fn expand(text: &str) -> Vec<String> {
    let mut paths = Vec::new();
    let mut open: Vec<String> = Vec::new();
    let mut name = String::new();
    for letter in text.chars() {
        if letter.is_alphanumeric() || "_:*@".contains(letter) {
            name.push(letter);
            continue;
        }
        let path = format!("{}{name}", open.last().map_or("", String::as_str));
        match letter {
            '{' if name.ends_with("::") => open.push(path),
            _ if !name.is_empty() => paths.push(path),
            _ => {}
        }
        if letter == '}' {
            open.pop();
        }
        if open.is_empty() {
            break;
        }
        name.clear();
    }
    paths
}

/// The module that a file is, such as `compile::plan` for `compile/plan/mod.rs`.
fn module_of(file: &str) -> String {
    file.trim_end_matches(".rs")
        .trim_end_matches("/mod")
        .replace('/', "::")
}

/// The modules that `start` imports, directly or through others.
fn reached_from<'a>(start: &'a str, graph: &'a Graph) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(next) = pending.pop() {
        let imports = graph.get(next).into_iter().flatten().map(String::as_str);
        pending.extend(imports.filter(|imported| reached.insert(*imported)));
    }
    reached
}

/// The imports between top-level modules, including those of their unit tests.
fn top_level_graph(files: &Files) -> Graph {
    let start = Regex::new(r"\b(crate|super)(::super)*::").unwrap();

    let modules: BTreeSet<String> = files.keys().map(|file| module_of(file)).collect();
    let mut graph = Graph::new();
    for (file, text) in files.iter().filter(|(file, _)| file.contains('/')) {
        let module = module_of(file);
        let from: Vec<&str> = module.split("::").collect();
        let code: String = text
            .lines()
            .filter(|line| !line.trim().starts_with("//"))
            .collect();
        for path in start
            .find_iter(&code)
            .flat_map(|found| expand(&code[found.start()..]))
        {
            let mut to = from.clone();
            for name in path.split("::") {
                match name {
                    "crate" => to.clear(),
                    "super" => drop(to.pop()),
                    _ => to.push(name),
                }
            }
            if let Some(imported) = to.first().filter(|imported| **imported != from[0]) {
                let imports = graph.entry(from[0].to_owned()).or_default();
                imports.extend(modules.get(*imported).cloned());
            }
        }
    }
    graph
}

fn faults(files: &Files) -> Vec<String> {
    let graph = top_level_graph(files);
    let layers = layers();
    let mut faults = Vec::new();
    for (module, imports) in &graph {
        let Some(layer) = layers.get(module) else {
            faults.push(format!("{module} has no layer in docs/architecture.md"));
            continue;
        };
        let higher = imports
            .iter()
            .filter(|imported| layers.get(*imported).is_none_or(|other| other > layer));
        faults.extend(higher.map(|imported| format!("{module} imports upward from {imported}")));
    }
    for module in graph.keys() {
        if reached_from(module, &graph).contains(module.as_str()) {
            faults.push(format!("{module} lies on a cycle"));
        }
    }
    faults
}

#[test]
fn no_module_imports_upward_or_in_a_cycle() {
    assert_eq!(faults(&sources()), [""; 0]);
}

#[test]
fn an_upward_import_and_a_cycle_are_found() {
    for (file, line, fault) in [
        (
            "model/names.rs",
            "use crate::{report::Invalid, spec::{self, Cluster}};",
            "model imports upward from spec",
        ),
        (
            "pki/key.rs",
            "fn a() { super::super::cli::run() }",
            "pki imports upward from cli",
        ),
        (
            "report/show.rs",
            "use crate::model::Name;",
            "report lies on a cycle",
        ),
    ] {
        let mut files = sources();
        files.get_mut(file).unwrap().push_str(line);
        assert!(
            faults(&files).contains(&fault.to_owned()),
            "{line}: {:?}",
            faults(&files)
        );
    }
}

/// Removes the comments, the literals and every item that only tests have. It relies on rustfmt's indentation.
fn product_code(text: &str) -> String {
    static PROSE: LazyLock<Regex> = LazyLock::new(|| {
        let raw = r###"(?-u:\b)b?r(?:##".*?"##|#".*?"#|"[^"]*")"###;
        Regex::new(&format!(
            r#"(?s)//[^\n]*|{raw}|"(?:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"#
        ))
        .unwrap()
    });
    let text = PROSE.replace_all(text, "");
    let mut code = String::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(indent) = line.strip_suffix("#[cfg(test)]") {
            lines.find(|line| {
                let unindented = line
                    .strip_prefix(indent)
                    .filter(|rest| !rest.starts_with(' '));
                unindented.is_some_and(|rest| rest.trim_end().ends_with(['}', ';', ',']))
            });
        } else {
            code.extend([line, "\n"]);
        }
    }
    code
}

/// The names that one source file defines, imports and uses.
#[derive(Default)]
struct Names {
    children: BTreeSet<String>,
    defined: BTreeSet<String>,
    /// The path behind each imported name.
    imported: BTreeMap<String, String>,
    /// The modules that are imported with `*`.
    globs: Vec<String>,
    /// Every name and path outside `use` lines. A name that is only re-exported is not among them.
    used: BTreeSet<String>,
}

impl Names {
    fn read(text: &str) -> Self {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            [
                r"(?m)^ *(?:pub\S* )?(?:use [^;]+|mod \w+);",
                r"(?m)^(?:pub\S* )?(?:const fn|const|enum|fn|static|struct|trait|type) \w+",
                r"\.?\w+(?:::\w+)*",
            ]
            .map(|pattern| Regex::new(pattern).unwrap())
        });
        let [declaration, definition, path] = &*PATTERNS;
        let last_word = |text: &str| text.rsplit([' ', ':', '@']).next().unwrap().to_owned();
        let code = product_code(text);
        let mut names = Self::default();
        for found in declaration.find_iter(&code) {
            let Some((_, tree)) = found.as_str().split_once("use ") else {
                names
                    .children
                    .insert(last_word(found.as_str().trim_end_matches(';')));
                continue;
            };
            for import in expand(&tree.replace(" as ", "@")) {
                let import = import.replace("::self", "");
                if let Some(module) = import.strip_suffix("::*") {
                    names.globs.push(module.to_owned());
                } else {
                    let target = import.split('@').next().unwrap().to_owned();
                    names.imported.insert(last_word(&import), target);
                }
            }
        }
        let body = declaration.replace_all(&code, "");
        names.defined.extend(
            definition
                .find_iter(&body)
                .map(|found| last_word(found.as_str())),
        );
        // A lone name after a dot is a field or a method.
        let paths = path.find_iter(&body).map(|found| found.as_str());
        let paths = paths.filter(|path| !path.starts_with('.') || path.contains("::"));
        names
            .used
            .extend(paths.map(|path| path.trim_start_matches('.').to_owned()));
        names
    }
}

/// The names of every module but those that only tests have.
struct Modules(BTreeMap<String, Names>);

enum Target {
    Module(String),
    /// An item, given by the module that defines it.
    Item(String),
}

fn parent_of(module: &str) -> &str {
    module.rsplit_once("::").map_or("", |(parent, _)| parent)
}

impl Modules {
    fn read(files: &Files) -> Self {
        let mut modules = BTreeMap::new();
        let mut pending = vec![("crate".to_owned(), &files["lib.rs"])];
        while let Some((module, text)) = pending.pop() {
            let names = Names::read(text);
            for child in names
                .children
                .iter()
                .map(|name| format!("{module}::{name}"))
            {
                let stem = child["crate::".len()..].replace("::", "/");
                let file = files.get(&format!("{stem}.rs"));
                pending.push((
                    child,
                    file.unwrap_or_else(|| &files[&format!("{stem}/mod.rs")]),
                ));
            }
            modules.insert(module, names);
        }
        Self(modules)
    }

    /// Follows a path that is written in `module` through every `use`. Another crate's path gives `None`.
    fn resolve(&self, module: &str, path: &str) -> Option<Target> {
        let mut module = module.to_owned();
        let mut steps = path.split("::").peekable();
        while let Some(name) = steps.next() {
            let names = self.0.get(&module)?;
            // A function and a module may share a name, and only a module has more steps after it.
            let is_child = names.children.contains(name)
                && (steps.peek().is_some()
                    || !(names.defined.contains(name) || names.imported.contains_key(name)));
            module = match name {
                "crate" => name.to_owned(),
                "self" => module,
                "super" => parent_of(&module).to_owned(),
                _ if is_child => format!("{module}::{name}"),
                _ if names.defined.contains(name) => return Some(Target::Item(module)),
                _ => match self.resolve_import(&module, name)? {
                    Target::Module(imported) => imported,
                    item => return Some(item),
                },
            };
        }
        Some(Target::Module(module))
    }

    fn resolve_import(&self, module: &str, name: &str) -> Option<Target> {
        let names = &self.0[module];
        let starts_with_name = |path: &str| path.split("::").next() == Some(name);
        if let Some(path) = names.imported.get(name) {
            let is_other_crate = starts_with_name(path) && !names.children.contains(name);
            return (!is_other_crate).then(|| self.resolve(module, path))?;
        }
        // Only a `*` from one of our modules is followed.
        let is_ours = |glob: &&String| {
            let first = glob.split("::").next().unwrap();
            ["crate", "self", "super"].contains(&first) || names.children.contains(first)
        };
        let mut globs = names.globs.iter().filter(is_ours);
        globs.find_map(|glob| match self.resolve(module, glob)? {
            Target::Module(source) => {
                let offered = self.0.get(&source)?;
                let has_name =
                    offered.defined.contains(name) || offered.imported.contains_key(name);
                has_name.then(|| self.resolve(&source, name))?
            }
            Target::Item(_) => None,
        })
    }

    /// For each module, the imports among its `mod.rs` and its children. A subfolder counts as one child.
    fn graphs(&self) -> BTreeMap<String, Graph> {
        let mut graphs: BTreeMap<String, Graph> = BTreeMap::new();
        for (user, names) in &self.0 {
            for path in &names.used {
                let Some(Target::Item(definer)) = self.resolve(user, path) else {
                    continue;
                };
                let [from, to] = [user, &definer].map(|module| Vec::from_iter(module.split("::")));
                let shared = from
                    .iter()
                    .zip(&to)
                    .take_while(|(one, other)| one == other)
                    .count();
                let child = |module: &[&str]| (*module.get(shared).unwrap_or(&"mod.rs")).to_owned();
                if from != to {
                    let graph = graphs.entry(from[1..shared].join("/")).or_default();
                    graph.entry(child(&from)).or_default().insert(child(&to));
                }
            }
        }
        graphs
    }
}

/// Names each group of files that import each other, as in `compile/plan: base, mod.rs`.
fn cycles(files: &Files) -> BTreeSet<String> {
    let mut cycles = BTreeSet::new();
    for (folder, graph) in Modules::read(files).graphs() {
        for file in graph.keys() {
            let mut members = reached_from(file, &graph);
            members.retain(|member| reached_from(member, &graph).contains(file.as_str()));
            if !members.is_empty() {
                cycles.insert(format!("{folder}: {}", Vec::from_iter(members).join(", ")));
            }
        }
    }
    cycles
}

#[test]
fn the_files_of_a_module_do_not_import_each_other_in_a_cycle() {
    assert_eq!(
        Vec::from_iter(cycles(&sources())),
        [""; 0],
        "End a cycle by moving what its files share into a file that both import."
    );
}

#[test]
fn a_cycle_among_files_is_found_however_it_is_written() {
    let parent = "mod a;\nmod b;\nmod c;\npub use a::A;\npub use c::C;\npub struct Parent;\nfn run() { b::call() }";
    let siblings = Some("shop: a, b");
    for (code_of_b, cycle) in [
        ("use super::a::A;\nfn f(_: A) {}", siblings),
        ("use super::{A as Other, C};\nfn f(_: Other) {}", siblings),
        ("use super::a::{self};\nfn f(_: a::A) {}", siblings),
        ("use super::*;\nfn f(_: A) {}", siblings),
        ("fn f() { crate::shop::A::new() }", siblings),
        ("mod inner;", siblings),
        (
            "use super::Parent;\nfn f(_: Parent) {}",
            Some("shop: b, mod.rs"),
        ),
        ("use super::C;\nfn f(_: C) {}", None),
        ("// super::A\nconst TEXT: &str = \"super::A\";", None),
        ("#[cfg(test)]\nmod inner;", None),
        (
            "#[cfg(test)]\nmod tests {\n    fn f() {}\n    fn g(_: crate::shop::A) {}\n}",
            None,
        ),
        ("#[cfg(test)]\nfn f() {\n}\nfn g(_: super::A) {}", siblings),
    ] {
        let files = [
            ("lib.rs", "mod shop;"),
            ("shop/mod.rs", parent),
            ("shop/a.rs", "pub struct A;\nfn f() { super::b::call() }"),
            ("shop/b/mod.rs", &format!("pub fn call() {{}}\n{code_of_b}")),
            ("shop/b/inner.rs", "fn f(_: super::super::A) {}"),
            ("shop/c.rs", "pub struct C;"),
        ];
        let files = Files::from(files.map(|(path, text)| (path.to_owned(), text.to_owned())));
        assert_eq!(
            Vec::from_iter(cycles(&files)),
            Vec::from_iter(cycle),
            "{code_of_b}"
        );
    }
}
