//! `gpuscale bench`

mod compare;
mod export;
mod report;
mod run;
mod sweep;

use super::Exit;

#[derive(clap::Subcommand)]
pub(super) enum Options {
    /// Measure a command's time, and its use of the GPUs
    Run(Box<run::Options>),
    /// Set two results side by side, and say whether the difference is real
    Compare(compare::Options),
}

impl Options {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Run(options) => options.run(),
            Self::Compare(options) => options.run(),
        }
    }
}

/// Reads `5` and `5%` alike, as 0.05.
fn percent(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').trim_end().parse::<f64>() {
        Ok(percent @ 0.0..1e6) => Ok(percent / 100.0),
        _ => Err("expected a percentage, such as 5%".into()),
    }
}
