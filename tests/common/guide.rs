//! Types along with a guide, as its reader would. Each machine of the guide is a home folder.

use regex::Regex;

use super::manual::Page;
use super::{Done, Project};

/// One `sh` block of a guide, whose first line is `# on the MACHINE`.
pub struct Step {
    pub machine: String,
    pub commands: String,
    /// The `text` block that follows, if there is one.
    pub output: String,
}

impl Page {
    pub fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for block in self.text.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", script) => {
                    let (first, commands) = script.split_once('\n').unwrap();
                    let machine = first.strip_prefix("# on the ").expect("a machine's name");
                    steps.push(Step {
                        machine: machine.replace(['\'', ' '], "-"),
                        commands: commands.to_owned(),
                        output: String::new(),
                    });
                }
                ("text", output) => steps.last_mut().unwrap().output += output,
                _ => {}
            }
        }
        assert!(!steps.is_empty(), "{} has no commands", self.path);
        steps
    }
}

/// The lines of a page's sample output that were not printed. `…` stands for any text, and spacing is ignored.
pub fn unprinted<'a>(sample: &'a str, printed: &str) -> Vec<&'a str> {
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let is_printed = |line: &str| {
        let pattern = regex::escape(&squeeze(line)).replace('…', ".*");
        let pattern = Regex::new(&pattern).unwrap();
        printed.lines().any(|it| pattern.is_match(&squeeze(it)))
    };
    sample.lines().filter(|line| !is_printed(line)).collect()
}

pub struct Reader {
    /// It holds a home folder for each machine, and the folders that the machines share.
    pub machines: Project,
    /// This runs before each step, to set variables and to define stand-ins as shell functions.
    prelude: String,
}

impl Reader {
    pub fn new(prelude: &str) -> Self {
        let machines = Project::empty();
        machines.sh("mkdir usb").ok();
        let prelude = prelude.to_owned();
        Self { machines, prelude }
    }

    /// Runs commands in the folder where that machine's last ones ended. All that they print is in `out`.
    pub fn run(&self, machine: &str, commands: &str) -> Done {
        let root = self.machines.root().display();
        let commands = commands
            .replace("/tmp/published", &format!("{root}/published"))
            .replace("/media/usb", &format!("{root}/usb"));
        let done = self.machines.sh(&format!(
            r#"exec 2>&1; unset KUBEBALE_CACHE XDG_CACHE_HOME; export HOME={root}/{machine} no_proxy='*'
            mkdir -p ~; cd; [ ! -e .last-folder ] || cd "$(cat .last-folder)"
            {}
            {commands}
            pwd > ~/.last-folder"#,
            self.prelude
        ));
        eprintln!("{machine}$ {commands}\n{}", done.out);
        done
    }

    /// Runs a step, which fails unless it prints what the guide shows.
    pub fn follow(&self, step: &Step) -> Done {
        let mut done = self.run(&step.machine, &step.commands);
        let missing = unprinted(&step.output, &done.out);
        if !missing.is_empty() {
            done.code = Some(1);
            done.err = format!("the guide also shows {missing:#?}");
        }
        done
    }
}
