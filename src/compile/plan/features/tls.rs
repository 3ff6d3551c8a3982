//! One TLS profile on every server.

use serde_json::json;

use super::Feature;
use crate::compile::plan::MachinePlan;
use crate::model::Component::{ApiServer, ControllerManager, Etcd, Scheduler};
use crate::spec::{Data, Value};

pub const FEATURE: Feature = Feature::new("tls", edit);

fn edit(plan: &mut MachinePlan<'_>) {
    let tls = &plan.settings().tls;
    let minimum = format!("VersionTLS1{}", tls.minimum);
    for component in [ApiServer, ControllerManager, Scheduler] {
        plan.edit(component)
            .set_from("tls-min-version", tls.minimum.origin, &minimum);
    }
    // etcd speaks nothing below TLS 1.2, which is its default.
    if *tls.minimum == 3 {
        plan.edit(Etcd)
            .set_from("tls-min-version", tls.minimum.origin, "TLS1.3");
    }
    for cipher in &tls.ciphers {
        for component in [ApiServer, ControllerManager, Scheduler] {
            plan.edit(component)
                .add_item_from("tls-cipher-suites", cipher.origin, cipher);
        }
        plan.edit(Etcd)
            .add_item_from("cipher-suites", cipher.origin, cipher);
    }
    plan.configure_kubelet(&json!({ "tlsMinVersion": minimum }));
    if let Some(first) = tls.ciphers.first() {
        let ciphers = tls
            .ciphers
            .iter()
            .map(|cipher| Value::new(Data::Text(cipher.value.clone()), cipher.origin));
        plan.kubelet_config.set(
            "tlsCipherSuites",
            Value::new(Data::List(ciphers.collect()), first.origin),
        );
    }
}
