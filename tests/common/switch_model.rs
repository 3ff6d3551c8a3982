//! Random histories on one node, beside a model of what its tree must then be.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{Done, Json, MINIMAL, Project, Tree, WORKER};

/// Mode and content, by real path. A link has the mode 0, and its target as content.
type Files = BTreeMap<String, (u32, Vec<u8>)>;

/// Each build's `[files]`. A path is a file in one and a folder in another, and `/bin` links to `usr/bin`.
const BUILDS: [&[(&str, &str)]; 6] = [
    &[],
    &[
        ("/etc/a", "1"),
        ("/bin/tool", "same"),
        ("/etc/motd", "same"),
    ],
    &[("/etc/a/b", "2"), ("/usr/bin/tool", "same")],
    &[
        ("/etc/a/b/c", "3"),
        ("/usr/bin/tool", "3"),
        ("/etc/motd", "3"),
    ],
    &[
        ("/etc/a", "4"),
        ("/etc/kubernetes/manifests/own.yaml", "{}"),
    ],
    &[
        ("/etc/a/b", "5"),
        ("/etc/a/d", "same"),
        ("/etc/motd", "same"),
        ("/bin/tool", "5"),
    ],
];
const HOST_PATHS: [&str; 6] = [
    "etc/a",
    "etc/a/b",
    "etc/a/d",
    "etc/motd",
    "usr/bin/tool",
    "etc/containerd/config.toml",
];
const STATE: &str = "var/lib/kubebale/generations";
const KEPT: usize = 5;
pub const ROLLBACK: &str = "kubebale rollback --root root";

/// Makes a command line that is cut short, from a whole one and a random number.
pub type Interrupt = dyn Fn(&str, usize) -> String;

pub struct Builds {
    project: Project,
    files: Vec<Files>,
}

impl Builds {
    pub fn new() -> Self {
        let project = Project::empty();
        let mut files = Vec::new();
        for (index, own) in BUILDS.iter().enumerate() {
            let entries: String = own
                .iter()
                .map(|(path, text)| format!("[files.'{path}']\ncontent = '{text}'\n"))
                .collect();
            project
                .write("cluster.toml", format!("{MINIMAL}{WORKER}{entries}"))
                .build();
            let mut all = Files::new();
            for output in ["base-worker-amd64", "node-w-1"] {
                let copy = project.path(&format!("{index}-{output}.tar.gz"));
                fs::copy(project.archive(output), &copy).unwrap();
                all.extend(
                    Tree::of(&copy)
                        .0
                        .into_iter()
                        .map(|(path, file)| (real(&path), file)),
                );
            }
            files.push(all);
        }
        Self { project, files }
    }

    fn archives(&self, build: usize) -> String {
        format!("{}/{build}-*.tar.gz", self.project.root().display())
    }

    pub fn apply(&self, build: usize) -> String {
        format!(
            "kubebale apply --root root --unsigned --take-over {}",
            self.archives(build)
        )
    }
}

fn real(path: &str) -> String {
    path.strip_prefix("bin/")
        .map_or(path.to_owned(), |rest| format!("usr/bin/{rest}"))
}

fn is_below(path: &str, folder: &str) -> bool {
    path.starts_with(&format!("{folder}/"))
}

fn nest(one: &str, other: &str) -> bool {
    is_below(one, other) || is_below(other, one)
}

fn read_tree(root: &Path, folder: &Path, files: &mut Files) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.strip_prefix(root).unwrap().display().to_string();
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_symlink() {
            files.insert(
                name,
                (
                    0,
                    fs::read_link(&path).unwrap().display().to_string().into(),
                ),
            );
        } else if metadata.is_dir() {
            read_tree(root, &path, files);
        } else {
            files.insert(
                name,
                (
                    metadata.permissions().mode() & 0o7777,
                    fs::read(&path).unwrap(),
                ),
            );
        }
    }
}

#[derive(Clone, Default)]
struct Model {
    /// Each generation's number and build.
    history: Vec<(u64, usize)>,
    /// The host's own files, in their places or saved.
    host: Files,
    /// Everything outside kubebale's state.
    tree: Files,
    /// Contents that kubebale did not write.
    precious: Vec<Vec<u8>>,
    is_from_tar: bool,
}

pub struct Node<'a> {
    builds: &'a Builds,
    pub project: Project,
    model: Model,
    story: Vec<String>,
}

impl<'a> Node<'a> {
    pub fn new(builds: &'a Builds) -> Self {
        let project = Project::empty();
        project
            .sh("mkdir -p root/usr/bin; ln -s usr/bin root/bin")
            .ok();
        let host = Files::from([("bin".to_owned(), (0, b"usr/bin".to_vec()))]);
        let model = Model {
            tree: host.clone(),
            host,
            ..Model::default()
        };
        Self {
            builds,
            project,
            model,
            story: Vec::new(),
        }
    }

    pub fn copy(&self) -> Self {
        Self {
            builds: self.builds,
            project: self.project.copy(),
            model: self.model.clone(),
            story: self.story.clone(),
        }
    }

