//! Recognizes operators that have their images' names compiled in, so that no object shows them.

use crate::model::ImageRef;

/// Each row has the end of an operator's image path, one image that it starts, and where to find the full list.
const KNOWN: [(&str, &str, &str); 5] = [
    (
        "tigera/operator",
        "calico/node",
        "`--print-images=list` makes it print them",
    ),
    ("cloudnative-pg/cloudnative-pg", "postgresql", DOCUMENTATION),
    ("eck/eck-operator", "elasticsearch", DOCUMENTATION),
    ("kubevirt/virt-operator", "virt-launcher", DOCUMENTATION),
    ("istio/pilot", "proxyv2", DOCUMENTATION),
];

const DOCUMENTATION: &str = "see its documentation";

pub struct Operator {
    pub image: ImageRef,
    /// One image that the operator starts, or `None` if only its name suggests that it starts any.
    starts: Option<&'static str>,
    advice: &'static str,
}

impl Operator {
    pub fn known(image: &ImageRef) -> Option<Self> {
        let (_, starts, advice) = KNOWN.iter().find(|(path, ..)| has_path(image, path))?;
        Some(Self {
            image: image.clone(),
            starts: Some(starts),
            advice,
        })
    }

    pub fn by_name(image: &ImageRef) -> Option<Self> {
        image.path.ends_with("operator").then(|| Self {
            image: image.clone(),
            starts: None,
            advice: DOCUMENTATION,
        })
    }

    pub fn is_known(&self) -> bool {
        self.starts.is_some()
    }

    /// Whether the operator starts this image. A bundle that has it shows that the user has added the operator's
    /// images.
    pub fn starts(&self, image: &ImageRef) -> bool {
        self.starts.is_some_and(|path| has_path(image, path))
    }

    pub fn warning(&self) -> String {
        let claim = match self.starts {
            Some(path) => format!("starts images whose names are compiled into it, such as {path}"),
            None => {
                "seems to be an operator, and may start images whose names are compiled into it"
                    .into()
            }
        };
        format!(
            "{} {claim}. No object names them, so behind an air gap add them to [payload.images]: {}",
            self.image, self.advice
        )
    }
}

/// Compares only the end of a path, because a mirror puts its own prefix before it.
fn has_path(image: &ImageRef, end: &str) -> bool {
    image.repository().ends_with(&format!("/{end}"))
}
