//! A default build against the scored checks of the CIS benchmark. docs/security.md has the table.

use crate::common::*;

#[test]
fn a_default_build_meets_each_scored_check() {
    for version in ["1.29.4", "1.34.3"] {
        let project = Project::with("");
        let node = project.replace("1.34.3", version).node();
        let (base, kubelet) = (
            project.output("base-control-plane-amd64"),
            node.yaml("var/lib/kubelet/config.yaml"),
        );
        let mut checked = 0;
        for row in include_str!("../../docs/security.md")
            .lines()
            .filter(|row| row.starts_with("| ") && row[2..].starts_with(char::is_numeric))
        {
            let cells: Vec<String> = row
                .split('|')
                .map(|cell| cell.trim().replace('`', ""))
                .collect();
            let (id, place, wanted) = (&cells[1], &*cells[2], &*cells[3]);
            let (subject, test) = wanted.split_once(' ').unwrap();
            let value =
                match place {
                    "file" => format!(
                        "{:04o}",
                        if node.has(subject) { &node } else { &base }.mode(subject)
                    ),
                    "tmpfiles.d" => node
                        .text("etc/tmpfiles.d/kubebale-etcd.conf")
                        .replace(' ', ","),
                    "kubelet" => kubelet
                        .pointer(&format!("/{}", subject.replace('.', "/")))
                        .map(|value| value.to_string().replace('"', ""))
                        .unwrap_or_default(),
                    "kube-proxy" => {
                        serde_saphyr::from_str::<Json>(
                            node.objects("etc/kubernetes/bootstrap/30-kube-proxy.yaml")[2]["data"]
                                ["config.conf"]
                                .as_str()
                                .unwrap(),
                        )
                        .unwrap()[subject]
                            .as_str()
                            .unwrap()
                            .into()
                    }
                    pod => node.flag(pod, subject.trim_start_matches("--")),
                };
            let holds = match test.split_once(' ').unwrap() {
                ("is", "set") => !value.is_empty(),
                ("is", "absent") => value.is_empty(),
                ("is", exact) => value == exact,
                ("has", item) => value.split(',').any(|own| own == item),
                ("lacks", item) => !value.contains(item),
                ("≥", least) => value.parse::<u32>().unwrap() >= least.parse().unwrap(),
                other => panic!("{other:?}"),
            };
            assert!(holds, "{id} on {version}: {wanted}, and it is {value:?}");
            checked += 1;
        }
        assert!(checked >= 56, "{checked}");
    }
}
