//! Rules on values with which the kubelet exits, or stops following the cluster.

use super::Checker;
use crate::compile::plan::go_syntax::{duration, parse_bool};
use crate::compile::plan::{MachinePlan, kubelet_table};
use crate::model::Component::Kubelet;
use crate::report::{Origin, Sourced, suggestion};
use crate::spec::{Data, Value, labels};

pub fn values(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    [
        fields,
        pairs,
        reservations,
        evictions,
        registration,
        renewal,
    ]
    .iter()
    .for_each(|check| check(plan, checker));
}

/// Returns a setting of the kubelet. The flag wins over the field of the configuration file.
pub(super) fn setting(plan: &MachinePlan<'_>, flag: &str, field: &str) -> Option<Sourced<String>> {
    let field = || {
        plan.kubelet_config
            .find(field)
            .and_then(|value| Some(value.origin.of(value.text()?)))
    };
    plan.get(Kubelet)?.value(flag).or_else(field)
}

/// Returns the items of a flag's comma list or, if the flag is not set, those of the field.
pub(super) fn list_setting(
    plan: &MachinePlan<'_>,
    flag: &str,
    field: &str,
) -> Option<Sourced<Vec<String>>> {
    if let Some(given) = plan.get(Kubelet)?.flags.get(flag) {
        return Some(
            given
                .origin
                .of(given.items().map(|item| item.to_string()).collect()),
        );
    }
    let list = plan
        .kubelet_config
        .get(field)
        .filter(|list| matches!(list.data, Data::List(_)))?;
    Some(
        list.origin
            .of(list.items().iter().filter_map(Value::text).collect()),
    )
}

fn fields(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let config = &plan.kubelet_config;
    let nested = [
        "authorization.mode",
        "logging.format",
        "memorySwap.swapBehavior",
    ]
    .map(|path| Some((path, config.find(path)?)));
    for (path, value) in config
        .entries()
        .chain(nested.into_iter().flatten())
        .filter(|(_, value)| value.origin.span().is_some())
    {
        if let Some(text) = value.text().filter(|text| !text.is_empty()) {
            checker.within_limits(
                Kubelet,
                path,
                &format!("the kubelet's {path}"),
                value.origin.of(&text),
            );
        }
    }
    let is_cpu_list = |text: &str| {
        text.split([',', '-'])
            .all(|number| number.trim().parse::<u32>().is_ok())
    };
    if let Some(cpus) = setting(plan, "reserved-cpus", "reservedSystemCPUs")
        .filter(|cpus| !cpus.is_empty() && !is_cpu_list(cpus))
    {
        checker.report(
            &[cpus.origin],
            format!("{:?} is not a list of CPUs", cpus.value),
            "write it as in \"0-1,8\"",
        );
    }
    if let Some(size) = setting(plan, "container-log-max-size", "containerLogMaxSize")
        && let Err(why) = labels::quantity(&size)
    {
        checker.report(&[size.origin], why.problem, why.fix);
    }
    if let Some(swap) = config
        .find("memorySwap.swapBehavior")
        .filter(|swap| swap.to_json() == "UnlimitedSwap")
        && checker.cluster.version.minor >= 30
    {
        checker.report(
            &[swap.origin],
            "UnlimitedSwap was removed in 1.30",
            "use LimitedSwap or NoSwap",
        );
    }
}

/// Checks the fields that limit each other.
fn pairs(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let config = &plan.kubelet_config;
    let percent = |flag: &str, field: &str, default: i64| {
        let given = setting(plan, flag, field);
        let number = given.and_then(|text| Some(text.origin.of(text.parse().ok()?)));
        number.unwrap_or(Origin::Default.of(default))
    };
    let high = percent("image-gc-high-threshold", "imageGCHighThresholdPercent", 85);
    let low = percent("image-gc-low-threshold", "imageGCLowThresholdPercent", 80);
    if *low >= *high {
        let message = format!(
            "imageGCLowThresholdPercent ({low}) must be below imageGCHighThresholdPercent ({high})"
        );
        checker.report(&[high.origin, low.origin], message, "set both");
    }
    let seconds = |field: &str| {
        config
            .get(field)
            .and_then(|value| duration(&value.text()?))
            .unwrap_or(0.0)
    };
    if let Some(critical) = config.get("shutdownGracePeriodCriticalPods")
        && seconds("shutdownGracePeriodCriticalPods") > seconds("shutdownGracePeriod")
    {
        checker.report(
            &[critical.origin],
            "this period is a part of shutdownGracePeriod",
            "make that at least as long",
        );
    }
    if let Some(pulls) = config
        .get("maxParallelImagePulls")
        .filter(|pulls| pulls.to_json().as_i64() > Some(1))
        && setting(plan, "serialize-image-pulls", "serializeImagePulls")
            .is_some_and(|on| parse_bool(&on) == Some(true))
    {
        checker.report(
            &[pulls.origin],
            "pulls cannot be both parallel and serial",
            "remove serializeImagePulls",
        );
    }
}

