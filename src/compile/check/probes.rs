//! The rule that health paths stay open: the kubelet's probes and the local proxy's checks carry no credentials.

use super::Checker;
use crate::compile::plan::go_syntax::parse_bool;
use crate::compile::plan::{MachinePlan, Process};
use crate::format::yaml;
use crate::model::Component;
use crate::model::Component::{ApiServer, ControllerManager, Scheduler};
use crate::report::Origin;
use crate::spec::Value;

/// The modes that can admit an anonymous request.
const ADMITTING_MODES: [&str; 4] = ["RBAC", "AlwaysAllow", "Webhook", "ABAC"];

pub fn admitted(plan: &MachinePlan<'_>, checker: &Checker<'_>) {
    let Some(server) = plan.get(ApiServer) else {
        return;
    };
    anonymous_flag(server, checker);
    let config = plan.document(ApiServer, "authentication-config");
    if let Some(anonymous) = config.as_ref().and_then(|config| config.get("anonymous")) {
        anonymous_paths(anonymous, checker);
    }
    authorizers(server, checker);
    always_allowed_paths(plan, ControllerManager, checker);
    always_allowed_paths(plan, Scheduler, checker);
}

fn locked_out(origin: Origin, cause: &str, fix: &str, checker: &Checker<'_>) {
    let message = format!("{cause}, so the anonymous probes fail and the pod restarts for ever");
    checker.report(&[origin], message, fix);
}

fn anonymous_flag(server: &Process, checker: &Checker<'_>) {
    const FLAG: &str = "anonymous-auth";
    if server.value(FLAG).and_then(|value| parse_bool(&value)) == Some(false) {
        let fix = "remove it; from 1.32, `anonymous = \"health\"` opens only the health paths";
        locked_out(server.blame(FLAG), "--anonymous-auth is off", fix, checker);
    }
}

fn anonymous_paths(anonymous: &Value, checker: &Checker<'_>) {
    let minor = checker.cluster.version.minor;
    if minor < 31 {
        let message = format!("1.{minor} cannot limit anonymous access to some paths");
        checker.report(
            &[anonymous.origin],
            message,
            "use `anonymous = \"all\"`, or 1.32",
        );
        return;
    }
    let settings = anonymous.to_json();
    let conditions = yaml::items(&settings["conditions"]);
    let is_open = |path: &str| {
        conditions.is_empty() || conditions.iter().any(|condition| condition["path"] == path)
    };
    if settings["enabled"] != true || !is_open("/livez") || !is_open("/readyz") {
        let cause = "the authentication file closes /livez or /readyz";
        locked_out(anonymous.origin, cause, "open both", checker);
    }
}

fn authorizers(server: &Process, checker: &Checker<'_>) {
    const FLAG: &str = "authorization-mode";
    let modes: Vec<&str> = server.items(FLAG).map(|mode| mode.value).collect();
    let admits = modes.is_empty() || modes.iter().any(|mode| ADMITTING_MODES.contains(mode));
    if !admits && !server.has("authorization-config") {
        let fix = "keep RBAC among the modes";
        locked_out(
            server.blame(FLAG),
            "no authorizer admits them",
            fix,
            checker,
        );
    }
}

fn always_allowed_paths(plan: &MachinePlan<'_>, component: Component, checker: &Checker<'_>) {
    const FLAG: &str = "authorization-always-allow-paths";
    let Some((process, probes)) = plan.get(component).zip(plan.probes(component)) else {
        return;
    };
    let path = probes.live;
    let is_open = process
        .items(FLAG)
        .any(|open| match open.strip_suffix('*') {
            Some(start) => path.starts_with(start),
            None => open.value == path,
        });
    if process.flags.contains_key(FLAG) && !is_open {
        let message = format!("the probe of {path} then fails whenever the API is down");
        checker.warn(
            &[process.blame(FLAG)],
            message,
            "keep that path in the list",
        );
    }
}
