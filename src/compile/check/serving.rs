//! Rules on what the API server serves and whom it admits.

use serde_json::Value as Json;

use super::Checker;
use super::ranges::is_link_local;
use crate::compile::plan::{MachinePlan, Plan, allowed_prefixes, images_in_use, service_hosts};
use crate::format::yaml::{items, texts};
use crate::model::Component::ApiServer;
use crate::model::{Host, below};
use crate::spec::Value;

/// Whether a certificate's name, which may be a wildcard, is good for `name`.
fn covers(pattern: &str, name: &str) -> bool {
    pattern == name
        || pattern
            .strip_prefix("*.")
            .is_some_and(|parent| name.split_once('.').is_some_and(|(_, rest)| rest == parent))
}

/// Clients inside the cluster trust only its own CA, so another's certificate for their names locks them out.
pub fn internal_names(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let (cluster, network) = (checker.cluster, &checker.cluster.network);
    let named = &plan.settings().api_server.named_certs;
    if named.is_empty() || plan.get(ApiServer).is_none() {
        return;
    }
    let mut internal = service_hosts(cluster);
    internal.extend([
        Host::Name("localhost".into()),
        cluster.endpoint.host.clone(),
    ]);
    internal.extend(
        cluster
            .control_plane()
            .flat_map(|(_, node)| node.addresses.iter())
            .map(|address| Host::Address(*address)),
    );
    let is_internal = |host: &Host| match host {
        Host::Address(address) => {
            let in_range = network
                .pods
                .iter()
                .chain(network.services.iter())
                .any(|range| range.contains(address));
            address.is_loopback() || is_link_local(*address) || in_range || internal.contains(host)
        }
        Host::Name(name) => {
            let zones = [
                "svc".to_owned(),
                format!("svc.{}", cluster.domain),
                "localhost".to_owned(),
            ];
            zones.iter().any(|zone| name.ends_with(&format!(".{zone}")))
                || internal
                    .iter()
                    .any(|known| covers(name, &known.to_string()))
        }
    };
    for named in named {
        let certificate = &named.pair.certificate;
        // Go also offers a certificate for its own names, whatever names it is registered under.
        let in_certificate = certificate
            .names
            .iter()
            .chain(&certificate.common_name)
            .filter_map(|name| Some(named.pair.origin.of(name.parse::<Host>().ok()?)));
        for host in in_certificate
            .chain(named.names.iter().cloned())
            .filter(|host| is_internal(host))
        {
            let fix = "nodes and pods trust only the cluster's CA for it: use a certificate for an external name other than the endpoint";
            checker.report(
                &[host.origin],
                format!(
                    "the named certificate {} covers {host}, which is internal",
                    named.name
                ),
                fix,
            );
        }
    }
}

pub fn unusable(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for named in &plan.settings().api_server.named_certs {
        let certificate = &named.pair.certificate;
        if !certificate.serves_tls || certificate.names.is_empty() {
            let fix =
                "use one with subject alternative names and the extended key usage serverAuth";
            checker.report(
                &[named.pair.origin],
                format!(
                    "clients would not accept {} from a server",
                    certificate.subject
                ),
                fix,
            );
        }
        let is_covered = |host: &Host| {
            certificate
                .names
                .iter()
                .any(|pattern| covers(&pattern.to_lowercase(), &host.to_string()))
        };
        for host in named.names.iter().filter(|host| !is_covered(host)) {
            let fix = format!("it is for {}", certificate.names.join(", "));
            checker.report(
                &[host.origin],
                format!(
                    "the named certificate {} is not valid for {host}",
                    named.name
                ),
                fix,
            );
        }
    }
}

pub fn cors(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    for value in plan
        .get(ApiServer)
        .and_then(|server| server.flags.get("cors-allowed-origins"))
        .iter()
        .flat_map(|flag| flag.occurrences())
    {
        let quoted = value
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        for origin in quoted.map_or_else(|| value.split(',').collect(), |origin| vec![origin]) {
            // This is the API server's own test that both ends of the host are pinned.
            let is_pinned = (origin.contains("//") || origin.contains('^'))
                && (origin.contains('$') || origin.contains(':'));
            let fix = r"write a regular expression that pins both ends of the host, as in '//example\.com(:|$)'";
            if regex::Regex::new(origin).is_err()
                || (!is_pinned && checker.cluster.version.minor >= 31)
            {
                checker.report(
                    &[value.origin],
                    format!("the API server refuses the CORS origin {origin:?}"),
                    fix,
                );
            } else if !is_pinned {
                checker.warn(
                    &[value.origin],
                    format!("the CORS origin {origin:?} also matches other hosts"),
                    fix,
                );
            }
        }
    }
}

