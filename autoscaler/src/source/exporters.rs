//! Reads exporters directly, and does the averaging that Prometheus would.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use tokio::time::Instant;

use super::fleet::identity;
use super::{Answer, GpuMetric, GpuQuestion, Series, Window, exposition};
use crate::config::Config;
use crate::fault::Fault;
use crate::labels::{self, Labels};
use crate::net::{Address, Auth, Client, Headers, Tls};

const SCRAPE_DEADLINE: Duration = Duration::from_secs(5);
/// How long a tick waits for an exporter that has answered before. Past it, the last page serves.
const PATIENCE: Duration = Duration::from_millis(500);

/// `"http://gpu1:9445"`, or `{url: "http://gpu1:9445", labels: {pool: vision}}`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
pub(crate) struct ExporterConfig(#[schemars(schema_with = "either_form")] LongForm);

fn either_form(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"anyOf": [generator.subschema_for::<Address>(), generator.subschema_for::<LongForm>()]})
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct LongForm {
    url: Address,
    /// Added to each of its series.
    #[serde(default, deserialize_with = "labels::matchers")]
    labels: Labels,
    auth: Option<Auth>,
    #[serde(default)]
    tls: Tls,
    #[serde(default)]
    headers: Headers,
}

impl<'de> Deserialize<'de> for ExporterConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EitherForm;

        impl<'de> Visitor<'de> for EitherForm {
            type Value = LongForm;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("an address, or {url: ..., labels: {...}}")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<LongForm, E> {
                Ok(LongForm {
                    url: text.parse().map_err(E::custom)?,
                    labels: Labels::default(),
                    auth: None,
                    tls: Tls::default(),
                    headers: Headers::default(),
                })
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<LongForm, A::Error> {
                LongForm::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(EitherForm).map(Self)
    }
}

/// One GPU in one scrape.
#[derive(Clone, Copy, Default)]
struct Sample {
    lost: bool,
    busy: Option<f64>,
    observed: Option<f64>,
    duty_cycle: Option<f64>,
    memory_used: Option<f64>,
    memory_total: Option<f64>,
}

#[derive(Default)]
struct Gpu {
    labels: Labels,
    owners: Vec<Labels>,
    /// Oldest first.
    samples: VecDeque<(Instant, Sample)>,
}

impl Gpu {
    fn mean(&self, metric: GpuMetric, Window(seconds): Window) -> Option<f64> {
        let &(now, newest) = self.samples.back()?;
        let recent = || {
            self.samples
                .iter()
                .filter(|(time, _)| (now - *time).as_secs_f64() <= seconds.into())
                .map(|(_, s)| s)
        };
        let average = |value: fn(&Sample) -> Option<f64>| {
            value(&newest)?;
            let values: Vec<_> = recent().filter_map(value).collect();
            Some(values.iter().sum::<f64>() / values.len() as f64)
        };
        // With one sample in the window, the one before it gives the mean since the last tick.
        let first = self
            .samples
            .len()
            .checked_sub(recent().count().max(2))
            .map(|index| self.samples[index].1);
        let from_counters = || {
            let (busy, observed) =
                (newest.busy? - first?.busy?, newest.observed? - first?.observed?);
            // Anything else is an exporter that restarted.
            (observed > 0.0 && (0.0..=observed + 1e-6).contains(&busy)).then_some(busy / observed)
        };
        match metric {
            GpuMetric::DutyCycle => from_counters().or_else(|| average(|sample| sample.duty_cycle)),
            GpuMetric::Memory => average(|sample| Some(sample.memory_used? / sample.memory_total?)),
        }
    }
}

type Gpus = BTreeMap<Box<str>, Gpu>;

/// Reads gpuscale-exporter's series or, if the page has none, dcgm-exporter's.
fn read_page(page: &str, extra: &Labels, now: Instant) -> Result<Gpus, String> {
    let is_ours = page.contains("gpu_up{");
    let (mut gpus, mut samples) = (Gpus::new(), BTreeMap::<Box<str>, Sample>::new());
    for line in
        exposition::parse(page, |name| name.starts_with(if is_ours { "gpu_" } else { "DCGM_FI_" }))?
    {
        let labels: Labels = extra.iter().chain(line.labels.iter()).collect();
        let (id, value) = (identity(&labels), Some(line.value));
        let sample = samples.entry(id.clone()).or_default();
        let in_mig = labels.get("GPU_I_ID").is_some();
        let name = line
            .name
            .strip_prefix("gpu_mig_")
            .or(line.name.strip_prefix("gpu_"))
            .unwrap_or(line.name);
        match name {
            "up" => sample.lost = line.value == 0.0,
            "busy_seconds_total" => sample.busy = value,
            "observed_seconds_total" => sample.observed = value,
            "duty_cycle_ratio" => sample.duty_cycle = value,
            "memory_used_bytes" | "DCGM_FI_DEV_FB_USED" => sample.memory_used = value,
            "memory_total_bytes" => sample.memory_total = value,
            "DCGM_FI_DEV_GPU_UTIL" if !in_mig => {
                sample.duty_cycle = Some(line.value / 100.0).filter(|share| *share <= 1.0)
            }
            "DCGM_FI_PROF_GR_ENGINE_ACTIVE" if in_mig => sample.duty_cycle = value,
            _ => {}
        }
        if let Some("USED" | "FREE" | "RESERVED") = name.strip_prefix("DCGM_FI_DEV_FB_") {
            *sample.memory_total.get_or_insert(0.0) += line.value;
        }
        let describes = matches!(
            line.name,
            "gpu_up" | "gpu_mig_info" | "DCGM_FI_DEV_GPU_UTIL" | "DCGM_FI_DEV_FB_USED"
        );
        if line.name == "gpu_owner_info" || (describes && !is_ours) {
            gpus.entry(id.clone()).or_default().owners.push(labels.clone());
        }
        if describes {
            gpus.entry(id).or_default().labels = labels;
        }
    }
    // A GPU in MIG mode is its instances.
    let split: Vec<_> =
        gpus.keys().filter_map(|id| Some(Box::<str>::from(id.rsplit_once(' ')?.0))).collect();
    gpus.retain(|id, gpu| !gpu.labels.is_empty() && !split.contains(id));
    for (id, gpu) in &mut gpus {
        gpu.samples.extend(samples.get(id).map(|sample| (now, *sample)));
    }
    Ok(gpus)
}

#[derive(Default)]
struct Scraped {
    gpus: Gpus,
    trouble: Option<String>,
    ended: Option<Instant>,
}

struct Exporter {
    config: LongForm,
    client: Client,
    /// Held for the length of a scrape.
    scraping: tokio::sync::Mutex<()>,
    scraped: Mutex<Scraped>,
}

impl Exporter {
    /// Scrapes, unless that was done within `fresh_for`, and keeps samples for `keep`.
    async fn refresh(&self, fresh_for: Duration, keep: Duration) {
        let Ok(_scraping) = self.scraping.try_lock() else {
            return drop(self.scraping.lock().await);
        };
        if self.scraped.lock().ended.is_some_and(|ended| ended.elapsed() < fresh_for) {
            return;
        }
        let fetched = self.fetch().await;
        let mut scraped = self.scraped.lock();
        scraped.ended = Some(Instant::now());
        scraped.trouble =
            fetched.as_ref().err().map(|fault| format!("exporter {}: {fault}", self.config.url));
        let mut before = std::mem::replace(&mut scraped.gpus, fetched.unwrap_or_default());
        for (id, gpu) in &mut scraped.gpus {
            let mut samples = before.remove(id).map(|gpu| gpu.samples).unwrap_or_default();
            samples.retain(|(time, _)| time.elapsed() <= keep);
            samples.append(&mut gpu.samples);
            gpu.samples = samples;
        }
    }

    async fn fetch(&self) -> Result<Gpus, Fault> {
        let address = &self.config.url;
        let url = if address.url().path() == "/" {
            address.join(["metrics"])
        } else {
            address.url().clone()
        };
        let reply = self.client.send(|http| http.get(url), None, SCRAPE_DEADLINE).await?;
        if !reply.status.is_success() {
            return Err(reply.fault(None));
        }
        let instance = address.instance();
        let extra = self.config.labels.iter().chain([("instance", instance.as_str())]).collect();
        let gpus = read_page(&String::from_utf8_lossy(&reply.body), &extra, Instant::now())
            .map_err(Fault::invalid)?;
        if gpus.is_empty() { Err(Fault::invalid("its page lists no GPU")) } else { Ok(gpus) }
    }
}

pub(super) struct Exporters {
    all: Vec<Arc<Exporter>>,
    interval: Duration,
    keep: Duration,
}

impl Exporters {
    pub(super) fn new(config: &Config) -> Result<Self, Fault> {
        let exporter = |config: &ExporterConfig| {
            Arc::new(Exporter {
                config: config.0.clone(),
                client: Client::new(&config.0.auth, &config.0.tls, &config.0.headers),
                scraping: Default::default(),
                scraped: Mutex::default(),
            })
        };
        let interval = config.interval.duration();
        Ok(Self {
            all: config.exporters.iter().map(exporter).collect(),
            interval,
            keep: config.longest_average() + 2 * interval,
        })
    }

    pub(super) fn max_age(&self) -> f64 {
        (2 * self.interval + SCRAPE_DEADLINE).as_secs_f64()
    }

    pub(super) async fn answer(&self, question: GpuQuestion) -> Answer {
        let refresh = |exporter: &Arc<Exporter>| {
            let patience = if exporter.scraped.lock().ended.is_some() {
                PATIENCE
            } else {
                2 * SCRAPE_DEADLINE
            };
            let (exporter, fresh_for, keep) = (exporter.clone(), self.interval / 2, self.keep);
            // The scrape goes on by itself if the tick stops waiting.
            tokio::time::timeout(
                patience,
                tokio::spawn(async move { exporter.refresh(fresh_for, keep).await }),
            )
        };
        futures::future::join_all(self.all.iter().map(refresh)).await;

        let mut answer = Answer::default();
        for exporter in &self.all {
            let scraped = exporter.scraped.lock();
            answer.trouble = answer.trouble.or(scraped.trouble.clone());
            for (gpu, (time, newest)) in
                scraped.gpus.values().filter_map(|gpu| Some((gpu, gpu.samples.back()?)))
            {
                let series = |value| Series { labels: gpu.labels.clone(), value };
                match question {
                    GpuQuestion::Inventory => {
                        answer.series.push(series(time.elapsed().as_secs_f64()))
                    }
                    GpuQuestion::Lost => answer.series.extend(newest.lost.then(|| series(0.0))),
                    GpuQuestion::Owners => {
                        answer.series.extend(
                            gpu.owners
                                .iter()
                                .map(|labels| Series { labels: labels.clone(), value: 1.0 }),
                        );
                    }
                    GpuQuestion::Mean(metric, window) => {
                        answer.series.extend(gpu.mean(metric, window).map(series))
                    }
                }
            }
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One GPU, scraped every ten seconds.
    fn gpu(pages: &[String]) -> Gpu {
        let start = Instant::now();
        let mut whole = Gpu::default();
        for (index, page) in (0..).zip(pages) {
            let mut gpus =
                read_page(page, &Labels::default(), start + Duration::from_secs(10 * index))
                    .unwrap();
            assert_eq!(gpus.len(), 1);
            whole.samples.append(&mut gpus.pop_first().unwrap().1.samples);
        }
        whole
    }

    fn page(busy: u32, observed: u32) -> String {
        let series = [
            ("up", 1.0),
            ("duty_cycle_ratio", 1.0),
            ("busy_seconds_total", busy.into()),
            ("observed_seconds_total", observed.into()),
        ];
        series.map(|(name, value)| format!("gpu_{name}{{uuid=\"a\"}} {value}\n")).concat()
    }

    #[test]
    fn duty_cycle_comes_from_the_counters_over_the_window() {
        let gpu = gpu(&[page(0, 0), page(10, 10), page(12, 20), page(14, 30)]);
        assert_eq!(gpu.mean(GpuMetric::DutyCycle, Window(20)), Some(0.2));
        assert_eq!(gpu.mean(GpuMetric::DutyCycle, Window(1)), Some(0.2));
    }

    #[test]
    fn the_gauge_stands_in_at_first_and_after_a_restart() {
        assert_eq!(gpu(&[page(0, 50)]).mean(GpuMetric::DutyCycle, Window(60)), Some(1.0));
        assert_eq!(
            gpu(&[page(20, 50), page(1, 1)]).mean(GpuMetric::DutyCycle, Window(60)),
            Some(1.0)
        );
    }

    #[test]
    fn a_dcgm_page_is_read_in_its_own_units_and_a_wild_value_is_none() {
        let page = |percent: u32| {
            let series =
                [("GPU_UTIL", percent), ("FB_USED", 30), ("FB_FREE", 60), ("FB_RESERVED", 10)];
            series
                .map(|(name, value)| format!("DCGM_FI_DEV_{name}{{UUID=\"a\"}} {value}\n"))
                .concat()
        };
        let read = gpu(&[page(2619), page(40)]);
        assert_eq!(
            [GpuMetric::DutyCycle, GpuMetric::Memory].map(|m| read.mean(m, Window(60))),
            [Some(0.4), Some(0.3)]
        );
        assert_eq!(gpu(&[page(40), page(2619)]).mean(GpuMetric::DutyCycle, Window(60)), None);
    }
}
