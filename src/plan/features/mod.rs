//! Each feature is one function that edits a machine's plan.

mod api_server;
mod audit;
mod authentication;
mod bootstrap;
mod controllers;
mod coredns;
mod encryption;
mod etcd;
mod host;
mod kubelet;
mod local_proxy;
mod pod_network;
mod pools;
mod serving;
mod tls;
mod tweaks;

use super::MachinePlan;

type Feature = (&'static str, fn(&mut MachinePlan<'_>));

/// In order: those that start a component come first, and the user's own edits last.
pub const ALL: &[Feature] = &[
    ("kubelet", kubelet::edit),
    ("api-server", api_server::edit),
    ("controller-manager", controllers::controller_manager),
    ("scheduler", controllers::scheduler),
    ("etcd", etcd::edit),
    ("serving", serving::edit),
    ("tls", tls::edit),
    ("authentication", authentication::edit),
    ("audit", audit::edit),
    ("encryption", encryption::edit),
    ("bridge", pod_network::bridge),
    ("kube-proxy", pod_network::kube_proxy),
    ("coredns", coredns::edit),
    ("bootstrap", bootstrap::edit),
    ("local-proxy", local_proxy::edit),
    ("pools", pools::edit),
    ("registries", host::registries),
    ("units", host::units),
    //FEATURES
    ("tweaks", tweaks::edit),
];
