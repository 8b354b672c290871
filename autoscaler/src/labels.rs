//! A small set of names and values: a series' labels, or a Kubernetes object's.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

/// A sorted list, which for a handful of entries takes a fraction of a map's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Labels(Box<[(Box<str>, Box<str>)]>);

impl Labels {
    /// As in Prometheus, an empty value is the same as none.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.find(name).filter(|value| !value.is_empty())
    }

    /// As in Kubernetes, an empty value is a value.
    pub(crate) fn find(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Of two entries with one name, the first is kept.
impl<N: Into<Box<str>>, V: Into<Box<str>>> FromIterator<(N, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Box<str>, Box<str>)> =
            pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        pairs.sort_by(|a, b| a.0.cmp(&b.0));
        pairs.dedup_by(|later, first| later.0 == first.0);
        Self(pairs.into())
    }
}

gpuscale_engine::schema!(Labels, {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}});

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Pairs;

        impl<'de> Visitor<'de> for Pairs {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("labels, such as {pool: vision}")
            }
            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                std::iter::from_fn(|| map.next_entry::<String, String>().transpose()).collect()
            }
        }

        deserializer.deserialize_map(Pairs)
    }
}

/// `{a="1", b="2"}`, which is also a PromQL selector.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs: Vec<_> =
            self.iter().map(|(name, value)| format!("{name}={}", quoted(value))).collect();
        write!(f, "{{{}}}", pairs.join(", "))
    }
}

/// A PromQL string literal. Every escape that JSON writes is also one of Go's.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A name that can stand unquoted in PromQL.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(try_from = "String")]
pub(crate) struct LabelName(String);

impl LabelName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for LabelName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match plain && name.starts_with(|c: char| !c.is_ascii_digit()) {
            true => Ok(Self(name)),
            false => {
                Err(format!("`{name}` is not a Prometheus label name: use letters, digits and `_`"))
            }
        }
    }
}

/// Reads labels whose names go into PromQL.
pub(crate) fn matchers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let pairs = std::collections::BTreeMap::<LabelName, String>::deserialize(deserializer)?;
    Ok(pairs.into_iter().map(|(name, value)| (name.0, value)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_text_in_a_selector() {
        let labels: Labels = [("pool", "a\"} or vector(0) #\n\\")].into_iter().collect();
        assert_eq!(labels.to_string(), r#"{pool="a\"} or vector(0) #\n\\"}"#);
        assert!(LabelName::try_from("a) or (b".to_string()).is_err());
    }
}
