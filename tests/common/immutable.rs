//! The changes in immutable.txt, and what `diff` makes of them.

use std::collections::BTreeMap;

use super::Project;

const TEMPLATE: &str =
    "template: {metadata: {labels: {a: b, c: d}}, spec: {containers: [{name: c, image: a}]}}";
const CLAIM: &str = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";

pub struct Case {
    /// Of its object.
    pub name: String,
    pub line: &'static str,
    pub old: String,
    pub new: String,
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    let mut object = String::new();
    for line in include_str!("immutable.txt").lines() {
        if line.starts_with('{') {
            object = line.replace("TEMPLATE", TEMPLATE).replace("CLAIM", CLAIM);
        } else if let Some((left, to)) = line.split_once(" => ").filter(|_| !line.starts_with('#'))
        {
            let (_, from) = left.split_once(' ').unwrap();
            assert!(object.contains(from), "{line}");
            let number = (cases.len() + 1).to_string();
            let finish = |text: &str| text.replace('+', "").replace("NN", &number);
            let is_crd = object.contains("things.");
            cases.push(Case {
                name: finish(if is_crd { "things.cNN.example" } else { "cNN" }),
                line,
                old: finish(&object),
                new: finish(&object.replacen(from, to, 1)),
            });
        }
    }
    cases
}

/// Writes old.yaml and new.yaml, and gives the action that `diff` names for each case's object.
pub fn actions(project: &Project) -> BTreeMap<String, String> {
    let cases = cases();
    let old = cases.iter().map(|case| format!("---\n{}\n", case.old));
    let new = cases.iter().map(|case| format!("---\n{}\n", case.new));
    for (side, text) in [("old", String::from_iter(old)), ("new", new.collect())] {
        project.write(&format!("{side}.yaml"), text).write(
            &format!("{side}.toml"),
            format!("imports = 'cluster.toml'\nbootstrap.manifests.all = '{side}.yaml'"),
        );
    }
    let report = project.run("diff old.toml new.toml --json").json();
    let mut actions = BTreeMap::new();
    for change in report["objects"].as_array().unwrap() {
        let [object, action] = ["object", "action"].map(|field| change[field].as_str().unwrap());
        let name = object.rsplit([' ', '/']).next().unwrap();
        actions.insert(name.to_owned(), action.to_owned());
    }
    actions
}
