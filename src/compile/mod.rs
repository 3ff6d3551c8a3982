//! Compiles a spec to archives. Each stage has a type: [`Loaded`], then [`Checked`], then [`Built`]. Planning,
//! issuing and rendering are private, so nothing can render a plan that was not checked.

pub mod attest;
mod authorities;
mod bake;
mod chart_secrets;
mod charts;
mod check;
mod explain;
mod findings;
mod fingerprint;
mod ignored_manifests;
mod issue;
mod loaded;
mod locks;
mod observer;
mod outputs;
pub mod payload;
mod pins;
mod plan;
mod queries;
mod quotable;
mod render;
mod stages;
mod subject;

pub use charts::{CustomApis, LocalChart, Recipe, Rendering};
pub use check::expiry::Expiries;
pub use check::markdown as rules_markdown;
pub use explain::{ExplainOptions, Explanation, explain};
pub use findings::{Findings, Refusal};
pub use fingerprint::Fingerprints;
pub use loaded::{Loaded, SpecOptions};
pub use locks::Locks;
pub use observer::{Observer, Unit};
pub use pins::RecordedPins;
pub use plan::{Process, is_containerd_2_only};
pub use queries::{CheckOptions, ImageList, Passed, check_spec, list_images};
pub use stages::{Built, Checked};
pub use subject::{Clue, Subject};
