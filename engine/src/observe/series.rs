//! What a source answers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labels::Labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GpuMetric {
    DutyCycle,
    /// The share of memory in use.
    Memory,
}

impl GpuMetric {
    pub fn name(self) -> &'static str {
        match self {
            Self::DutyCycle => "duty_cycle",
            Self::Memory => "memory",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub labels: Labels,
    pub value: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub series: Vec<Series>,
    /// Why series may be missing from an answer that looks whole. Such an answer shrinks nothing.
    pub partial: Option<String>,
    /// What is known to be wrong, to explain a GPU that has no reading.
    pub trouble: Option<String>,
}

impl Answer {
    /// Adds another reply's series and caveats.
    pub fn extend(&mut self, mut other: Self) {
        self.series.append(&mut other.series);
        self.partial = self.partial.take().or(other.partial);
        self.trouble = self.trouble.take().or(other.trouble);
    }
}
