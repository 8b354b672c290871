//! What a target reports of itself.

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    /// The size asked for, ready or not.
    pub(crate) asked: u32,
    pub(crate) ready: u32,
    /// Empty where the target cannot name its replicas.
    pub(crate) replicas: Vec<Replica>,
    /// The namespace of its replicas, if they are pods.
    pub(crate) namespace: Option<String>,
    /// A new version is replacing the replicas.
    pub(crate) rollout: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replica {
    pub(crate) name: String,
    /// Other names that its series may carry, such as an IP address.
    pub(crate) aliases: Vec<String>,
    pub(crate) state: ReplicaState,
    pub(crate) gpus: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplicaState {
    Starting,
    /// `since` is in Unix seconds.
    Ready {
        since: Option<f64>,
    },
    Terminating,
}

impl Replica {
    pub(crate) fn new(name: &str, state: ReplicaState) -> Self {
        Self { name: name.into(), aliases: Vec::new(), state, gpus: None }
    }

    pub(crate) fn is_ready(&self) -> bool {
        matches!(self.state, ReplicaState::Ready { .. })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.name).chain(&self.aliases).map(String::as_str)
    }
}

impl Status {
    pub(crate) fn of(asked: u32, replicas: Vec<Replica>) -> Self {
        let ready = replicas.iter().filter(|replica| replica.is_ready()).count() as u32;
        Self { asked, ready, replicas, ..Self::default() }
    }

    pub(crate) fn ready_replicas(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| replica.is_ready())
    }

    /// Counts the replicas that became ready after `time` as still starting.
    pub(crate) fn discount_ready_after(&mut self, time: f64) {
        for replica in &mut self.replicas {
            if matches!(replica.state, ReplicaState::Ready { since: Some(since) } if since > time) {
                replica.state = ReplicaState::Starting;
                self.ready = self.ready.saturating_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_is_warming_up_is_not_ready() {
        let ready = |since| Replica::new("r", ReplicaState::Ready { since });
        let mut status = Status::of(3, vec![ready(Some(10.0)), ready(Some(90.0)), ready(None)]);
        status.discount_ready_after(40.0);
        assert_eq!((status.ready, status.ready_replicas().count()), (2, 2));
    }
}
