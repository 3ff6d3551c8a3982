//! What a rule refuses, the real program refuses too: the lines of rules.txt that end in `# PROGRAM: WORDS`.

use crate::common::*;
use crate::lab::Sandbox;

#[test]
fn each_program_exits_where_a_rule_says_that_it_would() {
    let cases: Vec<_> = include_str!("../cli/rules.txt").lines().filter_map(|line| line.split_once(" # ")).collect();
    assert!(cases.len() >= 40);
    let mut misses = Vec::new();
    for (case, expected) in cases {
        let [rule, release, toml] = case.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{case}") };
        let (program, words) = expected.split_once(": ").unwrap();
        let project = Project::with(&toml.replace("; ", "\n"));
        project.write(
            "cluster.toml",
            format!("allow = {rule:?}\n{}", project.read("cluster.toml").replace("1.34.3", release)),
        );
        let node = project.node();
        project.run("render --node cp-1 --out tree").ok();
        let command = match program {
            "kubelet" => {
                "kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf".to_owned()
            }
            "kube-proxy" => {
                let objects = node.objects("etc/kubernetes/bootstrap/30-kube-proxy.yaml");
                project.write("proxy.yaml", objects[2]["data"]["config.conf"].as_str().unwrap());
                "kube-proxy --config=proxy.yaml".to_owned()
            }
            _ => {
                let container = node.container(program);
                let variable = |pair: &Json| format!("{}={} ", pair["name"].as_str().unwrap(), pair["value"]);
                let variables: String = container["env"].as_array().into_iter().flatten().map(variable).collect();
                format!("env {variables}'{}'", node.command(program).join("' '"))
            }
        };
        let done = Sandbox::new(&project, release, &["10.0.0.11"]).sh(&format!("timeout -s KILL 30 {command} 2>&1"));
        if !matches!(done.code, Some(1 | 2)) || !done.out.contains(words) {
            misses.push(format!("{case}\n  {:?}: {}", done.code, done.out.lines().last().unwrap_or_default()));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}
