//! An external cloud provider. Nothing here is particular to one: that is in `resolve::cloud`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::Feature;
use crate::compile::plan::objects::{self, CONTROL_PLANE, Subject, unexpanded};
use crate::compile::plan::service::Runs;
use crate::compile::plan::{Content, KeyRef, MachinePlan};
use crate::format::Template;
use crate::model::Component::{ControllerManager, Kubelet};
use crate::spec::Image;
use crate::spec::cloud::Provider;

pub const FEATURE: Feature = Feature::new("cloud", edit).with_image(
    Image::CloudController,
    Runs::OnControlPlane,
    |cluster| {
        cluster
            .cloud
            .as_ref()
            .is_some_and(|cloud| cloud.provider.is_some())
    },
);

const NAME: &str = "cloud-controller-manager";

fn edit(plan: &mut MachinePlan<'_>) {
    let Some(cloud) = &plan.context.cluster.cloud else {
        return;
    };
    plan.edit_for(Kubelet, cloud.origin)
        .set("cloud-provider", "external");
    plan.edit_for(ControllerManager, cloud.origin)
        .set("cloud-provider", "external")
        .set("configure-cloud-routes", false);
    if cloud
        .provider
        .is_some_and(|provider| provider.short_hostname)
    {
        let host = &plan.context.cluster.host;
        // A node's archive may bring nothing into an OS image's /usr.
        let folder = match host.layout.is_usr() {
            true => crate::model::layout::KUBEBALE,
            false => &host.bin_dir,
        };
        let script = format!("{folder}/kubebale-short-hostname");
        plan.put(
            &script,
            0o755,
            Content::text(include_str!("files/short-hostname.sh")),
        );
        plan.put(
            crate::model::layout::SHORT_HOSTNAME_DROP_IN,
            0o600,
            Content::Template(
                Template("[Service]\nExecStartPre={{ program | unit_value }}\n"),
                json!({ "program": script }),
            ),
        );
    }
    let (Some(config), Some(_)) = (&cloud.config, plan.machine.control_plane()) else {
        return;
    };
    let data = json!({ "data": { "cloud.conf": BASE64_STANDARD.encode(&config.value) } });
    let (mut all, mut fills) = (
        vec![objects::system("v1", "Secret", "cloud-config", data)],
        Vec::new(),
    );
    if let Some(provider) = cloud.provider {
        let role = format!("system:{NAME}");
        let mut daemons = objects::workload(
            "DaemonSet",
            &format!("{}-{NAME}", provider.name),
            NAME,
            pod(plan, provider),
        );
        daemons["spec"]["template"]["metadata"]["annotations"] = json!({});
        fills.push(
            KeyRef::Checksum(config.value.clone())
                .text_at("/1/spec/template/metadata/annotations/checksum~1cloud.conf"),
        );
        all.extend([
            daemons,
            objects::service_account(NAME),
            objects::cluster_role(&role, (provider.permissions)()),
            objects::binding(&role, &role, &Subject::ServiceAccount(NAME)),
        ]);
    }
    plan.bootstrap("25-cloud", all, fills);
}

fn pod(plan: &MachinePlan<'_>, provider: &Provider) -> Json {
    let cluster = plan.context.cluster;
    let proxy = cluster
        .proxy
        .iter()
        .flat_map(|proxy| super::proxy::variables(plan, proxy));
    let mut volumes = vec![json!({ "name": "config", "secret": { "secretName": "cloud-config" } })];
    let mut mounts =
        vec![json!({ "name": "config", "mountPath": "/etc/config", "readOnly": true })];
    for (index, folder) in cluster.host.ca_dirs.iter().enumerate() {
        volumes.push(json!({ "name": format!("host-ca-{index}"), "hostPath": { "path": super::host_ca_source(&cluster.host, folder), "type": "DirectoryOrCreate" } }));
        mounts.push(json!({ "name": format!("host-ca-{index}"), "mountPath": folder.to_string(), "readOnly": true }));
    }
    json!({
        "containers": [{
            "name": NAME,
            "image": cluster.images.on_node(Image::CloudController),
            "imagePullPolicy": "IfNotPresent",
            "command": [
                provider.program,
                format!("--cloud-provider={}", provider.name),
                "--cloud-config=/etc/config/cloud.conf",
                format!("--cluster-name={}", cluster.name),
                "--bind-address=127.0.0.1",
                "--configure-cloud-routes=false",
                "--use-service-account-credentials=false",
            ],
            "env": proxy.map(|(name, value)| json!({ "name": name, "value": unexpanded(&value) })).collect::<Json>(),
            "resources": { "requests": { "cpu": "200m" } },
            "volumeMounts": mounts,
        }],
        // It initialises the nodes that the cluster's DNS waits for.
        "dnsPolicy": "Default",
        "hostNetwork": true,
        "nodeSelector": { CONTROL_PLANE: "" },
        "priorityClassName": "system-node-critical",
        "securityContext": { "runAsUser": 1001 },
        "serviceAccountName": NAME,
        "tolerations": [{ "operator": "Exists" }],
        "volumes": volumes,
    })
}
