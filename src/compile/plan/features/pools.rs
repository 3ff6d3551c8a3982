//! Pools: unnamed workers that join by TLS bootstrap, and what the control plane needs to admit them.

use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Feature;
use crate::compile::plan::content::kubeconfig;
use crate::compile::plan::objects::{self, Subject};
use crate::compile::plan::{Content, Context, KeyRef, MachinePlan, Owner};
use crate::model::Component::{ApiServer, ControllerManager, Kubelet};
use crate::model::layout;
use crate::pki::{RootId, derive};
use crate::spec::{Machine, Pool};

pub const FEATURE: Feature = Feature::new("pools", edit);

const GROUP: &str = "system:bootstrappers:kubebale";

pub struct Token {
    pool: Owner,
    root: RootId,
    expires: Timestamp,
}

impl Token {
    fn current(context: Context<'_>, machine: &Machine, pool: &Pool) -> Self {
        let owner = context.owner("pool", &machine.name);
        Self {
            expires: pool.token_validity.after(owner.issued),
            pool: owner,
            root: context.lock.root.id.clone(),
        }
    }

    /// The public half.
    pub fn id(&self) -> String {
        derive::token(
            &Sha256::digest(format!(
                "{}/{}/{}",
                self.root,
                self.pool.name,
                self.pool.issued.as_second()
            ))
            .into(),
            6,
        )
    }

    fn secret_after(&self, prefix: String) -> KeyRef {
        KeyRef::Token {
            prefix,
            root: self.root.clone(),
            pool: self.pool.clone(),
        }
    }
}

/// Every token that the cluster accepts.
pub fn tokens(context: Context<'_>) -> impl Iterator<Item = Token> {
    let current = context
        .cluster
        .pools()
        .map(move |(machine, pool)| Token::current(context, machine, pool));
    current.chain(context.lock.previous_tokens.iter().map(|token| {
        let pool = Owner {
            kind: "pool",
            name: token.pool.clone(),
            issued: token.issued,
        };
        Token {
            pool,
            root: token.root.clone(),
            expires: token.expires,
        }
    }))
}

fn edit(plan: &mut MachinePlan<'_>) {
    if let Some(pool) = plan.machine.pool() {
        join(plan, pool);
    } else if plan.machine.control_plane().is_some()
        && plan.context.cluster.pools().next().is_some()
    {
        admit(plan);
    }
}

fn join(plan: &mut MachinePlan<'_>, pool: &Pool) {
    let (cluster, token) = (
        plan.context.cluster,
        Token::current(plan.context, plan.machine, pool),
    );
    // The CA by path, which the kubelet copies into its own kubeconfig: a new ca.crt then reaches it.
    let trust = json!({ "server": plan.server().url(), "certificate-authority": layout::CA });
    let config = kubeconfig(&cluster.name, "kubelet-bootstrap", trust, json!({}));
    let fill = token
        .secret_after(format!("{}.", token.id()))
        .text_at("/0/users/0/user/token");
    let path = plan.put(
        &layout::kubeconfig("bootstrap-kubelet"),
        0o600,
        Content::Objects(vec![config], vec![fill]),
    );
    plan.edit(Kubelet).set("bootstrap-kubeconfig", path);
    if cluster.network.services.first.addr().is_ipv6() {
        plan.edit(Kubelet).set("node-ip", "::");
    }
    plan.configure_kubelet(
        &json!({ "rotateCertificates": true, "serverTLSBootstrap": pool.verified }),
    );
}

fn admit(plan: &mut MachinePlan<'_>) {
    plan.edit(ApiServer)
        .set("enable-bootstrap-token-auth", true);
    if plan.context.cluster.pools().any(|(_, pool)| !pool.verified) {
        plan.edit(ApiServer).remove("kubelet-certificate-authority");
    }
    // A pool's kubelet renews only while it runs, so one that is off for long needs a certificate that lasts.
    if let Some(life) = plan.context.cluster.pki.node_validity {
        plan.edit(ControllerManager)
            .set_from("cluster-signing-duration", life.origin, life.go());
    }
    let approve = "system:certificates.k8s.io:certificatesigningrequests";
    let mut all = vec![
        objects::binding(
            "kubebale:kubelet-bootstrap",
            "system:node-bootstrapper",
            &Subject::Group(GROUP),
        ),
        objects::binding(
            "kubebale:approve-bootstrap",
            &format!("{approve}:nodeclient"),
            &Subject::Group(GROUP),
        ),
        objects::binding(
            "kubebale:approve-rotation",
            &format!("{approve}:selfnodeclient"),
            &Subject::Group("system:nodes"),
        ),
    ];
    let mut fills = Vec::new();
    for token in tokens(plan.context) {
        fills.push(
            token
                .secret_after(String::new())
                .text_at(format!("/{}/stringData/token-secret", all.len())),
        );
        let secret = json!({
            "metadata": { "labels": { "kubebale.io/pool": token.pool.name } },
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "token-id": token.id(),
                "expiration": token.expires,
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": GROUP,
            },
        });
        all.push(objects::system(
            "v1",
            "Secret",
            &format!("bootstrap-token-{}", token.id()),
            secret,
        ));
    }
    plan.bootstrap("20-pools", all, fills);
}