pub fn jwt(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(config) = plan.document(ApiServer, "authentication-config") else {
        return;
    };
    let token_issuers = plan
        .get(ApiServer)
        .into_iter()
        .flat_map(|server| server.items("service-account-issuer"));
    let mut issuers: Vec<String> = token_issuers.map(|issuer| issuer.to_string()).collect();
    for (index, entry) in config
        .get("jwt")
        .map_or(&[][..], Value::items)
        .iter()
        .enumerate()
    {
        let (json, wrong) = (entry.to_json(), |problem: &str, fix: &str| {
            checker.report(
                &[entry.origin],
                format!("this authenticator {problem}"),
                fix,
            )
        });
        let fields = |path: &str, known: &[&str]| {
            entry
                .find(path)
                .inspect(|table| checker.only_fields(table, path, known))
        };
        checker.only_fields(
            entry,
            "an authenticator",
            &[
                "issuer",
                "claimMappings",
                "claimValidationRules",
                "userValidationRules",
            ],
        );
        fields(
            "issuer",
            &[
                "url",
                "discoveryURL",
                "certificateAuthority",
                "audiences",
                "audienceMatchPolicy",
                "egressSelectorType",
            ],
        );
        fields("claimMappings", &["username", "groups", "uid", "extra"]);
        let (url, audiences) = (
            json["issuer"]["url"].as_str().unwrap_or_default(),
            texts(&json["issuer"]["audiences"]).count(),
        );
        if !url.starts_with("https://")
            || url.contains(['?', '#'])
            || issuers.iter().any(|known| known == url)
        {
            wrong(
                "needs an https `issuer.url` of its own",
                "give the provider's issuer URL, without a query",
            );
        }
        issuers.push(url.to_owned());
        if audiences == 0 || (audiences > 1 && json["issuer"]["audienceMatchPolicy"] != "MatchAny")
        {
            wrong(
                "needs a list of `issuer.audiences`",
                "list the client id; with several, add `audienceMatchPolicy = \"MatchAny\"`",
            );
        }
        for name in ["username", "groups"] {
            fields(
                &format!("claimMappings.{name}"),
                &["claim", "prefix", "expression"],
            );
            let mapping = &json["claimMappings"][name];
            let [claim, prefix, expression] =
                ["claim", "prefix", "expression"].map(|field| mapping[field].is_string());
            if (name == "username" || !mapping.is_null())
                && (claim != prefix || claim == expression)
            {
                wrong(
                    &format!("has no valid `claimMappings.{name}`"),
                    "give `claim` and `prefix` (which may be \"\"), or `expression` alone",
                );
            }
        }
        if json["issuer"]["certificateAuthority"]
            .as_str()
            .is_some_and(|pem| !pem.is_empty() && !pem.contains("BEGIN CERTIFICATE"))
        {
            wrong(
                "has no certificate in `issuer.certificateAuthority`",
                "give the PEM itself, and not a path",
            );
        }
        if json["claimMappings"]["username"]["expression"]
            .as_str()
            .is_some_and(|expression| expression.trim() == "claims.email")
            && checker.cluster.version.minor >= 30
            && !json.to_string().contains("email_verified")
        {
            wrong(
                "takes an email address that may be unverified",
                "check claims.email_verified in `claimValidationRules`",
            );
        }
        let has_domain = |extra: &Json| extra["key"].as_str().is_some_and(|key| key.contains('/'));
        if !items(&json["claimMappings"]["extra"])
            .iter()
            .all(has_domain)
        {
            wrong(
                "has an `extra` key without a domain",
                "write it as in \"example.com/team\"",
            );
        }
        if items(&json["claimValidationRules"])
            .iter()
            .any(|rule| rule["claim"].is_string() == rule["expression"].is_string())
        {
            wrong(
                "has an invalid rule in `claimValidationRules`",
                "give each either `claim` or `expression`",
            );
        }
        if checker.cluster.version.minor == 29
            && (index > 0 || audiences > 1 || json["issuer"]["discoveryURL"].is_string())
        {
            wrong(
                "needs 1.30",
                "1.29 takes one authenticator with one audience",
            );
        }
    }
}

pub fn allowed_images(plan: &Plan<'_>, checker: &Checker<'_>) {
    if checker.cluster.images.allowed.is_empty() {
        return;
    }
    let allowed = allowed_prefixes(checker.cluster, &images_in_use(checker.cluster));
    for image in plan.images().iter().filter(|image| {
        !allowed
            .iter()
            .any(|prefix| below(&image.names.on_node.repository(), prefix).is_some())
    }) {
        let message = format!(
            "the cluster would refuse pods with its own image {}",
            image.names.on_node
        );
        checker.report(
            &[image.names.origin],
            message,
            "add its registry to `images.allowed-registries`",
        );
    }
}

pub fn proxy(_: &Plan<'_>, checker: &Checker<'_>) {
    let Some(proxy) = &checker.cluster.proxy else {
        return;
    };
    for url in proxy.http.iter().chain(&proxy.https).filter(|url| {
        url.parse::<url::Url>()
            .is_ok_and(|url| url.password().is_some())
    }) {
        checker.report(
            &[url.origin],
            "anyone who can read pods in kube-system will see this password",
            "let the proxy admit the nodes by address",
        );
    }
    let has_range = proxy
        .no_proxy
        .iter()
        .any(|entry| entry.parse::<ipnet::IpNet>().is_ok());
    let unlisted = checker
        .cluster
        .pools()
        .map(|(machine, _)| machine)
        .next()
        .or(checker.cluster.machines.get(1000));
    if let Some(machine) = unlisted.filter(|_| !has_range) {
        checker.report(
            &[machine.name.origin],
            "NO_PROXY cannot list all of these nodes, whose kubelets the API server dials",
            "add their range to `proxy.no-proxy`",
        );
    }
}
