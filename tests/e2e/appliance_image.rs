//! The real helm renders an appliance's chart, and the release's programs judge the node that a clone builds.

use crate::charts::{with_tools, write_chart};
use crate::common::*;
use crate::lab::LATEST;
use crate::trial::equip;

const DATABASE: &str = "{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {password: {{ randAlphaNum 20 | quote }}}
{{- end }}
";

#[test]
fn test_judges_the_node_that_a_clone_builds_from_a_baked_chart() {
    let maker = Project::edge();
    write_chart(&maker);
    maker
        .write("chart/templates/database.yaml", DATABASE)
        .append("[images]\netcd = 'registry.k8s.io/etcd:3.5.16-0'")
        .append("[charts.app]\nsource = 'chart'\nnamespace = 'shop'\nhooks = 'apply'\nvalues.hook = true")
        .run("init")
        .ok();
    with_tools(&maker, "kubebale fetch").refused("`appliance.secrets`");
    maker.append(
        "values.existingSecret = 'database'\n[appliance.secrets]\n'shop/database' = ['password']",
    );
    with_tools(&maker, "kubebale fetch").ok();

    equip(&maker, LATEST);
    let report = maker.run("test --programs bin --json").json();
    assert_eq!(report["from_image"], true, "{report:#}");
    assert_eq!(report["trials"][0]["passed"].as_array().unwrap().len(), 7);

    // The clone has no helm, no cache and none of the maker's files.
    maker.run("build --public").ok();
    let (clone, base) = (Project::empty(), maker.archive("base-control-plane-amd64"));
    clone
        .sh(&format!(
            "mkdir root; tar -xzf {} -C root
             kubebale firstboot --root root --address 10.0.0.5 root/etc/kubebale/cluster.toml",
            base.display()
        ))
        .ok();
    let objects = clone.read("root/etc/kubernetes/bootstrap/50-+app+objects.yaml");
    assert!(objects.contains("kind: Deployment") && objects.contains("name: migrate-"));

    // Only the API server knows that this is wrong.
    let faulty = "apiVersion: v1\nkind: Service\nmetadata: {name: app}\nspec: {ports: [{port: 80, protocol: QUIC}]}\n";
    maker.write("chart/templates/service.yaml", faulty);
    with_tools(&maker, "kubebale fetch").ok();
    let said = maker.run("test --programs bin").refused("QUIC");
    assert!(said.contains("source = 'chart'"), "{said}");
}
