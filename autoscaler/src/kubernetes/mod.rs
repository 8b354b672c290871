//! The Kubernetes API: one client, and caches that watches keep current.

mod api;
mod meta;
mod pod;
pub(crate) mod quantity;
mod selector;
mod watch;

pub(crate) use api::{Kubernetes, Resource};
pub(crate) use meta::{Metadata, Name, Time};
pub(crate) use pod::{Condition, Constraints, Pod, PodSpec, Quantities, Taint, Toleration};
pub(crate) use selector::Selector;
pub(crate) use watch::{Cache, Object};

/// The prefix of our labels and annotations.
pub(crate) const PREFIX: &str = "gpuscale/";
/// Set to "true", this label opts a job in to routing.
pub(crate) const ROUTE_LABEL: &str = "gpuscale/route";