    fn current(&self) -> Option<usize> {
        self.model.history.last().map(|(_, build)| *build)
    }

    fn number(&self) -> u64 {
        self.model.history.last().map_or(0, |(number, _)| *number)
    }

    fn run(&mut self, script: &str) -> Done {
        let done = self.project.sh(script);
        self.story.push(format!(
            "{script}\n  -> {:?} {}{}",
            done.code, done.out, done.err
        ));
        done
    }

    #[track_caller]
    fn require(&self, holds: bool, what: &str) {
        assert!(holds, "{what}, after:\n{}", self.story.join("\n"));
    }

    /// The tree outside kubebale's state. No byte of the host's may be missing from the whole.
    fn disk(&self) -> Files {
        let mut files = Files::new();
        read_tree(
            &self.project.path("root"),
            &self.project.path("root"),
            &mut files,
        );
        for content in &self.model.precious {
            let is_kept = files.values().any(|(_, bytes)| bytes == content);
            self.require(is_kept, &format!("{} is gone", content.escape_ascii()));
        }
        files.retain(|path, _| !is_below(path, STATE));
        files
    }

    fn compare(&self) {
        let disk = self.disk();
        let paths = disk.keys().chain(self.model.tree.keys());
        let different: Vec<&String> = paths
            .filter(|path| disk.get(*path) != self.model.tree.get(*path))
            .collect();
        self.require(
            different.is_empty(),
            &format!("the tree differs at {different:?}"),
        );
    }

    /// The current generation, and each of the host's files that has a place beside it.
    fn settle(&mut self) {
        let extra = self.model.history.len().saturating_sub(KEPT);
        self.model.history.drain(..extra);
        let own = self
            .current()
            .map_or(Files::new(), |build| self.builds.files[build].clone());
        let mut tree = self.model.host.clone();
        tree.retain(|path, _| !own.keys().any(|file| nest(file, path)));
        tree.extend(own);
        self.model.tree = tree;
        self.model.is_from_tar = false;
        self.compare();
    }

    fn push(&mut self, build: usize) {
        if self.current() != Some(build) {
            self.model.history.push((self.number() + 1, build));
        }
    }

    /// A folder that holds one of the host's files cannot give way to a file.
    fn is_blocked(&self, build: usize) -> bool {
        let mut visible = self.model.host.keys().filter(|path| !self.is_saved(path));
        visible.any(|path| {
            self.builds.files[build]
                .keys()
                .any(|file| is_below(path, file))
        })
    }

    fn is_saved(&self, path: &String) -> bool {
        self.model.tree.get(path) != self.model.host.get(path)
    }

    pub fn apply(&mut self, build: usize) {
        let done = self.run(&self.builds.apply(build));
        if self.is_blocked(build) {
            self.require(
                done.err.contains("move it away"),
                "a folder with the host's files was replaced",
            );
            return self.compare();
        }
        self.require(done.passed(), "apply failed");
        self.push(build);
        self.settle();
        let status = self.run("kubebale status --root root");
        self.require(status.passed(), "status fails");
    }

    /// Where a rollback leads: to a build, or to the bare host.
    fn way_back(&self) -> Option<Option<usize>> {
        match self.model.history[..] {
            [.., (_, previous), _] => Some(Some(previous)),
            [(1, _)] if self.model.host.keys().any(|path| self.is_saved(path)) => Some(None),
            _ => None,
        }
    }

    pub fn rollback(&mut self) {
        let done = self.run(ROLLBACK);
        match self.way_back() {
            Some(Some(build)) if self.is_blocked(build) => {
                self.require(!done.passed(), "a folder was replaced")
            }
            Some(_) => {
                self.require(done.passed(), "rollback failed");
                self.model.history.pop();
                self.settle();
            }
            None => self.require(
                done.err.contains("no earlier generation"),
                "rollback went nowhere",
            ),
        }
        self.compare();
    }

    /// Plain tar replaces whatever is there, and cannot turn a file into a folder, so it is used where neither matters.
    fn unpack(&mut self, build: usize) {
        let files = &self.builds.files[build];
        let is_shipped = |path: &String| {
            self.builds
                .files
                .iter()
                .any(|own| own.get(path) == self.model.tree.get(path))
        };
        let is_in_the_way = |path: &String| {
            let is_edited =
                !is_shipped(path) && self.model.host.get(path) != self.model.tree.get(path);
            is_edited
                || files
                    .keys()
                    .any(|file| nest(file, path) || (file == path && !is_shipped(path)))
        };
        let has_folder = files
            .keys()
            .any(|file| self.project.path("root").join(file).is_dir());
        if self.model.is_from_tar
            || self.current() == Some(build)
            || has_folder
            || self.model.tree.keys().any(is_in_the_way)
        {
            return;
        }
        let archives = self.builds.archives(build);
        self.run(&format!(
            "for archive in {archives}; do tar -xpzf $archive -C root; done"
        ))
        .ok();
        self.push(build);
        self.model.tree.extend(files.clone());
        self.model.is_from_tar = true;
        self.compare();
    }

