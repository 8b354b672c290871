//! Picking one scaling rule of a file.

use gpuscale_engine::spelling;

use crate::config::{Config, ScalingRule};

/// The rule called `name`, which may be left out where there is only one.
pub(super) fn chosen_rule<'a>(
    config: &'a Config,
    name: Option<&str>,
) -> Result<&'a ScalingRule, String> {
    let names = || config.scaling.iter().map(|scaling| scaling.rule.name.as_str());
    match (name, config.scaling.as_slice()) {
        (_, []) => Err("there is no rule under `scaling`".into()),
        (None, [only]) => Ok(only),
        (None, _) => Err(format!("name one rule of {}", names().collect::<Vec<_>>().join(", "))),
        (Some(name), rules) => match names().position(|known| known == name) {
            Some(position) => Ok(&rules[position]),
            None => Err(spelling::unknown("rule", name, names())),
        },
    }
}