fn reservations(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let config = &plan.kubelet_config;
    for (resource, amount) in ["kubeReserved", "systemReserved"]
        .into_iter()
        .filter_map(|field| config.get(field))
        .flat_map(Value::entries)
    {
        if let Err(why) = labels::quantity(
            &amount
                .text()
                .unwrap_or_else(|| amount.to_json().to_string()),
        ) {
            checker.report(&[amount.origin], why.problem, why.fix);
        } else if !["cpu", "memory", "ephemeral-storage", "pid"].contains(&resource) {
            checker.report(
                &[amount.key],
                format!("the kubelet cannot reserve {resource}"),
                "use cpu, memory, ephemeral-storage or pid",
            );
        }
    }
    let is_given =
        |flag: &str, field: &str| setting(plan, flag, field).is_some_and(|value| !value.is_empty());
    let reserves_cpus = || {
        is_given("reserved-cpus", "reservedSystemCPUs")
            || is_given("kube-reserved", "kubeReserved.cpu")
            || is_given("system-reserved", "systemReserved.cpu")
    };
    if let Some(policy) = setting(plan, "cpu-manager-policy", "cpuManagerPolicy")
        .filter(|policy| **policy == "static")
        && !reserves_cpus()
    {
        checker.report(
            &[policy.origin],
            "the static CPU policy needs a reserved CPU",
            "set reservedSystemCPUs, or cpu in kubeReserved",
        );
    }
    for item in enforced(plan) {
        let name = &item.value;
        match name
            .trim_end_matches("-compressible")
            .strip_suffix("-reserved")
        {
            Some(owner @ ("kube" | "system")) => {
                let field = format!("{owner}ReservedCgroup");
                if !is_given(&format!("{owner}-reserved-cgroup"), &field) {
                    checker.report(
                        &[item.origin],
                        format!("{name} cannot be enforced without its cgroup"),
                        format!("set {field}"),
                    );
                }
            }
            _ if name == "pods" || name == "none" => {}
            _ => checker.report(
                &[item.origin],
                format!("the kubelet cannot enforce {name:?}"),
                "use pods, kube-reserved, system-reserved or none",
            ),
        }
    }
}

fn enforced(plan: &MachinePlan<'_>) -> Vec<Sourced<String>> {
    const FLAG: &str = "enforce-node-allocatable";
    if let Some(kubelet) = plan
        .get(Kubelet)
        .filter(|kubelet| kubelet.flags.contains_key(FLAG))
    {
        return kubelet
            .items(FLAG)
            .map(|item| item.map(str::to_owned))
            .collect();
    }
    let field = plan.kubelet_config.get("enforceNodeAllocatable");
    let name = |item: &Value| {
        item.origin
            .of(item.text().unwrap_or_else(|| item.to_json().to_string()))
    };
    field.into_iter().flat_map(Value::items).map(name).collect()
}

const SIGNALS: [&str; 9] = [
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];

fn evictions(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let config = &plan.kubelet_config;
    let tables = ["evictionHard", "evictionSoft", "evictionMinimumReclaim"]
        .into_iter()
        .filter_map(|field| config.get(field));
    for (signal, threshold) in tables.flat_map(Value::entries) {
        let Data::Text(text) = &threshold.data else {
            continue;
        };
        let is_share = text
            .strip_suffix('%')
            .and_then(|share| share.parse().ok())
            .is_some_and(|share| (0.0..=100.0).contains(&share));
        if !SIGNALS.contains(&signal) {
            let fix =
                suggestion(signal, SIGNALS).unwrap_or(format!("use one of {}", SIGNALS.join(", ")));
            checker.report(
                &[threshold.key],
                format!("the kubelet has no eviction signal {signal}"),
                fix,
            );
        } else if !is_share && labels::quantity(text).is_err() {
            checker.report(
                &[threshold.origin],
                format!("{text:?} is not a threshold"),
                "write it as in \"100Mi\" or \"10%\"",
            );
        }
    }
    let periods = kubelet_table(
        plan,
        "eviction-soft-grace-period",
        "evictionSoftGracePeriod",
    );
    for (signal, threshold) in kubelet_table(plan, "eviction-soft", "evictionSoft") {
        if !periods.iter().any(|(name, _)| *name == signal) {
            checker.report(
                &[threshold.origin],
                format!("the soft eviction of {signal} has no grace period"),
                "add it to evictionSoftGracePeriod",
            );
        }
    }
}

