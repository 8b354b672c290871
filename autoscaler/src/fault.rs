//! Why a call to a source, a target or a queue failed.

use std::future::Future;
use std::time::Duration;

use gpuscale_engine::units::Seconds;

/// The names are label values of `gpuscale_errors_total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    Throttled,
    Conflict,
    Denied,
    Gone,
    /// No answer in time. A write may have landed all the same.
    Timeout,
    /// No connection, or an error on the server's side. A write may have landed all the same.
    Unavailable,
    /// The request was refused as wrong, or the reply made no sense.
    Invalid,
    /// We did not send the write: a dry run, a pause, or lost leadership.
    Withheld,
}

impl FaultKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Conflict => "conflict",
            Self::Denied => "denied",
            Self::Gone => "gone",
            Self::Timeout => "timeout",
            Self::Unavailable => "unavailable",
            Self::Invalid => "invalid",
            Self::Withheld => "withheld",
        }
    }

    pub(crate) fn of_status(status: http::StatusCode) -> Self {
        match status.as_u16() {
            401 | 403 => Self::Denied,
            404 | 410 => Self::Gone,
            409 | 412 => Self::Conflict,
            429 => Self::Throttled,
            408 | 504 => Self::Timeout,
            500.. => Self::Unavailable,
            _ => Self::Invalid,
        }
    }

    pub(crate) fn may_have_landed(self) -> bool {
        matches!(self, Self::Timeout | Self::Unavailable)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub(crate) kind: FaultKind,
    pub(crate) message: String,
    /// How long the server asked to be left alone.
    pub(crate) retry_after: Option<Duration>,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(FaultKind::Invalid, message)
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }
}

/// Gives `call` a deadline.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        Err(Fault::new(
            FaultKind::Timeout,
            format!("no answer within {}", Seconds(limit.as_secs_f64())),
        ))
    })
}

/// The innermost cause, which is the one that says "connection refused" and holds no URL.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
