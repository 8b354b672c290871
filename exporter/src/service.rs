//! What both of gpuscale's binaries need to be good services: logs, signals and systemd's notifications.

use std::io;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Flatten this into a command line.
#[derive(Clone, Debug, clap::Args)]
pub struct LogOptions {
    /// The least severe messages to log: error, warn, info, debug or trace
    #[arg(long = "log.level", default_value = "info", value_name = "LEVEL", global = true)]
    pub level: LevelFilter,
    /// How to write the log
    #[arg(long = "log.format", default_value = "text", value_name = "FORMAT", global = true)]
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[value(alias = "logfmt")]
    Text,
    Json,
}

impl LogOptions {
    /// Sends the log to standard error. Only the first call in a process has any effect.
    pub fn init(&self) {
        // Libraries stay at warnings, since their debug output may hold request headers.
        let filter = Targets::new()
            .with_default(self.level.min(LevelFilter::WARN))
            .with_target("gpuscale", self.level);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .with_ansi(false);
        let lines = match self.format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    }
}

/// Catches SIGTERM and SIGINT from now on, and gives a future that ends at the first. Call it inside a runtime.
pub fn termination() -> io::Result<impl Future<Output = ()> + Send> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Tells systemd, if it started us, that the service is up.
pub fn notify_ready() {
    notify(NotifyState::Ready);
}

pub fn notify_stopping() {
    notify(NotifyState::Stopping);
}

/// Feeds systemd's watchdog for as long as it is polled and `healthy` holds. It never ends.
pub async fn feed_watchdog(healthy: impl Fn() -> bool) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    loop {
        if healthy() {
            notify(NotifyState::Watchdog);
        }
        tokio::time::sleep(limit / 3).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
