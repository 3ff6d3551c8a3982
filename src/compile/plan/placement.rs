//! Works out on which machines the scheduler may put a pod, as far as the spec's labels and taints tell.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::objects::CONTROL_PLANE;
use crate::format::yaml::{items, texts};
use crate::spec::Machine;

const HOSTNAME: &str = "kubernetes.io/hostname";
const NAME_FIELD: &str = "metadata.name";

/// The fields of a pod's spec that choose its node. The default is a pod that has none.
#[derive(Clone, Default)]
pub struct Placement {
    node_name: Option<String>,
    selector: Json,
    /// The terms of the required node affinity. If there are any, a node must meet one of them.
    required_terms: Vec<Json>,
    tolerations: Vec<Json>,
}

/// A machine as the scheduler sees it.
struct Candidate<'a> {
    machine: &'a Machine,
    labels: BTreeMap<String, String>,
    /// The taints that keep pods away, each with its key, value and effect.
    taints: Vec<[&'a str; 3]>,
}

pub struct Candidates<'a> {
    all: Vec<Candidate<'a>>,
    /// The labels that the spec gives to any machine. Something else may put any other label anywhere.
    known_labels: BTreeSet<String>,
}

impl Placement {
    /// Reads a pod's placement. Returns `None` for an object that has none of the fields.
    pub fn of(spec: &Json) -> Option<Self> {
        let fields = ["nodeName", "nodeSelector", "affinity", "tolerations"];
        let required =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let node_name = spec["nodeName"].as_str().filter(|name| !name.is_empty());
        let has_any = fields.iter().any(|field| !spec[field].is_null());
        has_any.then(|| Self {
            node_name: node_name.map(str::to_owned),
            selector: spec["nodeSelector"].clone(),
            required_terms: items(&required["nodeSelectorTerms"]).to_vec(),
            tolerations: items(&spec["tolerations"]).to_vec(),
        })
    }

    fn tolerates(&self, [key, value, effect]: [&str; 3]) -> bool {
        self.tolerations.iter().any(|toleration| {
            let text = |field: &str| toleration[field].as_str().unwrap_or_default();
            let is_open_or = |field: &str, expected: &str| ["", expected].contains(&text(field));
            is_open_or("effect", effect)
                && is_open_or("key", key)
                && (text("operator") == "Exists" || text("value") == value)
        })
    }
}

impl<'a> Candidate<'a> {
    fn of(machine: &'a Machine) -> Self {
        let given = machine.labels.iter();
        let mut labels: BTreeMap<_, _> =
            (given.map(|(key, value)| (key.clone(), value.value.clone()))).collect();
        for prefix in ["", "beta."] {
            let arch = machine.platform.arch.to_string();
            labels.insert(format!("{prefix}kubernetes.io/arch"), arch);
            labels.insert(format!("{prefix}kubernetes.io/os"), "linux".into());
        }
        if machine.node().is_some() {
            labels.insert(NAME_FIELD.into(), machine.name.to_string());
            let hostname = labels.entry(HOSTNAME.into());
            hostname.or_insert(machine.name.to_string());
        }
        let given = machine.taints.iter();
        let mut taints: Vec<_> =
            (given.map(|taint| [&*taint.value.key, &*taint.value.value, taint.effect])).collect();
        if let Some(node) = machine.control_plane() {
            labels.insert(CONTROL_PLANE.into(), String::new());
            if !node.schedulable && !taints.iter().any(|[key, ..]| *key == CONTROL_PLANE) {
                taints.push([CONTROL_PLANE, "", "NoSchedule"]);
            }
        }
        taints.retain(|[.., effect]| *effect != "PreferNoSchedule");
        Self {
            machine,
            labels,
            taints,
        }
    }
}

impl<'a> Candidates<'a> {
    pub fn of(machines: &'a [Machine]) -> Self {
        let all: Vec<Candidate<'a>> = machines.iter().map(Candidate::of).collect();
        let labels = all.iter().flat_map(|candidate| candidate.labels.keys());
        Self {
            known_labels: labels.cloned().collect(),
            all,
        }
    }

    /// The machines on which such a pod could run.
    pub fn for_pod<'b>(&'b self, pod: &'b Placement) -> impl Iterator<Item = &'a Machine> + 'b {
        let fitting = self.all.iter().filter(|node| self.could_run(pod, node));
        fitting.map(|node| node.machine)
    }

    fn could_run(&self, pod: &Placement, node: &Candidate<'_>) -> bool {
        let has = |key: &str, value: &str| self.could_meet(node, key, "In", &[value]);
        let meets = |expression: &Json| {
            let text = |field: &str| expression[field].as_str().unwrap_or_default();
            let values: Vec<&str> = texts(&expression["values"]).collect();
            self.could_meet(node, text("key"), text("operator"), &values)
        };
        let meets_term = |term: &Json| {
            let lists = [&term["matchExpressions"], &term["matchFields"]];
            lists.into_iter().flat_map(items).all(meets)
        };
        let mut selector = pod.selector.as_object().into_iter().flatten();
        // A pod that names its node bypasses the scheduler, so only a `NoExecute` taint stops it.
        let is_harmless = |taint: &[&str; 3]| {
            pod.tolerates(*taint) || (pod.node_name.is_some() && taint[2] != "NoExecute")
        };
        pod.node_name.iter().all(|name| has(NAME_FIELD, name))
            && selector.all(|(key, value)| value.as_str().is_none_or(|value| has(key, value)))
            && (pod.required_terms.is_empty() || pod.required_terms.iter().any(meets_term))
            && node.taints.iter().all(is_harmless)
    }

    fn could_meet(&self, node: &Candidate<'_>, key: &str, operator: &str, values: &[&str]) -> bool {
        if node.machine.pool().is_some() && [HOSTNAME, NAME_FIELD].contains(&key) {
            // A pool's hosts may have any name but a named node's.
            let is_taken = |name: &&str| {
                let mut names = self.all.iter().filter_map(|other| other.labels.get(key));
                names.any(|taken| taken == name)
            };
            return operator != "In" || !values.iter().all(is_taken);
        }
        if !self.known_labels.contains(key) {
            return true;
        }
        let label = node.labels.get(key).map(String::as_str);
        let number = |text: &str| text.parse::<i64>().ok();
        let numbers = label.and_then(number);
        let numbers = numbers.zip(values.first().copied().and_then(number));
        match operator {
            "In" => label.is_some_and(|label| values.contains(&label)),
            "NotIn" => label.is_none_or(|label| !values.contains(&label)),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => numbers.is_some_and(|(label, limit)| label > limit),
            "Lt" => numbers.is_some_and(|(label, limit)| label < limit),
            _ => true,
        }
    }
}