const DEFAULT_EVICTIONS: [(&str, &str); 4] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
];

/// The kubelet merges its defaults into the field if it is told to, and never into the flag.
pub fn default_evictions(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let given = kubelet_table(plan, "eviction-hard", "evictionHard");
    let is_flag = plan
        .get(Kubelet)
        .is_some_and(|kubelet| kubelet.has("eviction-hard"));
    let merges = plan.kubelet_config.get("mergeDefaultEvictionSettings");
    if !is_flag && merges.is_some_and(|merges| merges.to_json() == true) {
        return;
    }
    let is_lacking = |(signal, _): &(&str, &str)| !given.iter().any(|(name, _)| name == signal);
    let lacking: Vec<_> = DEFAULT_EVICTIONS.into_iter().filter(is_lacking).collect();
    if let Some((_, first)) = given.first().filter(|_| !lacking.is_empty()) {
        let signals: Vec<&str> = lacking.iter().map(|(signal, _)| *signal).collect();
        let spell = |(signal, threshold): &(&str, &str)| {
            if is_flag {
                format!("{signal}<{threshold}")
            } else {
                format!("{signal:?} = {threshold:?}")
            }
        };
        let defaults: Vec<String> = lacking.iter().map(spell).collect();
        let message = format!("the kubelet then evicts no pod for {}", signals.join(", "));
        let fix = format!(
            "add the defaults {}; \"0%\" turns one off on purpose",
            defaults.join(", ")
        );
        checker.report(&[first.origin], message, fix);
    }
}

/// Checks the labels and taints that the Node registers with.
fn registration(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for label in plan
        .get(Kubelet)
        .into_iter()
        .flat_map(|kubelet| kubelet.items("node-labels"))
    {
        let (key, value) = label.split_once('=').unwrap_or((&label, ""));
        if let Err(why) = labels::check_key(key).and(labels::check_value(value)) {
            checker.report(&[label.origin], why.problem, why.fix);
        } else if !labels::kubelet_may_set(key) {
            checker.report(
                &[label.origin],
                format!("the kubelet exits if it is given the label {key}"),
                "put it in the node's `labels`",
            );
        }
    }
    let taints = plan
        .get(Kubelet)
        .into_iter()
        .flat_map(|kubelet| kubelet.items("register-with-taints"));
    for (origin, why) in
        taints.filter_map(|taint| Some((taint.origin, taint.parse::<labels::Taint>().err()?)))
    {
        checker.report(&[origin], why.problem, why.fix);
    }
    let Some(listed) = plan
        .kubelet_config
        .get("registerWithTaints")
        .filter(|list| list.origin.span().is_some())
    else {
        return;
    };
    let fix = "use the node's `taints`";
    if let Some(item) = listed.items().iter().find(|item| item.get("key").is_none()) {
        checker.report(
            &[item.origin],
            "the kubelet takes a table with `key` and `effect` here",
            fix,
        );
    } else if !plan.machine.taints.is_empty()
        || plan
            .machine
            .control_plane()
            .is_some_and(|node| !node.schedulable)
    {
        checker.warn(
            &[listed.key],
            "this replaces the taints that the node has by `taints` or `schedulable`",
            fix,
        );
    }
}

fn renewal(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(rotates) = setting(plan, "rotate-certificates", "rotateCertificates") else {
        return;
    };
    let message = match (parse_bool(&rotates), plan.machine.pool()) {
        (Some(true), None) => {
            "a kubelet that rotates ignores the kubelet.conf that `renew` and `rotate` give it"
        }
        (Some(false), Some(_)) => "nothing else renews the certificate of a pool's kubelet",
        _ => return,
    };
    checker.warn(
        &[rotates.origin],
        message,
        "remove it: kubebale sets it for pools alone",
    );
}
