//! A default build against the scored checks of the CIS benchmark. docs/reference/security.md has the table.

use crate::common::*;

fn field(config: &Json, dotted: &str) -> Option<String> {
    let value = config.pointer(&format!("/{}", dotted.replace('.', "/")))?;
    Some(value.to_string().replace('"', ""))
}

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
        for row in include_str!("../../docs/reference/security.md")
            .lines()
            .filter(|row| row.starts_with("| ") && row[2..].starts_with(char::is_numeric))
        {
            let cells: Vec<String> = row
                .split('|')
                .map(|cell| cell.trim().replace('`', ""))
                .collect();
            let (id, place, wanted) = (&cells[1], &*cells[2], &*cells[3]);
            let (subject, test) = wanted.split_once(' ').unwrap();
            let value = match place {
                "file" => {
                    let tree = if node.has(subject) { &node } else { &base };
                    Some(format!("{:04o}", tree.mode(subject)))
                }
                "tmpfiles.d" => Some(
                    node.text("etc/tmpfiles.d/kubebale-etcd.conf")
                        .replace(' ', ","),
                ),
                "kubelet" => field(&kubelet, subject),
                "kube-proxy" => {
                    let objects = node.objects("etc/kubernetes/bootstrap/30-kube-proxy.yaml");
                    let config = objects[2]["data"]["config.conf"].as_str().unwrap();
                    field(&serde_saphyr::from_str(config).unwrap(), subject)
                }
                pod => node.optional_flag(pod, subject.trim_start_matches("--")),
            };
            let holds = match (test.split_once(' ').unwrap(), value.as_deref()) {
                (("is", "absent"), value) => value.is_none(),
                (("lacks", item), value) => !value.is_some_and(|value| value.contains(item)),
                (_, None) => false,
                (("is", "set"), Some(value)) => !value.is_empty(),
                (("is", exact), Some(value)) => value == exact,
                (("has", item), Some(value)) => value.split(',').any(|own| own == item),
                (("≥", least), Some(value)) => {
                    value.parse::<u32>().unwrap() >= least.parse().unwrap()
                }
                other => panic!("{other:?}"),
            };
            assert!(holds, "{id} on {version}: {wanted}, and it is {value:?}");
            checked += 1;
        }
        assert!(checked >= 56, "{checked}");
    }
}
