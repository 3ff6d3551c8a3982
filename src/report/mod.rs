//! Findings: what is wrong with a spec, where, and how to fix it.

mod causes;
mod detect;
mod finding;
mod origin;
mod password;
mod redact;
pub mod secret_names;
mod shell;
mod show;
mod spelling;
mod values;

pub use causes::{Cause, by_cause};
pub use detect::{
    holds_login, holds_private_key, long_words, may_hold_a_secret, names_a_secret, possible_roots,
};
pub use finding::{Finding, Invalid, Report, Severity};
pub use origin::{Origin, Source, Sourced, Sources};
pub use password::password_of_url;
pub use redact::{HIDDEN, Redactor, hidden_ranges, login_ranges, redact};
pub use shell::shell_argument;
pub use show::{to_json, to_text};
pub use spelling::{closest, fold, suggestion};
pub use values::{gives_a_secret, hide_values, is_secret_field};
