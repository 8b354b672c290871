//! What can be wrong with a rule whose every value parses.

use std::fmt;

use super::{Budget, Damping, Rule, Schedule, Signal, SignalKind, Threshold};
use crate::spelling;

/// Rate policies look back no further than this, which bounds the history that a rule keeps.
const LONGEST_PERIOD: f64 = 86_400.0;

/// A fault, and the keys that lead to it. A list's index is written as a number: `signals.1.on_time`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// Dotted. Its last key may be one that was left out.
    pub path: String,
    pub message: String,
}

impl Invalid {
    fn under(self, parent: impl fmt::Display) -> Self {
        let path = if self.path.is_empty() {
            parent.to_string()
        } else {
            format!("{parent}.{}", self.path)
        };
        Self { path, ..self }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

impl std::error::Error for Invalid {}

fn require(holds: bool, path: &str, message: impl fmt::Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid { path: path.into(), message: message.to_string() }) }
}

fn positive(value: f64, path: &str) -> Result<(), Invalid> {
    require(value > 0.0 && value.is_finite(), path, "must be above 0")
}

fn each<T>(
    key: &str,
    items: &[T],
    check: impl Fn(usize, &T) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    items.iter().enumerate().try_for_each(|(index, item)| {
        check(index, item).map_err(|invalid| invalid.under(format_args!("{key}.{index}")))
    })
}

impl Rule {
    /// The first fault, with a path from the rule's own keys.
    pub fn validate(&self) -> Result<(), Invalid> {
        let (min, max) = (self.replicas.min, self.replicas.max);
        require(!self.name.trim().is_empty(), "name", "a rule needs a name")?;
        require(min <= max, "replicas.min", format_args!("min {min} is above max {max}"))?;
        require(max > 0, "replicas.max", "must be 1 or more; `pin: 0` switches a service off")?;
        positive(self.interval.0, "interval")?;
        require(
            !self.signals.is_empty() || !self.schedules.is_empty() || self.pin.is_some(),
            "signals",
            "a rule needs a signal, such as `duty_cycle: 60%`, or a schedule",
        )?;
        require(!(self.paused && self.pin.is_some()), "pin", "write `paused` or `pin`, not both")?;
        check_damping(&self.scale_up).map_err(|invalid| invalid.under("scale_up"))?;
        check_damping(&self.scale_down).map_err(|invalid| invalid.under("scale_down"))?;
        each("signals", &self.signals, |index, signal| {
            require(
                self.signals[..index].iter().all(|earlier| earlier.name != signal.name),
                "",
                format_args!("two signals are named `{}`", signal.name),
            )?;
            check_signal(signal)
        })?;
        each("schedules", &self.schedules, |_, schedule| check_schedule(schedule, max))?;
        if let Some(fallback) = self.fallback {
            require(
                (min..=max).contains(&fallback.replicas),
                "fallback.replicas",
                format_args!("{} is outside the rule's {min} to {max} replicas", fallback.replicas),
            )?;
        }
        if let Some(share) = &self.budget {
            positive(share.gpus_per_replica, "budget.gpus_per_replica")?;
            share.price.map_or(Ok(()), |price| positive(price, "budget.price"))?;
        }
        self.check_zero()
    }

    fn check_zero(&self) -> Result<(), Invalid> {
        let may_sleep = self.replicas.min == 0;
        require(
            may_sleep || self.scale_to_zero.is_none(),
            "scale_to_zero",
            "needs `replicas: {min: 0}`",
        )?;
        let can_wake = self.signals.iter().any(|signal| !signal.from_replicas)
            || self.schedules.iter().any(|schedule| schedule.min > Some(0));
        require(
            !may_sleep || can_wake || self.pin.is_some(),
            "replicas.min",
            "nothing could wake the service from 0, as only its replicas report its signals; add a \
             query from outside them with `wake_above: 0`, or a schedule with `min`",
        )
    }
}

fn check_damping(damping: &Damping) -> Result<(), Invalid> {
    each("policies", &damping.policies, |_, policy| {
        require(
            policy.per.0 > 0.0 && policy.per.0 <= LONGEST_PERIOD,
            "per",
            "must be above 0s and at most 24h",
        )
    })
}

