//! `[kubelet]`.

use super::reader::At;
use super::tweaks::{KUBERNETES, PROCESS};
use crate::report::Invalid;
use crate::spec::tree::Value;
use crate::spec::tree::shape::Shape::{Foreign, List, Named, Scalar, Switches};
use crate::spec::tree::shape::{Key, optional, section};

pub const SECTION: Key = section(
    "kubelet",
    &[KUBELET, PROCESS, KUBERNETES],
    "Settings of the kubelet.",
);

const KUBELET: &[Key] = &[
    optional(
        "config",
        Foreign,
        "Fields to set in the kubelet's KubeletConfiguration.",
    ),
    optional(
        "unit",
        Named(&Switches(&List(&Scalar))),
        "More settings for `kubelet.service`, by section, in systemd's syntax.",
    )
    .sensitive(),
];

/// One line of a unit. Its value has been checked, so it cannot start another line.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct UnitSetting {
    pub section: &'static str,
    pub name: String,
    pub value: String,
}

pub(super) fn config(at: At<'_>) -> Value {
    at.get("config").document()
}

pub(super) fn unit_settings(at: At<'_>) -> Vec<UnitSetting> {
    let mut settings = Vec::new();
    for (typed, lines) in at.get("unit").entries() {
        let Some(section) = ["Unit", "Service"]
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(&typed))
        else {
            let why = Invalid::new(
                format!("a drop-in for a service has no section {:?}", *typed),
                "use Unit or Service",
            );
            at.report.invalid(typed.origin, why);
            continue;
        };
        for (name, values) in lines.entries() {
            let plain = name.chars().all(|letter| letter.is_ascii_alphanumeric());
            if !plain || !name.starts_with(|first: char| first.is_ascii_uppercase()) {
                let why = Invalid::new(
                    format!("{:?} is not a systemd setting", *name),
                    "spell it as in `ExecStartPre`",
                );
                at.report.invalid(name.origin, why);
            }
            if *name == "ExecStart"
                && values
                    .texts()
                    .first()
                    .is_some_and(|first| !first.trim().is_empty())
            {
                let fix =
                    "use [kubelet.args], or start a list with \"\" to replace the whole command";
                at.report.invalid(
                    name.origin,
                    Invalid::new("systemd refuses a second ExecStart", fix),
                );
            }
            for value in values.texts() {
                if value.contains(char::is_control) || value.trim_end().ends_with('\\') {
                    let why = Invalid::new(
                        "a unit's setting must be one line",
                        "give a list, with one item a line",
                    );
                    at.report.invalid(value.origin, why);
                }
                settings.push(UnitSetting {
                    section,
                    name: name.to_string(),
                    value: value.trim().to_owned(),
                });
            }
        }
    }
    settings
}
