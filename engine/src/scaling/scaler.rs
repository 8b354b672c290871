//! One rule's decision, from the signals' wishes through each guard and limit in turn.

use serde::{Deserialize, Serialize};

use super::budget::Claim;
use super::clock::Clock;
use super::damping::{Changes, Window};
use super::decision::{Draft, say};
use super::other_writer::OtherWriter;
use super::text::OneLine;
use super::wishes::{Signals, Tick, Wishes};
use super::{Decision, Hold, Mode, Observation, Rule, limits};
use crate::units::Seconds;

/// All that a rule remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    clock: Clock,
    pub signals: Signals,
    last: Option<Last>,
    changes: Changes,
    changed_at: Option<f64>,
    grew_at: Option<f64>,
    other_writer: OtherWriter,
    /// This rule took the service to 0, and so may bring it back.
    zeroed: bool,
    pub claim: Option<Claim>,
    windows: Option<Windows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Last {
    time: f64,
    replicas: u32,
    desired: u32,
}

/// What starts afresh after a gap in time or a change of rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Windows {
    /// Seconds with every signal in sight. Only these count towards a shrink.
    sighted: f64,
    blind_since: Option<f64>,
    worked_at: f64,
    up: Window,
    down: Window,
}

/// A decision that lacks only its budget and its mode.
pub(super) struct Proposal {
    pub draft: Draft,
    wishes: Wishes,
}

impl Memory {
    /// Keeps what is true of the service, and drops what was concluded under the old rule.
    pub(super) fn adapt_to(&mut self, rule: &Rule) {
        self.windows = None;
        self.signals.restart_timers();
        self.signals.auto.take_if(|_| rule.goal().is_none());
    }

    pub(super) fn propose(&mut self, rule: &Rule, seen: &Observation) -> Proposal {
        let step = self.clock.advance(seen.time, rule.interval.0);
        let now = self.clock.now;
        self.watch_size(rule, seen);
        if step.is_none() {
            // The time spent blind is kept, or a stalling source would never bring the fallback.
            self.windows = Some(Windows::start(rule, now, seen.replicas, self.windows.as_ref()));
            self.signals.restart_timers();
        }
        let unchanged_for = self.changed_at.map_or(f64::INFINITY, |time| now - time);
        let tick = Tick { rule, seen, now, step, unchanged_for };
        let mut reason = String::with_capacity(256);
        let wishes = self.signals.wishes(&tick, &mut reason);
        let mut draft = Draft { size: wishes.largest, hold: None, reason };

        let windows =
            self.windows.get_or_insert_with(|| Windows::start(rule, now, seen.replicas, None));
        windows.stabilise(&tick, &wishes, &mut draft);
        self.guard(&tick, &mut draft);
        if let Some(windows) = &mut self.windows {
            windows.fall_back(&tick, &mut draft);
        }
        limits::apply(rule, seen.time, &mut draft);
        self.overrule(rule, seen, &mut draft);
        Proposal { draft, wishes }
    }

    pub(super) fn conclude(
        &mut self,
        rule: &Rule,
        seen: &Observation,
        proposal: Proposal,
    ) -> Decision {
        let Proposal { mut draft, wishes } = proposal;
        let (replicas, wish) = (seen.replicas, draft.size);
        match rule.mode {
            Mode::Active => {}
            Mode::Observe => draft.set(
                replicas,
                Hold::Observe,
                format_args!("would set {wish}, but the mode is observe"),
            ),
            Mode::GrowOnly => draft.at_least(
                replicas,
                Hold::GrowOnly,
                format_args!("would shrink to {wish}, but the mode is grow_only"),
            ),
        }
        if let Some((size, left)) = self.other_writer.yielding(self.clock.now) {
            draft.size = replicas;
            draft.note(
                Hold::OtherWriter,
                format_args!(
                    "another writer (an HPA or a GitOps sync?) keeps resetting the size to {size}, so it is left alone for {}",
                    Seconds(left)
                ),
            );
        }
        let desired = draft.size;
        self.zeroed =
            if replicas > 0 { desired == 0 } else { self.zeroed || rule.replicas.min == 0 };
        self.last = Some(Last { time: self.clock.now, replicas, desired });

        let mut reason = String::with_capacity(draft.reason.len() + 32);
        match desired.cmp(&replicas) {
            std::cmp::Ordering::Greater => say!(reason, "grow from {replicas} to {desired}: "),
            std::cmp::Ordering::Less => say!(reason, "shrink from {replicas} to {desired}: "),
            std::cmp::Ordering::Equal => say!(reason, "hold at {replicas}: "),
        }
        reason.push_str(&draft.reason);
        let on_time = self.signals.auto.as_ref().and_then(|auto| auto.on_time());
        Decision { desired, wish, reason, hold: draft.hold, signals: wishes.each, on_time }
    }

    /// Changes are taken from what the target reports, since a write may fail or be skipped.
    fn watch_size(&mut self, rule: &Rule, seen: &Observation) {
        let now = self.clock.now;
        self.other_writer.watch(now, seen);
        let Some(last) = self.last.filter(|last| last.replicas != seen.replicas) else { return };
        self.changed_at = Some(last.time);
        if seen.replicas > last.replicas {
            self.grew_at = Some(last.time);
        }
        if seen.replicas.cmp(&last.replicas) == last.desired.cmp(&last.replicas) {
            self.changes.record(
                rule,
                last.time,
                i64::from(seen.replicas) - i64::from(last.replicas),
            );
        }
    }

