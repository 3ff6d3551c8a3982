//! Where a stacked etcd listens, and where the API server dials it.

use std::net::{IpAddr, Ipv4Addr};

use url::Url;

use super::arguments::Arguments;
use super::draft::Draft;
use super::fields::Fields;
use super::nodes::{KubeadmNode, address_in};
use crate::format::yaml::items;

const LOOPBACK: &str = "https://127.0.0.1:2379";

/// Returns the client URLs that etcd advertises, which kubeadm has the API server dial. They are kept only if the new
/// certificate covers them.
pub fn advertised(config: &Fields, node: Option<&KubeadmNode>) -> Option<String> {
    const FLAG: &str = "advertise-client-urls";
    let args = config.get("etcd.local.extraArgs");
    let listed = items(args).iter().rfind(|arg| arg["name"] == FLAG);
    let urls = listed.map_or(&args[FLAG], |arg| &arg["value"]).as_str()?;
    let node = node?;
    let is_covered = |url: &str| {
        let names_this_node =
            address_in(url).is_some_and(|address| node.addresses.contains(&address));
        names_this_node && url.starts_with("https://")
    };
    urls.split(',').all(is_covered).then(|| urls.to_owned())
}

/// Makes etcd listen on the loopback address too, since backups and health checks reach a member there.
pub fn keep_loopback(draft: &mut Draft, args: &mut Arguments) {
    let given = args.get_mut("listen-client-urls");
    let Some(urls) = given.and_then(|values| values.last_mut()) else {
        return;
    };
    let serves_loopback = |text: &str| {
        let is_local = |address: IpAddr| address == Ipv4Addr::LOCALHOST || address.is_unspecified();
        Url::parse(text).is_ok_and(|url| {
            let is_named = url.host_str() == Some("localhost");
            url.port() == Some(2379) && (is_named || address_in(text).is_some_and(is_local))
        })
    };
    if !urls.split(',').any(serves_loopback) {
        *urls = format!("{urls},{LOOPBACK}")
            .trim_start_matches(',')
            .to_owned();
        draft.changes.push(format!(
            "etcd also listens on {LOOPBACK}, for backups and health checks"
        ));
    }
}
