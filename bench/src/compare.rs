//! Before and after.

use serde::Serialize;

use crate::result::{GpuSetup, Measurement, Status};
use crate::statistics::{excludes_one, ratio_interval};

#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    /// The median before over the median after: above 1 is faster.
    pub speedup: f64,
    /// With 99% confidence; `None` if a side has one run.
    pub interval: Option<[f64; 2]>,
    pub significant: bool,
    /// After the change.
    pub bottleneck: Option<&'static str>,
    pub warnings: Vec<String>,
    pub before: &'a Measurement,
    pub after: &'a Measurement,
}

impl<'a> Comparison<'a> {
    pub fn new(before: &'a Measurement, after: &'a Measurement) -> Self {
        let interval = ratio_interval(&before.run_seconds, &after.run_seconds);
        Self {
            speedup: before.wall_seconds.median / after.wall_seconds.median,
            interval,
            significant: interval.is_some_and(excludes_one),
            bottleneck: after.bottleneck(),
            warnings: warnings(before, after),
            before,
            after,
        }
    }

    /// Whether it got slower by more than `share`, and not by chance.
    pub fn is_slower_by(&self, share: f64) -> bool {
        self.significant && 1.0 / self.speedup > 1.0 + share
    }
}

fn warnings(before: &Measurement, after: &Measurement) -> Vec<String> {
    let mut warnings =
        Vec::from_iter(before.different_work(after).map(|what| format!("the {what} differ")));
    type Describe = fn(&GpuSetup) -> Option<String>;
    let setup: [(&str, Describe); 3] = [
        ("GPUs", |gpu| Some(gpu.model.clone())),
        ("drivers", |gpu| gpu.driver.clone()),
        ("power limits", |gpu| Some(format!("{} W", gpu.power_limit_watts?))),
    ];
    for (what, describe) in setup {
        let [old, new] = [before, after].map(|result| {
            let each: Vec<_> = result.gpus.iter().filter_map(describe).collect();
            if each.is_empty() { "none measured".into() } else { each.join(", ") }
        });
        if old != new {
            warnings.push(format!("the {what} differ: {old} before, {new} after"));
            break;
        }
    }
    let clock = |result: &Measurement| result.gpus.first()?.sm_clock_hertz;
    if let (Some(old), Some(new)) = (clock(before), clock(after))
        && (new / old - 1.0).abs() > 0.05
    {
        let (old, new) = (old / 1e6, new / 1e6);
        warnings.push(format!("the GPU clocks differ: {old:.0} MHz before, {new:.0} MHz after"));
    }
    for (side, result) in [("before", before), ("after", after)] {
        if result.status == Status::Interrupted {
            warnings.push(format!("{side}: the benchmark was interrupted"));
        }
        warnings.extend(result.disturbances.iter().map(|text| format!("{side}: {text}")));
    }
    warnings
}