    fn write(&mut self, path: &str, mode: u32, content: &[u8]) {
        let file = format!("root/{path}");
        self.project.write(&file, content);
        fs::set_permissions(self.project.path(&file), fs::Permissions::from_mode(mode)).unwrap();
        self.story
            .push(format!("{path} gets {}", content.escape_ascii()));
        self.model
            .tree
            .insert(path.to_owned(), (mode, content.to_vec()));
        self.model.precious.push(content.to_vec());
    }

    /// It may have the very content that a build ships.
    pub fn add_host_file(&mut self, path: &str, is_same: bool) {
        let mut known = self.model.tree.keys().chain(self.model.host.keys());
        if known.any(|other| other == path || nest(other, path))
            || self.project.path("root").join(path).exists()
        {
            return;
        }
        let content = if is_same {
            "same".to_owned()
        } else {
            format!("host {}", self.story.len())
        };
        self.write(path, 0o640, content.as_bytes());
        self.model
            .host
            .insert(path.to_owned(), (0o640, content.into()));
    }

    /// What tar has installed has no copy to come back to, so it is not edited.
    pub fn edit(&mut self, choice: usize) {
        let Some(build) = self.current().filter(|_| !self.model.is_from_tar) else {
            return;
        };
        let is_candidate =
            |path: &&String| HOST_PATHS.contains(&path.as_str()) || path.ends_with("config.yaml");
        let paths: Vec<String> = self.builds.files[build]
            .keys()
            .filter(is_candidate)
            .cloned()
            .collect();
        let path = &paths[choice % paths.len()];
        if self.model.tree[path] == self.builds.files[build][path] {
            self.write(path, 0o644, format!("edit {}", self.story.len()).as_bytes());
        }
    }

    /// Runs an `apply` of a build, or else a rollback, that is cut short. Returns whether it still finished.
    pub fn interrupt(&mut self, build: Option<usize>, script: &str) -> bool {
        let before = self.number();
        self.run(script);
        self.disk();
        let status: Json =
            serde_json::from_str(&self.project.run("status --root root --json").out).unwrap();
        let is_pending = self
            .project
            .sh(&format!("grep -q is_rollback root/{STATE}/state.json"))
            .passed();
        let has_finished = !is_pending && status["generation"].as_u64().unwrap_or(0) != before;
        if has_finished {
            match build {
                Some(build) => self.push(build),
                None => drop(self.model.history.pop()),
            }
            self.settle();
        }
        has_finished
    }

    /// After an unfinished `apply`, the node must return to the generation that it ran.
    pub fn undo(&mut self) {
        let state = self.project.path("root").join(STATE);
        let has_record = state.join("state.json").exists() || state.join("begun").exists();
        let done = self.run(ROLLBACK);
        self.require(done.passed() == has_record, "rollback failed");
        if has_record {
            self.settle()
        } else {
            self.compare()
        }
    }

    fn interrupted_apply(&mut self, build: usize, script: &str, recovery: usize) {
        let next = recovery / 2 % BUILDS.len();
        let cannot_start =
            self.current() == Some(build) || self.is_blocked(build) || self.is_blocked(next);
        if cannot_start || self.interrupt(Some(build), script) {
            return;
        }
        if recovery.is_multiple_of(2) {
            self.undo()
        } else {
            self.apply(next)
        }
    }

    fn interrupted_rollback(&mut self, script: &str, recovery: usize) {
        let next = recovery / 2 % BUILDS.len();
        let can_start = self
            .way_back()
            .is_some_and(|back| !back.is_some_and(|build| self.is_blocked(build)));
        if !can_start || self.is_blocked(next) || self.interrupt(None, script) {
            return;
        }
        if recovery.is_multiple_of(2) {
            self.rollback()
        } else {
            self.apply(next)
        }
    }
}

pub fn run_histories(seeds: std::ops::Range<u8>, steps: usize, interrupt: &Interrupt) {
    let builds = Builds::new();
    let mut story = String::new();
    for seed in seeds {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut pick = |count: usize| random.random_range(0..count);
        let mut node = Node::new(&builds);
        for _ in 0..steps {
            let build = pick(BUILDS.len());
            match pick(14) {
                0..3 => node.apply(build),
                3..5 => node.rollback(),
                5..7 => node.unpack(build),
                7..9 => node.add_host_file(HOST_PATHS[pick(HOST_PATHS.len())], pick(3) == 0),
                9 => node.edit(pick(100)),
                10..13 => node.interrupted_apply(
                    build,
                    &interrupt(&builds.apply(build), pick(10_000)),
                    pick(120),
                ),
                _ => node.interrupted_rollback(&interrupt(ROLLBACK, pick(10_000)), pick(120)),
            }
        }
        story += &node.story.concat();
    }
    for event in [
        "tar -xpzf",
        "is unfinished",
        "Put back the host's own",
        "edited by hand",
    ] {
        assert!(story.contains(event), "no history had {event:?}");
    }
}
