//! Each feature is one function that edits a machine's plan.

mod admission;
mod aggregation;
mod api_server;
mod audit;
mod authentication;
mod bootstrap;
mod cloud;
mod controllers;
mod coredns;
mod encryption;
mod etcd;
mod etcd_join;
mod host;
mod kubelet;
mod local_proxy;
mod pod_network;
mod pools;
mod proxy;
mod serving;
mod tls;
mod tweaks;
mod user_files;

pub use admission::allowed_prefixes;
pub use serving::service_hosts;

use super::MachinePlan;

type Feature = (&'static str, fn(&mut MachinePlan<'_>));

/// In order: those that start a component come first, and the user's own edits last.
pub const ALL: &[Feature] = &[
    ("kubelet", kubelet::edit),
    ("api-server", api_server::edit),
    ("controller-manager", controllers::controller_manager),
    ("scheduler", controllers::scheduler),
    ("etcd", etcd::edit),
    ("etcd-join", etcd_join::edit),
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
    ("admission", admission::plugins),
    ("allowed-registries", admission::allowed_registries),
    ("proxy", proxy::edit),
    ("cloud", cloud::edit),
    ("aggregation", aggregation::edit),
    ("static-pods", user_files::static_pods),
    ("files", user_files::files),
    ("tweaks", tweaks::edit),
];
