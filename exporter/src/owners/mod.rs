//! Who uses each GPU.

mod cgroup;
mod device_id;
#[cfg(feature = "pod-resources")]
pub(crate) mod kubelet;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use cgroup::of_process;
pub(crate) use device_id::{DeviceId, Directory};
use tracing::{info, warn};

use crate::collect::{Collector, Store, Timing};

/// A container of a Kubernetes pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub container: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Pod(Pod),
    SlurmJob(String),
    Unit(String),
}

/// An owner of a GPU, or of one of its MIG instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ownership {
    pub mig_instance: Option<u32>,
    pub owner: Owner,
}

/// A device that was handed to a pod.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allocation {
    pub device: DeviceId,
    pub pod: Pod,
}

/// Keeps the store's allocations current. `list` gives `None` where there is nobody to ask.
pub(crate) async fn follow_pods<Listing>(
    list: impl Fn() -> Listing,
    store: Arc<Store>,
    timing: Timing,
) where
    Listing: Future<Output = Result<Option<Vec<Allocation>>, String>>,
{
    let mut failing = false;
    loop {
        let started = Instant::now();
        let listed = tokio::time::timeout(timing.timeout, list())
            .await
            .unwrap_or_else(|_| Err("no answer".into()));
        if listed != Ok(None) {
            store.write().count_run(Collector::Pods, started.elapsed(), listed.is_err());
        }
        match (std::mem::replace(&mut failing, listed.is_err()), &listed) {
            (false, Err(error)) => {
                warn!(%error, "cannot list the kubelet's pods; pod owners will be left out")
            }
            (true, Ok(Some(_))) => info!("the kubelet answers again"),
            _ => {}
        }
        if let Ok(Some(allocations)) = listed {
            store.write().set_allocations(allocations, Instant::now());
        }
        tokio::time::sleep(timing.slow_interval).await;
    }
}
