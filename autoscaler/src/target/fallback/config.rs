//! A rule's `targets`.

use gpuscale_engine::capacity::Patience;
use gpuscale_engine::scaling::Rule;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::ScalingRule;
use crate::target::config::{Provider, Traits};
use crate::target::{Clients, Target, TargetConfig};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Choice {
    pub(super) target: TargetConfig,
    /// What one of its replicas is worth, in the units of the rule's `replicas`.
    #[serde(default = "one")]
    pub(super) capacity: f64,
    /// In its own replicas.
    #[serde(default)]
    pub(super) min: u32,
    pub(super) max: Option<u32>,
}

fn one() -> f64 {
    1.0
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Preferences {
    pub(crate) choices: Vec<Choice>,
    pub(crate) patience: Patience,
}

impl Preferences {
    pub(crate) fn targets(&self) -> impl Iterator<Item = &TargetConfig> {
        self.choices.iter().map(|choice| &choice.target)
    }

    /// The first entry that makes no sense, as its keys and a message.
    pub(crate) fn fault(&self, rule: &Rule) -> Option<(String, &'static str)> {
        self.choices.iter().enumerate().find_map(|(index, choice)| {
            let traits = choice.target.traits(rule);
            let (key, message) = if !(0.01..=100.0).contains(&choice.capacity) {
                ("capacity", "a capacity is between 0.01 and 100")
            } else if choice.max.is_some_and(|max| max < choice.min.max(traits.least)) {
                ("max", "`max` is below the smallest size of this target")
            } else if traits.sizes_itself {
                ("target", "in a list, a Vertex target needs `control: pin`")
            } else if choice.target.namespace().is_some_and(|its| Some(its) != self.namespace()) {
                ("target", "the Kubernetes targets of one rule must share a namespace")
            } else {
                return None;
            };
            Some((format!("targets.{index}.{key}"), message))
        })
    }
}

impl Provider for Preferences {
    fn identity(&self) -> String {
        self.targets().map(TargetConfig::key).collect::<Vec<_>>().join(", ")
    }

    fn open(&self, rule: &ScalingRule, clients: &Clients) -> Box<dyn Target> {
        Box::new(super::Fallback::new(self, rule, clients))
    }

    fn traits(&self, rule: &Rule) -> Traits {
        let any = |has: fn(Traits) -> bool| self.targets().any(|target| has(target.traits(rule)));
        Traits {
            nameless: any(|traits| traits.nameless),
            removes_idlest: any(|traits| traits.removes_idlest),
            ..Traits::default()
        }
    }

    fn namespace(&self) -> Option<&str> {
        self.targets().find_map(TargetConfig::namespace)
    }

    fn replica_pattern(&self) -> Option<String> {
        let each: Option<Vec<_>> = self.targets().map(TargetConfig::replica_pattern).collect();
        Some(format!("({})", each?.join("|")))
    }
}
