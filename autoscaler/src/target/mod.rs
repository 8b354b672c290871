//! What is scaled. A target reports its sizes and replicas and applies a size; it holds no policy.

mod kubernetes;
mod status;

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
pub(crate) use status::{Replica, ReplicaState, Status};

use crate::agent::Permit;
use crate::fault::Fault;
use crate::finding::Finding;
use crate::kubernetes::Kubernetes;

/// A size to apply.
pub(crate) struct Change<'a> {
    pub(crate) size: u32,
    /// What the decision was based on. The write must fail if the target has been resized since.
    pub(crate) seen: &'a Status,
    /// Check it just before each write.
    pub(crate) permit: &'a Permit,
}

#[async_trait]
pub(crate) trait Target: Send + Sync {
    async fn status(&mut self) -> Result<Status, Fault>;

    async fn apply(&mut self, change: &Change<'_>) -> Result<(), Fault>;

    /// Tries every permission, and looks for other writers, without changing anything.
    async fn check(&mut self) -> Vec<Finding>;

    /// Undoes what would bind the target with the agent gone, such as a raised floor, and says what it did.
    async fn release(&mut self, _permit: &Permit) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// What must outlive a restart, such as an operation that is still running.
    fn memory(&self) -> Option<serde_json::Value> {
        None
    }

    fn restore(&mut self, _memory: serde_json::Value) {}
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TargetConfig {
    Kubernetes(kubernetes::Workload),
}

/// What targets share.
pub(crate) struct Clients {
    pub(crate) kubernetes: Arc<Kubernetes>,
    /// Whether to watch all namespaces at once, instead of each by itself.
    pub(crate) all_pods: bool,
    pub(crate) all_workloads: bool,
}

impl TargetConfig {
    /// Does no I/O: a target that cannot be reached fails in `status`, and costs only its own rule.
    pub(crate) fn open(&self, clients: &Clients) -> Box<dyn Target> {
        match self {
            Self::Kubernetes(workload) => {
                Box::new(kubernetes::Scalable::new(workload.clone(), clients))
            }
        }
    }

    /// Names what it writes to, so that no two rules share that.
    pub(crate) fn identities(&self) -> Vec<String> {
        match self {
            Self::Kubernetes(workload) => vec![workload.to_string()],
        }
    }

    /// Names it in saved state.
    pub(crate) fn key(&self) -> String {
        self.identities().join(", ")
    }

    /// The Kubernetes namespace of its replicas, if they are pods.
    pub(crate) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Kubernetes(workload) => Some(&workload.namespace),
        }
    }

    pub(crate) fn has_pods(&self) -> bool {
        self.namespace().is_some()
    }

    /// A regular expression for the names of its replicas, past ones too.
    pub(crate) fn replica_pattern(&self) -> Option<String> {
        match self {
            Self::Kubernetes(workload) => Some(workload.pod_pattern()),
        }
    }
}
