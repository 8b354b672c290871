//! Results of `gpuscale bench`, as the router's evidence of speed and memory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuscale_engine::routing::{Profile, Tier};
use gpuscale_engine::units::Bytes;
use serde::Deserialize;

use crate::input::{InputError, TextFile, files_in};

#[derive(Deserialize)]
struct Measured {
    workload: String,
    gpu: String,
    wall_seconds: Summary,
    peak_memory_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Summary {
    median: f64,
}

/// Reads files and folders of results, by workload.
pub(crate) fn load(
    paths: &[PathBuf],
    tiers: &[Tier],
) -> Result<BTreeMap<String, Vec<Profile>>, InputError> {
    let mut profiles = BTreeMap::<String, Vec<Profile>>::new();
    for path in paths {
        for path in files_in(path, &["json"])? {
            let file = TextFile::read(&path, TextFile::MAX_YAML_BYTES)?;
            let measured: Measured = serde_json::from_str(&file.text)
                .map_err(|error| file.error(error.line(), error.column(), error))?;
            profiles.entry(measured.workload).or_default().push(Profile {
                tiers: (0..tiers.len())
                    .filter(|&tier| tiers[tier].gpu.is_called(&measured.gpu))
                    .collect(),
                seconds: measured.wall_seconds.median,
                memory: measured.peak_memory_bytes.map(Bytes),
                source: path.file_name().unwrap_or_default().to_string_lossy().into(),
            });
        }
    }
    Ok(profiles)
}
