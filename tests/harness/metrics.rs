//! A parsed metrics page.

use std::collections::BTreeMap;

pub struct Metrics {
    pub text: String,
    pub series: Vec<Series>,
}

#[derive(Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    pub fn parse(text: String) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#') && !line.is_empty());
        let series = lines
            .map(|line| Series::parse(line).unwrap_or_else(|| panic!("not a series: {line}")))
            .collect();
        Self { text, series }
    }

    /// The series that match a selector such as `gpu_up` or `gpu_up{gpu="0"}`. With no name, any metric matches.
    pub fn select(&self, selector: &str) -> Vec<&Series> {
        let wanted = Series::parse(&format!("{selector} 0"))
            .unwrap_or_else(|| panic!("not a selector: {selector}"));
        let has_labels = |series: &&Series| {
            wanted.labels.iter().all(|(name, value)| series.label(name) == value)
        };
        self.series
            .iter()
            .filter(|series| wanted.name.is_empty() || series.name == wanted.name)
            .filter(has_labels)
            .collect()
    }

    /// The value of the one series that matches.
    #[track_caller]
    pub fn get(&self, selector: &str) -> Option<f64> {
        let found = self.select(selector);
        assert!(found.len() <= 1, "{selector} matches several series: {found:?}");
        found.first().map(|series| series.value)
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> f64 {
        let Some(value) = self.get(selector) else { panic!("no {selector} in:\n{}", self.text) };
        value
    }

    pub fn has(&self, selector: &str) -> bool {
        !self.select(selector).is_empty()
    }
}

impl Series {
    /// Empty if the label is absent, as in PromQL.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn parse(line: &str) -> Option<Self> {
        let (identity, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = identity.split_once('{').unwrap_or((identity, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (label, quoted) = rest.trim_start_matches(',').split_once('=')?;
            // The format's three escapes are also JSON's.
            let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
            labels.insert(label.to_owned(), strings.next()?.ok()?);
            rest = &quoted[strings.byte_offset()..];
        }
        Some(Self { name: name.into(), labels, value: value.parse().ok()? })
    }
}
