//! The plan of a whole cluster, which holds the plan of each output.

use super::{BasePlan, Context, Files, MachinePlan};
use crate::model::PublicOutput;

pub struct Plan<'a> {
    pub context: Context<'a>,
    pub bases: Vec<BasePlan<'a>>,
    pub machines: Vec<MachinePlan<'a>>,
    pub admin: Files,
}

impl<'a> Plan<'a> {
    /// Returns the plan of a base, or `None` for an image set, which has only images.
    pub fn base_of(&self, output: &PublicOutput) -> Option<&BasePlan<'a>> {
        let mut bases = self.bases.iter();
        bases.find(|base| PublicOutput::Base(base.platform) == *output)
    }
}
