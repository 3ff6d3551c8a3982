//! What a simulated API server does with Nodes.

use anyhow::{Result, ensure};

use super::simulated::Simulated;
use crate::api::nodes::Node;

pub fn nodes(agent: &mut Simulated<'_>) -> Result<Vec<Node>> {
    ensure!(agent.world.serves(agent.index), "no API server answers");
    let nodes = agent.world.hosts.iter().zip(&agent.world.nodes);
    let nodes = nodes.filter_map(|(host, node)| {
        let node = node.as_ref()?;
        Some(Node {
            name: host.name.clone(),
            address: Some(host.name.clone()),
            machine_id: Some(host.name.clone()),
            kubelet: Some(format!("v1.{}.0", node.kubelet_minor)),
            is_control_plane: node.is_control_plane,
            is_ready: node.ready_since.is_some(),
            takes_pods: node.takes_pods_since.is_some(),
            is_cordoned_by_us: node.is_cordoned,
        })
    });
    Ok(nodes.collect())
}

pub fn evict(agent: &mut Simulated<'_>, node: String) -> Result<Vec<String>> {
    let index = agent.api(&node)?;
    let now = agent.world.now;
    // Only a kubelet that runs can end a pod.
    let is_stuck =
        now < agent.world.budget_blocks_until || !agent.world.hosts[index].is_kubelet_running(now);
    let Some(node) = &mut agent.world.nodes[index] else {
        return Ok(Vec::new());
    };
    (node.is_cordoned, node.takes_pods_since) = (true, None);
    let staying = node
        .has_pods
        .then(|| "default/app: it is ending".to_owned());
    node.has_pods &= is_stuck;
    Ok(staying.into_iter().collect())
}

pub fn uncordon(agent: &mut Simulated<'_>, node: String) -> Result<()> {
    let (index, now) = (agent.api(&node)?, agent.world.now);
    let taints_servers = agent.world.taints_servers;
    if let Some(node) = agent.world.nodes[index]
        .as_mut()
        .filter(|node| node.is_cordoned)
    {
        let takes_pods = node.ready_since.is_some() && !(node.is_control_plane && taints_servers);
        (node.is_cordoned, node.takes_pods_since) = (false, takes_pods.then_some(now));
    }
    Ok(())
}

pub fn delete_node(agent: &mut Simulated<'_>, node: String) -> Result<()> {
    let index = agent.api(&node)?;
    agent.world.check_removal(index);
    agent.world.nodes[index] = None;
    Ok(())
}