fn check_signal(signal: &Signal) -> Result<(), Invalid> {
    require(!signal.name.trim().is_empty(), "name", "a signal needs a name")?;
    positive(signal.stale_after.0, "stale_after")?;
    match &signal.kind {
        SignalKind::DutyCycle { target } => positive(target.0, "duty_cycle"),
        SignalKind::Memory { target } => positive(target.0, "memory"),
        SignalKind::Ratio { target } => positive(target.0, &signal.name),
        SignalKind::Auto { on_time } => require(
            (0.5..=0.9999).contains(&on_time.0),
            "on_time",
            format_args!("{on_time} is outside 50% to 99.99%"),
        ),
        SignalKind::Total { per_replica } => positive(*per_replica, "per_replica"),
        SignalKind::Value { target } => positive(*target, "target"),
        SignalKind::Wake { above } => {
            require(*above >= 0.0 && above.is_finite(), "wake_above", "must be 0 or more")?;
            require(
                !signal.from_replicas,
                "wake_above",
                "a signal that the replicas report is silent at size 0, so it cannot wake them",
            )
        }
        SignalKind::Thresholds { steps, ratio } => {
            require(!steps.is_empty(), "thresholds", "the list has no step")?;
            each("thresholds", steps, |_, step| check_threshold(step, steps, *ratio))
        }
    }
}

fn check_threshold(step: &Threshold, all: &[Threshold], ratio: bool) -> Result<(), Invalid> {
    require(step.above.is_some() != step.below.is_some(), "", "write one of `above` and `below`")?;
    require(step.add.is_some() != step.remove.is_some(), "", "write one of `add` and `remove`")?;
    for (key, level) in [("above", step.above), ("below", step.below)] {
        let level = level.map_or(0.0, |level| level.0);
        require(
            !ratio || level <= 1.0,
            key,
            format_args!("this signal runs from 0 to 1; did you mean {level}%?"),
        )?;
    }
    let overlaps =
        |other: &Threshold| match (step.above.or(other.above), step.below.or(other.below)) {
            (Some(above), Some(below)) => above < below,
            _ => true,
        };
    require(
        step.remove.is_none() || !all.iter().any(|other| other.add.is_some() && overlaps(other)),
        "",
        "some values would both add and remove replicas",
    )
}

fn check_schedule(schedule: &Schedule, most: u32) -> Result<(), Invalid> {
    let (from, to) = schedule.range();
    require(
        from != to && from < 86_400,
        "from",
        "the range is empty; for whole days, leave out `from` and `to`",
    )?;
    require(schedule.min.or(schedule.max).is_some(), "", "a schedule needs `min`, `max` or both")?;
    let (floor, cap) = (schedule.min.unwrap_or(0), schedule.max.unwrap_or(most).min(most));
    require(floor <= cap, "min", format_args!("min {floor} is above max {cap}"))
}

/// The first fault in the budgets or their use, with a path from the top of the file:
/// `budgets.0.gpus` or `scaling.3.budget.name`.
pub fn validate_budgets(budgets: &[Budget], rules: &[Rule]) -> Result<(), Invalid> {
    each("scaling", rules, |_, rule| {
        let Some(share) = &rule.budget else { return Ok(()) };
        match budgets.iter().find(|budget| budget.name == share.name) {
            Some(budget) => require(
                budget.per_hour.is_none() || share.price.is_some(),
                "budget",
                format_args!(
                    "budget `{}` limits money, so state the `price` of a GPU-hour",
                    share.name
                ),
            ),
            None => {
                let known = budgets.iter().map(|budget| budget.name.as_str());
                require(false, "budget.name", spelling::unknown("budget", &share.name, known))
            }
        }
    })?;
    each("budgets", budgets, |index, budget| {
        require(
            budgets[..index].iter().all(|earlier| earlier.name != budget.name),
            "name",
            format_args!("two budgets are named `{}`", budget.name),
        )?;
        check_budget(budget, rules)
    })
}

fn check_budget(budget: &Budget, rules: &[Rule]) -> Result<(), Invalid> {
    require(
        budget.gpus.or(budget.per_hour).is_some(),
        "",
        "a budget needs `gpus`, `per_hour` or both",
    )?;
    for (index, (key, limit)) in
        [("gpus", budget.gpus), ("per_hour", budget.per_hour)].into_iter().enumerate()
    {
        let Some(limit) = limit else { continue };
        positive(limit, key)?;
        let least: f64 = (rules.iter())
            .filter_map(|rule| Some((rule.replicas.min, rule.budget.as_ref()?)))
            .filter(|(_, share)| share.name == budget.name)
            .map(|(min, share)| f64::from(min) * budget.charges(share)[index].1)
            .sum();
        require(
            least <= limit + 1e-9,
            key,
            format_args!("{limit} does not cover the rules' `min` replicas, which need {least}"),
        )?;
    }
    Ok(())
}
