//! Operators that have their images' names compiled in, so that no object shows them.

use crate::model::ImageRef;

/// The end of an operator's path, an image that it starts, and where all of them are listed.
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
    /// `None` if only its name suggests that it starts any.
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

    /// Whether this is the image that shows that the user has seen to the operator's images.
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

/// A mirror puts its own prefix before the path.
fn has_path(image: &ImageRef, end: &str) -> bool {
    image.repository().ends_with(&format!("/{end}"))
}
