//! What a rule refuses, the real program refuses too: the lines of rules.txt that end in `# PROGRAM: WORDS`.

use crate::common::*;
use crate::lab::hosts::Hosts;
use crate::lab::{Sandbox, binaries};

/// `start` runs the program on the project's folder `tree`, which was rendered with the line's rules waived.
fn assert_each_exits(is_chosen: fn(&str) -> bool, start: impl Fn(&Project, &str, &str) -> Done) {
    let cases = include_str!("../cli/rules.txt")
        .lines()
        .filter_map(|line| line.split_once(" # "));
    let (mut tried, mut misses) = (0, Vec::new());
    for (case, expected) in cases {
        let [rule, release, toml] = case.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let (program, words) = expected.split_once(": ").unwrap();
        if !is_chosen(program) {
            continue;
        }
        let project = Project::with(&toml.replace("; ", "\n"));
        let spec = project.read("cluster.toml").replace("1.34.3", release);
        let rules = Vec::from_iter(rule.split(','));
        project.write("cluster.toml", format!("allow = {rules:?}\n{spec}"));
        project.run("build --init").ok();
        project.run("render --node cp-1 --out tree").ok();
        let done = start(&project, release, program);
        tried += 1;
        if !matches!(done.code, Some(1 | 2)) || !done.out.contains(words) {
            misses.push(format!(
                "{case}\n  {:?}: {}",
                done.code,
                done.out.lines().last().unwrap_or_default()
            ));
        }
    }
    assert!(tried >= 10 && misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn each_pod_exits_where_a_rule_says_that_it_would() {
    assert_each_exits(
        |program| program != "kubelet",
        |project, release, program| {
            let node = project.node();
            let command = if program == "kube-proxy" {
                let objects = node.objects("etc/kubernetes/bootstrap/30-kube-proxy.yaml");
                project.write(
                    "proxy.yaml",
                    objects[2]["data"]["config.conf"].as_str().unwrap(),
                );
                "kube-proxy --config=proxy.yaml".to_owned()
            } else {
                let container = node.container(program);
                let variable =
                    |pair: &Json| format!("{}={} ", pair["name"].as_str().unwrap(), pair["value"]);
                let variables: String = container["env"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(variable)
                    .collect();
                format!("env {variables}'{}'", node.command(program).join("' '"))
            };
            Sandbox::new(project, release, &["10.0.0.11"])
                .sh(&format!("timeout -s KILL 30 {command} 2>&1"))
        },
    );
}

/// On a whole host, since a kubelet reads some of its settings only once it has reached containerd.
#[test]
fn the_kubelet_exits_where_a_rule_says_that_it_would() {
    let hosts = Hosts::new();
    hosts.up("cp-1", 11);
    assert_each_exits(
        |program| program == "kubelet",
        |project, release, _| {
            project
                .sh("tar -cf tree.tar --no-recursion -C tree $(find tree -type f -printf '%P\\n')")
                .ok();
            hosts.pipe(
                "cp-1",
                "tar -xf - -C /; rm -r /etc/kubernetes/manifests/*",
                &project.path("tree.tar"),
            );
            hosts.pipe(
                "cp-1",
                "cat > /root/kubelet; chmod +x /root/kubelet",
                &binaries(release).join("kubelet"),
            );
            hosts.sh(
                "cp-1",
                r#"flags=$(grep -oE -- '--[a-z-]+=[^ "]*' /etc/systemd/system/kubelet.service.d/10-kubebale.conf)
                   systemctl start containerd; timeout -s KILL 30 /root/kubelet $flags 2>&1"#,
            )
        },
    );
}
