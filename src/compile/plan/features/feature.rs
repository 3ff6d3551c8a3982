//! What a feature declares: its edits to the plans, its service and its image.

use crate::compile::plan::service::{Runs, Service};
use crate::compile::plan::{BasePlan, Context, MachinePlan};
use crate::spec::{Cluster, Image};

pub struct Feature {
    pub name: &'static str,
    pub edit: fn(&mut MachinePlan<'_>),
    /// A base is public, so this may read no node and no secret-bearing file.
    pub edit_base: fn(&mut BasePlan<'_>, &Context<'_>),
    pub(super) service: Option<&'static Service>,
    pub(super) has_service: fn(&Cluster) -> bool,
    pub(super) image: Option<ImageUse>,
}

pub(super) struct ImageUse {
    pub(super) image: Image,
    pub(super) runs: Runs,
    pub(super) is_used: fn(&Cluster) -> bool,
}

impl Feature {
    pub(super) const fn new(name: &'static str, edit: fn(&mut MachinePlan<'_>)) -> Self {
        Self {
            name,
            edit,
            edit_base: |_, _| {},
            service: None,
            has_service: |_| true,
            image: None,
        }
    }

    pub(super) const fn with_base(self, edit_base: fn(&mut BasePlan<'_>, &Context<'_>)) -> Self {
        Self { edit_base, ..self }
    }

    pub(super) const fn with_service(self, service: &'static Service) -> Self {
        Self {
            service: Some(service),
            ..self
        }
    }

    pub(super) const fn with_service_if(
        self,
        service: &'static Service,
        has_service: fn(&Cluster) -> bool,
    ) -> Self {
        Self {
            has_service,
            ..self.with_service(service)
        }
    }

    pub(super) const fn with_image(
        self,
        image: Image,
        runs: Runs,
        is_used: fn(&Cluster) -> bool,
    ) -> Self {
        Self {
            image: Some(ImageUse {
                image,
                runs,
                is_used,
            }),
            ..self
        }
    }
}