    /// The reasons not to move as far as the stabilised wish.
    fn guard(&self, tick: &Tick, draft: &mut Draft) {
        let Tick { rule, seen, now, .. } = *tick;
        let replicas = seen.replicas;
        if draft.size > replicas {
            let most = self.changes.ceiling(rule, now, replicas);
            draft.at_most(
                most,
                Hold::RateLimit,
                format_args!("the scale-up policy allows {most} for now"),
            );
        } else if draft.size < replicas {
            if seen.rollout {
                draft.at_least(
                    replicas,
                    Hold::Rollout,
                    format_args!("no shrinking during a rollout"),
                );
            }
            // `auto` weighs the replicas on their way against its forecast itself.
            let just_grew = rule.goal().is_none()
                && self.grew_at.is_some_and(|time| now - time < rule.startup.0);
            let unmeasured =
                seen.ready == 0 && rule.signals.iter().any(|signal| signal.from_replicas);
            if seen.ready < replicas && (just_grew || unmeasured) {
                let starting = replicas - seen.ready;
                draft.at_least(
                    replicas,
                    Hold::Starting,
                    format_args!("no shrinking while {starting} are starting"),
                );
            }
            let least = self.changes.floor(rule, now, replicas);
            draft.at_least(
                least,
                Hold::RateLimit,
                format_args!("the scale-down policy allows {least} for now"),
            );
        }
    }

    /// What sets the size whatever the signals say.
    fn overrule(&self, rule: &Rule, seen: &Observation, draft: &mut Draft) {
        let may_have_zeroed = self.zeroed
            || rule.replicas.min == 0
            || rule.schedules.iter().any(|schedule| schedule.max == Some(0));
        if rule.paused {
            draft.size = seen.replicas;
            draft.note(Hold::Paused, format_args!("the rule is paused"));
        } else if let Some(pin) = rule.pin {
            draft.size = pin;
            draft.note(Hold::Pinned, format_args!("the rule is pinned at {pin}"));
        } else if seen.replicas == 0 && !may_have_zeroed {
            draft.size = 0;
            draft.note(
                Hold::SwitchedOff,
                format_args!(
                    "someone set the size to 0, so it is left alone until it is set to 1 or more"
                ),
            );
        }
    }
}

impl Windows {
    /// As in the HPA, the size first seen counts as a wish, so nothing shrinks for a full window.
    fn start(rule: &Rule, now: f64, replicas: u32, before: Option<&Self>) -> Self {
        let mut windows =
            Self { blind_since: before.and_then(|before| before.blind_since), ..Self::default() };
        windows.up.lowest(now, replicas, rule.up_window());
        windows.down.highest(0.0, replicas, rule.down_window());
        windows
    }

    fn stabilise(&mut self, tick: &Tick, wishes: &Wishes, draft: &mut Draft) {
        let Tick { rule, seen, now, .. } = *tick;
        let replicas = seen.replicas;
        let blind = wishes.any_absent || seen.veto.is_some();
        if !blind && self.blind_since.is_none() {
            self.sighted += tick.step.unwrap_or(0.0);
        }
        self.blind_since = blind.then(|| self.blind_since.unwrap_or(now));
        if wishes.any_work
            || (replicas > 0 && seen.ready == 0 && tick.unchanged_for < rule.startup.0)
        {
            self.worked_at = self.sighted;
        }
        if wishes.any_absent {
            draft.hold = Some(Hold::SignalAbsent);
            draft.at_least(
                replicas,
                Hold::SignalAbsent,
                format_args!("no shrinking while a signal is absent"),
            );
        }
        if let Some(veto) = &seen.veto {
            draft.at_least(replicas, Hold::Veto, format_args!("no shrinking: {}", OneLine(veto)));
        }

        let mut to_stabilise = wishes.to_stabilise;
        if rule.replicas.min == 0 && replicas > 0 && !rule.signals.is_empty() && draft.size <= 1 {
            let (idle, needed) =
                (self.sighted - self.worked_at, rule.scale_to_zero.unwrap_or_default().after);
            if wishes.any_work || blind || idle < needed.0 {
                draft.at_least(
                    1,
                    Hold::NotIdle,
                    format_args!(
                        "the last replica goes after {needed} idle, {} so far",
                        Seconds(idle)
                    ),
                );
            } else {
                draft.size = 0;
                say!(draft.reason, "; idle for {}", Seconds(idle));
            }
            to_stabilise = 0;
        }

        let (lowest, up_left) = self.up.lowest(now, draft.size, rule.up_window());
        let (highest, down_left) =
            self.down.highest(self.sighted, to_stabilise, rule.down_window());
        let (up, down) = (Seconds(rule.up_window()), Seconds(rule.down_window()));
        let (most, least) = (lowest.max(replicas), highest.min(replicas));
        draft.at_most(
            most,
            Hold::Window,
            format_args!("the {up} scale-up window allows {most} for {} more", Seconds(up_left)),
        );
        // A window that would only keep the minimum is not worth a mention.
        if least > rule.replicas.min {
            draft.at_least(
                least,
                Hold::Window,
                format_args!(
                    "the {down} scale-down window keeps {least} for {} more",
                    Seconds(down_left)
                ),
            );
        }
    }

    fn fall_back(&mut self, tick: &Tick, draft: &mut Draft) {
        let (Some(fallback), Some(since)) = (tick.rule.fallback, self.blind_since) else { return };
        let (floor, blind_for) = (fallback.replicas, tick.now - since);
        if blind_for >= fallback.after.0 {
            // Through the window, so that a signal that comes and goes cannot swing the size.
            self.down.highest(self.sighted, floor, tick.rule.down_window());
            draft.at_least(
                floor,
                Hold::Fallback,
                format_args!(
                    "blind for {}, so the fallback keeps at least {floor}",
                    Seconds(blind_for)
                ),
            );
        }
    }
}
